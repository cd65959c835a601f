//! Divides a device link's bitcode into shards, which are optimized and compiled in parallel, cached one by
//! one, and joined.
//!
//! Each shard is a whole LTO link of some kernels, with a private copy of all that they call. `program`
//! resolves the symbols and says what may be copied, `ties` finds what must stay together, `deal` forms the
//! shards, and `edits` turns a shard into changes of linkage. docs/split.md gives the rules.

mod deal;
mod edits;
mod inputs;
mod program;
mod ties;
mod unknown;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use rustc_hash::FxHashSet;

use super::common::{DeviceLink, Role, check_not_truncated, given};
use super::shard_report::{ShardReport, ShardSummary};
use crate::bytes::Rope;
use crate::format::Format;
use crate::format::demangle::demangle;
use crate::format::symbols;
use crate::jobs::{Caching, Function, Given, Input, Job};
use crate::link::args::options::Split;
use crate::link::plan_builder::PlanBuilder;
use crate::sys::trace;
use crate::target::{Family, Release};
use edits::Shard;
use inputs::File;
use program::{Modules, Program};

/// What an LTO link takes before it reads any code, and what it takes for each instruction.
const BASE_MEMORY: u64 = 150 << 20;
const MEMORY_PER_INSTRUCTION: u64 = 4 << 10;
/// An instruction takes about as long to compile as this many bytes take to link.
const COST_PER_INSTRUCTION: u64 = 10_000;

struct Division {
    files: Vec<File>,
    shards: Vec<Shard>,
    /// The names that the join would accept twice.
    weak_names: FxHashSet<Vec<u8>>,
}

/// Replaces the link's bitcode by the objects of shards, if it can be split and that pays, and returns
/// whether it did. `compile` adds the commands that write a shard's output, a file with this `extension`.
pub fn into_shards<'a>(
    link: &mut DeviceLink<'a>,
    builder: &mut PlanBuilder<'a>,
    extension: &str,
    compile: fn(&mut DeviceLink, &mut PlanBuilder) -> Result<()>,
) -> Result<bool> {
    if !link.has_bitcode {
        return Ok(false);
    }
    // One shard is always right, so whatever goes wrong here is a reason to leave the link whole.
    let division = match trace::span(format_args!("split: {}", link.target()), || divide(link, builder)) {
        Ok(division) => division,
        Err(reason) => {
            link.report =
                Some(ShardReport::Whole { target: link.target().to_string(), reason: format!("{reason:#}") });
            return Ok(false);
        }
    };

    let mut summaries: Vec<ShardSummary> = Vec::new();
    for Shard { name, files, instructions, kernels, tie } in division.shards {
        let object = link.file(builder, Some(name.as_bytes()), &format!("shard.{extension}"));
        let mut shard = link.shard(&name, object.clone());
        for (index, patches) in files {
            let File { part, data, stem, .. } = &division.files[index];
            let path = builder.names.file_in_part(&object, stem.as_bytes(), "o");
            shard.add_object(Given { patches, ..given(path, part, data) });
        }
        compile(&mut shard, builder)?;
        let (mut job, launcher) = (shard.job, &link.request.options.launcher);
        job.commands.iter_mut().for_each(|command| command.launcher = launcher.clone());
        job.outputs.push(object.clone());
        job.check = Some(check_not_truncated);
        job.cost = Some(COST_PER_INSTRUCTION * instructions);
        job.memory =
            if launcher.is_empty() { BASE_MEMORY + MEMORY_PER_INSTRUCTION * instructions } else { 0 };
        summaries.push(ShardSummary { subject: job.subject.clone(), object, kernels, tie });
        builder.graph.add(job);
    }

    let is_machine_code =
        |input: &Input| !matches!(input, Input::Given(given) if Format::of(&given.data) == Format::Bitcode);
    let machine_code: Vec<Input> =
        std::mem::take(&mut link.job.inputs).into_iter().filter(is_machine_code).collect();
    let objects: Vec<PathBuf> = summaries.iter().map(|shard| shard.object.clone()).collect();
    link.objects.clear();
    objects.iter().cloned().map(Input::Made).chain(machine_code).for_each(|input| link.add_object(input));
    let checked = check_shards(link, builder, objects, division.weak_names);
    link.job.inputs.push(checked);
    (link.role, link.has_bitcode, link.report) = (Role::Join, false, Some(ShardReport::Split(summaries)));
    Ok(true)
}

fn divide<'a>(link: &DeviceLink<'a>, builder: &mut PlanBuilder<'a>) -> Result<Division> {
    let mode = link.request.options.split;
    ensure!(mode != Split::Off, "of --device-split=off");
    let inputs = inputs::gather(link, builder, mode)?;
    let (shards, weak_names) = {
        let modules = Modules::read(&inputs.files)?;
        let program = Program::new(&inputs, &modules, link.target())?;
        unknown::refuse(&program)?;
        // LLVM 19 overlooks such LDS unless the call is near the kernel, and a split changes what is inlined.
        if link.target().family() == Some(Family::Amd)
            && builder.tools.clang()?.release.is_none_or(|release| release < Release(22))
            && let Some(variable) = ties::per_block_memory_behind_pointer(&program)
        {
            bail!("{} is LDS behind a function pointer, which needs LLVM 22", program.name(variable));
        }
        let components = ties::components(&program);
        let dealt = deal::deal(&program, &components, mode)?;
        (edits::shards(&program, dealt)?, program.weak_names())
    };
    Ok(Division { files: inputs.files, shards, weak_names })
}

/// Adds a job that fails if two shards define one symbol, and returns its output. The join would take one
/// of two weak definitions without a word.
fn check_shards<'a>(
    link: &DeviceLink,
    builder: &mut PlanBuilder<'a>,
    objects: Vec<PathBuf>,
    weak_names: FxHashSet<Vec<u8>>,
) -> Input {
    let compute = move |objects: &[Rope], _: &mut Vec<u8>| {
        let mut defined: FxHashSet<&Vec<u8>> = FxHashSet::default();
        for object in objects.iter().map(Rope::to_bytes) {
            let symbols = symbols::read(&object)?;
            let definitions = symbols.iter().filter(|symbol| symbol.is_definition());
            if let Some(name) = definitions
                .filter_map(|symbol| weak_names.get(symbol.name))
                .find(|name| !defined.insert(name))
            {
                bail!(
                    "two shards define {}, which is a fault in fatlink; link with --device-split=off",
                    demangle(name)
                );
            }
        }
        Ok(vec![Rope::default()])
    };
    let output = link.file(builder, None, "checked");
    builder.graph.add(Job {
        inputs: objects.into_iter().map(Input::Made).collect(),
        function: Some(Function {
            name: "check shards",
            parameters: String::new(),
            compute: Box::new(compute),
        }),
        outputs: vec![output.clone()],
        caching: Caching::NotWorthwhile,
        ..Job::new(link.job.subject.clone(), link.job.title.clone())
    });
    Input::Made(output)
}
