//! The hooks of nvcc's modules.
//!
//! Each module has a constructor that calls its hook with a callback, which registers that module's kernels.
//! Our hooks save the callbacks, and the last hook to be called registers the fat binary and runs them all.

use super::program::{
    Address, Callee, Export, Label, Pointer, Program, REGISTER, Step, Value, call_at, unless, when,
};
use crate::format::cuda_records::FATBIN_POINTER;
use crate::format::entries::Field;
use crate::format::hooks::descriptor_symbol;

const FATBIN_FIELD: Field = Field(FATBIN_POINTER as u8, 8);

/// Which constructors reach a hook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookScope {
    /// Only that of the module's copy in this program or library.
    Private,
    /// That of the module wherever it is, also in a shared library. The hooks of `nvcc -dlink` are like this.
    Public,
    /// Like `Private`, but the hook passes the call on if another file has a public hook for this very copy.
    /// So a shared library works alone, and yet the program's device link can take its modules over.
    Yielding,
}

impl HookScope {
    /// What the host linker needs for such a hook. A yielding hook needs two addresses for each of two names:
    /// its own and the public hook's, and the module's record here and wherever the loader finds it.
    pub fn linker_options(self, hook: &[u8]) -> Vec<Vec<u8>> {
        match self {
            HookScope::Yielding => vec![
                [b"--wrap=", hook].concat(),
                [b"--defsym=", &own_descriptor(hook)[..], b"=", &descriptor_symbol(hook)].concat(),
            ],
            HookScope::Private | HookScope::Public => Vec::new(),
        }
    }
}

fn own_descriptor(hook: &[u8]) -> Vec<u8> {
    [b"__fatlink_own", &descriptor_symbol(hook)[..]].concat()
}

/// One module's words of state.
#[derive(Clone, Copy)]
struct Module {
    callback: Address,
    /// Points to the module's own fat binary, once its hook has been called.
    fatbin: Address,
}

/// Defines the hooks, and makes the last of them start the registration, which gets `handle` in its first step.
/// Returns a null-terminated list of the modules' own fat binaries, which the driver can link for a newer GPU.
pub fn wait_for(program: &mut Program, hooks: &[(Vec<u8>, HookScope)], handle: Value) -> Address {
    let count = hooks.len() as u64;
    let (called, callbacks) = (program.add_state(1), program.add_state(count));
    let fatbins = program.add_state(count + 1);
    let nth = |list: Address, index: u64| list.label.at(list.offset + 8 * index);
    let offer = hooks.iter().any(|(_, scope)| *scope == HookScope::Yielding).then(|| Offer::new(program));
    program.is_started_by_hooks = true;

    let mut register = call_at(Value::Address(REGISTER), []);
    if let Some(offer) = &offer {
        register = unless(Value::Stored(offer.accepted), count as i32, vec![register]);
    }
    let count_call = program.add_function(vec![
        Step::Store { value: Value::OneMoreThan(called), to: called },
        when(Value::Stored(called), count as i32, vec![register]),
    ]);

    for (index, (hook, scope)) in (0..).zip(hooks) {
        let module = Module { callback: nth(callbacks, index), fatbin: nth(fatbins, index) };
        let value = fatbin_of(program, hook, *scope);
        let mut first_call = vec![Step::Store { value, to: module.fatbin }];
        let mut name = hook.clone();
        if let Some(offer) = offer.as_ref().filter(|_| *scope == HookScope::Yielding) {
            first_call.push(offer.step(program, hook, module));
            name = [b"__wrap_", &hook[..]].concat();
        }
        first_call.push(call_at(Value::Address(count_call), []));
        // A public hook is called twice if a shared library and the program both have the module.
        let address = program.add_function(vec![
            Step::Store { value: Value::FirstArgument, to: module.callback },
            when(Value::Stored(module.fatbin), 0, first_call),
        ]);
        program.exports.push(Export { name, address, is_public: *scope == HookScope::Public });
    }
    let run = (0..count).map(|index| call_at(Value::Stored(nth(callbacks, index)), [handle]));
    program.functions[0].splice(1..1, run);
    fatbins
}

