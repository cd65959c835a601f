//! Refuses a program with a use of some symbol that its graph would not show.

use anyhow::{Result, bail, ensure};
use bstr::ByteSlice;
use rustc_hash::FxHashSet;

use super::program::{Definition, Program, is_used_list};
use crate::format::bitcode::{GlobalKind, Linkage, Visibility};
use crate::format::demangle::demangle;
use crate::target::Family;

/// The functions of the C library that a CPU's code generator may call. Those of mathematics have forms
/// that end in `f` and `l` too.
const LIBCALLS: &str = "abort bcmp bzero memchr memcmp memcpy memmove mempcpy memset strcmp strlen acos asin atan \
    atan2 cbrt ceil copysign cos cosh exp exp10 exp2 fabs fdim floor fma fmax fmaximum fmin fminimum fmod frexp ldexp \
    llrint llround log log10 log2 lrint lround modf nearbyint pow remainder rint round roundeven sin sincos sinh \
    sqrt tan tanh trunc";

pub fn refuse(program: &Program) -> Result<()> {
    for (node, Definition { global, body, file, .. }) in program.nodes.iter().enumerate() {
        let is_undefined = program.winners[node].is_none();
        let is_alias_of_function = || matches!(body.uses[..], [(used, _)] if program.modules[*file].globals[used as usize].is_function());
        let problem = match global.kind {
            GlobalKind::IndirectFunction => "is an indirect function",
            GlobalKind::Alias if !is_alias_of_function() => "is an alias of something other than a function",
            _ if is_undefined
                && (global.name.starts_with(b"__start_") || global.name.starts_with(b"__stop_")) =>
            {
                "is the bound of a section"
            }
            _ if is_undefined && program.family == Some(Family::Amd) && global.name == b"printf" => {
                "numbers its formats for each module"
            }
            _ if global.name == b"__printf_alloc" => {
                "is for buffered printf, which lists its formats for each module"
            }
            _ if program.family == Some(Family::Cpu)
                && !global.is_declaration
                && global.linkage != Linkage::Local
                && is_libcall(global.name) =>
            {
                "may be called by generated code"
            }
            _ => continue,
        };
        bail!("{} in {} {problem}", program.name(node), program.files[*file].part.origin);
    }
    // Assembly can name only what survives LTO: an exported symbol, or one that is marked as used.
    for (file, module) in program.modules.iter().enumerate().filter(|(_, module)| !module.assembly.is_empty())
    {
        let lists = program.nodes_of(file).filter(|&node| is_used_list(program.nodes[node].global));
        let used: FxHashSet<&[u8]> = lists
            .flat_map(|node| &program.nodes[node].body.uses)
            .map(|&(index, _)| module.globals[index as usize].name)
            .collect();
        let words = module.assembly.iter().flat_map(|text| {
            text.fields_with(|character| !character.is_alphanumeric() && !"_.$%".contains(character))
        });
        for word in words {
            let is_exported = program
                .by_name
                .get(word)
                .is_some_and(|&node| program.nodes[node].global.visibility != Visibility::Hidden);
            ensure!(
                !is_exported && !used.contains(word),
                "inline assembly in {} names {}",
                program.files[file].part.origin,
                demangle(word)
            );
        }
    }
    Ok(())
}

fn is_libcall(name: &[u8]) -> bool {
    let is_of_c_library = || {
        let mut rests = LIBCALLS.split(' ').filter_map(|stem| name.strip_prefix(stem.as_bytes()));
        rests.any(|rest| matches!(rest, b"" | b"f" | b"l" | b"f128"))
    };
    match name.strip_prefix(b"__") {
        // The compiler's own library has names such as `__divti3`.
        Some(rest) => {
            !rest.contains(&b'_')
                || ["atomic_", "sync_", "stack_chk_"].iter().any(|start| rest.starts_with_str(start))
        }
        None => is_of_c_library(),
    }
}
