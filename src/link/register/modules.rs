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

/// What the yielding hooks share.
struct Offer {
    /// How many modules another file has taken over.
    accepted: Address,
    found: Address,
    dlsym: Address,
    do_nothing: Address,
}

impl Offer {
    fn new(program: &mut Program) -> Offer {
        Offer {
            accepted: program.add_state(1),
            found: program.add_state(1),
            // libcudart needs `dlsym` too, so it is there even where libc lacks it.
            dlsym: program.add_pointer(Pointer { symbol: b"dlsym".to_vec(), is_weak: true }),
            do_nothing: program.add_function(Vec::new()),
        }
    }

    /// Passes the module to a public hook, unless that is meant for another copy of the module. It is meant for
    /// the copy whose record the loader finds, which a pointer of ours would not show under `-Bsymbolic`.
    fn step(&self, program: &mut Program, hook: &[u8], module: Module) -> Step {
        let Offer { accepted, found, dlsym, do_nothing } = *self;
        let public = program.add_pointer(Pointer { symbol: [b"__real_", hook].concat(), is_weak: true });
        let name = Value::Address(program.add_string(&descriptor_symbol(hook)));
        let (null, do_nothing) = (Value::Number(0), Value::Address(do_nothing));
        // nvcc's hooks ignore the two arguments in the middle, and call the last.
        let pass_on = vec![
            call_at(Value::Stored(public), [Value::Stored(module.callback), null, null, do_nothing]),
            Step::Store { value: do_nothing, to: module.callback },
            Step::Store { value: Value::OneMoreThan(accepted), to: accepted },
        ];
        let compare = vec![
            Step::Store { value: Value::Pointee(found, FATBIN_FIELD), to: found },
            when(Value::Difference(found, module.fatbin), 0, pass_on),
        ];
        let function = Callee::At(Value::Stored(dlsym));
        let look_up = vec![
            Step::Call { function, args: vec![null, name], result: Some(found) },
            unless(Value::Stored(found), 0, compare),
        ];
        unless(Value::Stored(public), 0, vec![unless(Value::Stored(dlsym), 0, look_up)])
    }
}