/// The address of a module's fat binary. Referring to its record makes the host linker take the module.
fn fatbin_of(program: &mut Program, hook: &[u8], scope: HookScope) -> Value {
    let anywhere = Pointer { symbol: descriptor_symbol(hook), is_weak: false };
    let import = match scope {
        HookScope::Public => return Value::Pointee(program.add_pointer(anywhere), FATBIN_FIELD),
        HookScope::Private => anywhere.symbol,
        HookScope::Yielding => {
            // Not every linker takes an archive member for the sake of `--defsym`.
            program.add_pointer(anywhere);
            own_descriptor(hook)
        }
    };
    program.imports.push(import);
    Value::Stored(Label::Import(program.imports.len() - 1).at(FATBIN_POINTER))
}

/// What the yielding hooks share: a function that offers a module to a public hook, and its arguments.
struct Offer {
    function: Address,
    public_hook: Address,
    /// Points to the name of the module's record.
    name: Address,
    module: Module,
    /// How many modules another file has taken over. Unless that is all, the library registers itself too.
    accepted: Address,
}

impl Offer {
    fn new(program: &mut Program) -> Offer {
        const DEFAULT_SCOPE: Value = Value::Number(0);
        const LATER_FILES: Value = Value::Number(-1);
        let [public_hook, name, callback, fatbin, accepted, first, later] =
            [(); 7].map(|()| program.add_state(1));
        // The second word of a `Dl_info` is the address at which a file is loaded.
        let [hook_info, later_info] = [(); 2].map(|()| program.add_state(4));
        let base = |info: Address| info.label.at(info.offset + 8);
        // libcudart needs libdl too, so these are there even where libc lacks them.
        let [dlsym, dladdr] = ["dlsym", "dladdr"]
            .map(|name| Value::Stored(program.add_pointer(Pointer { symbol: name.into(), is_weak: true })));
        let find = |scope: Value, result: Address| Step::Call {
            function: Callee::At(dlsym),
            args: vec![scope, Value::Stored(name)],
            result: Some(result),
        };
        let (null, do_nothing) = (Value::Number(0), Value::Address(program.add_function(Vec::new())));

        // nvcc's hooks ignore the two arguments in the middle, and call the last.
        let pass_on = vec![
            call_at(Value::Stored(public_hook), [Value::Stored(callback), null, null, do_nothing]),
            Step::Store { value: Value::OneMoreThan(accepted), to: accepted },
        ];
        // The hook is not meant for us if its own file has a copy of the module.
        let unless_it_has_a_copy = vec![
            find(LATER_FILES, later),
            Step::Store { value: null, to: base(later_info) },
            call_at(dladdr, [Value::Stored(later), Value::Address(later_info)]),
            call_at(dladdr, [Value::Stored(public_hook), Value::Address(hook_info)]),
            unless(Value::Difference(base(later_info), base(hook_info)), 0, pass_on),
        ];
        // Nor if the loader finds another copy first. Under `-Bsymbolic` a pointer of ours would not show that.
        let if_ours_is_first = vec![
            Step::Store { value: Value::Pointee(first, FATBIN_FIELD), to: first },
            when(Value::Difference(first, fatbin), 0, unless_it_has_a_copy),
        ];
        let look_up = vec![find(DEFAULT_SCOPE, first), unless(Value::Stored(first), 0, if_ours_is_first)];
        let function = program.add_function(vec![unless(dlsym, 0, look_up)]);
        Offer { function, public_hook, name, module: Module { callback, fatbin }, accepted }
    }

    fn step(&self, program: &mut Program, hook: &[u8], module: Module) -> Step {
        let public = Value::Stored(
            program.add_pointer(Pointer { symbol: [b"__real_", hook].concat(), is_weak: true }),
        );
        let arguments = [
            (public, self.public_hook),
            (Value::Address(program.add_string(&descriptor_symbol(hook))), self.name),
            (Value::Stored(module.callback), self.module.callback),
            (Value::Stored(module.fatbin), self.module.fatbin),
        ];
        let stores = arguments.into_iter().map(|(value, to)| Step::Store { value, to });
        unless(public, 0, stores.chain([call_at(Value::Address(self.function), [])]).collect())
    }
}
