//! Device links for OpenMP's CPU device: clang links the code into a shared library.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;

use super::clang::ClangLink;
use super::common::{DeviceLink, LinkedImage};
use super::split;
use crate::format::Format;
use crate::jobs::Caching;
use crate::link::plan_builder::PlanBuilder;
use crate::link::selection::Group;
use crate::sys::path::{as_operand, folder_of};
use crate::sys::process::Command;

/// The sanitizers, as the names of their libraries and functions spell them.
const SANITIZERS: [&str; 11] =
    ["asan", "dfsan", "hwasan", "lsan", "memprof", "msan", "nsan", "rtsan", "tsan", "tysan", "ubsan"];

pub fn plan<'a>(builder: &mut PlanBuilder<'a>, group: &'a Group<'a>) -> Result<LinkedImage<'a>> {
    let mut link = DeviceLink::new(builder, group)?;
    for member in &group.members {
        let file = link.extract(builder, member, &[(Format::Bitcode, "o"), (Format::Elf, "o")])?;
        link.add_object(file);
    }
    if !link.is_already_linked() {
        split::into_shards(&mut link, builder, "o", compile_shard)?;
        let mut clang = ClangLink::new(&link, builder, &link.output, "-march=")?;
        clang.add_elf_linker_options(&link)?;
        // As in any shared library, a sanitizer's functions stay undefined until the program supplies them.
        clang.command.args((!calls_sanitizer(group)?).then_some("-Wl,--no-undefined"));
        clang.add_objects(&mut link);
        clang.command.args(["-shared", "-Wl,-Bsymbolic"]);
        if group.target.processor() == builder.host.processor {
            link_like_host(&mut clang.command, builder);
        }
        link.job.commands.push(clang.finish(&link));
        link.job.caching =
            Caching::Impossible("code for a CPU is linked against the host's libraries".to_owned());
    }
    Ok(link.finish(builder))
}

/// A shard reads none of the host's libraries, so unlike the join it can be cached.
fn compile_shard(shard: &mut DeviceLink, builder: &mut PlanBuilder) -> Result<()> {
    let mut clang = ClangLink::for_elf_shard(shard, builder, "-march=")?;
    clang.add_objects(shard);
    clang.command.args(["-shared", "-nostdlib", "-Wl,-Bsymbolic"]);
    if shard.target().processor() == builder.host.processor
        && let Ok(linker) = builder.request.linker()
    {
        clang.command.joined("--ld-path=", &linker.path);
    }
    shard.job.commands.push(clang.finish(shard));
    Ok(())
}

/// Code for the host's own kind of CPU may call the host's libraries, and is linked by the host's linker.
fn link_like_host(command: &mut Command, builder: &PlanBuilder) {
    let line = &builder.request.line;
    if let Ok(linker) = builder.request.linker() {
        command.joined("--ld-path=", &linker.path);
    }
    if let Some(sysroot) = &line.sysroot {
        command.joined("--sysroot=", sysroot);
    }
    for rpath in &line.rpaths {
        command.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(rpath);
    }
    command.arg("-Wl,--as-needed,--start-group");
    let mut seen: BTreeSet<&Path> = BTreeSet::new();
    let libraries = builder.selection.inputs.libraries.iter().filter(|library| seen.insert(&library.path));
    for library in libraries.filter(|library| !is_static_sanitizer_runtime(&library.path)) {
        // A library without a soname is recorded under the name that the command line gave it.
        if library.was_searched && library.path.extension().is_some_and(|extension| extension == "so") {
            command
                .joined("-L", as_operand(folder_of(&library.path)))
                .joined("-l:", library.path.file_name().unwrap_or_default());
        } else {
            command.arg("-Xlinker").arg(as_operand(&library.path));
        }
    }
    command.arg("-Wl,--end-group");
}

fn calls_sanitizer(group: &Group) -> Result<bool> {
    let is_of_sanitizer = |name: &[u8]| {
        name.strip_prefix(b"__")
            .is_some_and(|name| starts_with_sanitizer(name) || name.starts_with(b"sanitizer_"))
    };
    for image in group.images() {
        if image.symbols()?.iter().any(|symbol| !symbol.is_definition() && is_of_sanitizer(symbol.name)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A process can hold only one copy of such a runtime. Even code without instrumentation would take a second one
/// out of the archive, since that also defines `malloc` and much else of the C library.
fn is_static_sanitizer_runtime(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    let name = name.strip_prefix(b"libclang_rt.").or_else(|| name.strip_prefix(b"lib")).unwrap_or_default();
    // `asan_static` is the part that every module has its own copy of.
    name.ends_with(b".a") && starts_with_sanitizer(name) && !name.starts_with(b"asan_static")
}

fn starts_with_sanitizer(name: &[u8]) -> bool {
    let first_word = name.split(|byte| !byte.is_ascii_alphanumeric()).next().unwrap_or_default();
    SANITIZERS.iter().any(|sanitizer| sanitizer.as_bytes() == first_word)
}
