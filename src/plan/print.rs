//! Shows a plan: as shell commands, or as the bindings of steps to inputs and outputs.

use std::fmt::Display;
use std::path::Path;

use super::{Bundle, Container, DeviceLink, Plan};
use crate::args::linker::{Item, LinkLine};
use crate::origin::{Printable, printable_path};
use crate::sys::process::Command;
use crate::target::processor_of;

fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<String>>().join(separator)
}

fn binding(
    step: &str,
    triple: &str,
    arch: &str,
    tool: &str,
    inputs: impl IntoIterator<Item = impl Display>,
    output: &Path,
) -> String {
    let (triple, arch) = (Printable(triple.as_bytes()), Printable(arch.as_bytes()));
    format!(
        "{step}: triple={triple} arch={arch} tool={tool} inputs=[{}] output={}",
        join(inputs, ", "),
        printable_path(output)
    )
}

fn arch_of(link: &DeviceLink) -> &str {
    if link.target.is_generic() { "generic" } else { &link.target.arch }
}

pub(super) fn host_inputs(line: &LinkLine, bundles: &[Bundle]) -> Vec<String> {
    let named = line.items.iter().filter_map(|item| match item {
        Item::File { arg, .. } => Some(printable_path(&line.args[*arg]).to_string()),
        Item::Library { name, .. } => Some(format!("-l{}", printable_path(name))),
        _ => None,
    });
    bundles.iter().map(|bundle| printable_path(&bundle.output).to_string()).chain(named).collect()
}

impl Bundle {
    fn command(&self) -> Option<&Command> {
        match &self.container {
            Container::FatbinByTool { command, .. } => Some(command),
            _ => None,
        }
    }
}

impl Plan {
    fn images_of(&self, bundle: &Bundle) -> Vec<Printable<'_>> {
        bundle.devices.iter().map(|&index| printable_path(&self.devices[index].output)).collect()
    }

    /// One line for each step.
    pub fn bindings(&self) -> Vec<String> {
        let mut lines: Vec<String> = Vec::new();
        for link in &self.devices {
            let (tool, inputs) = (link.tool(), link.all_inputs().map(|input| &input.origin));
            lines.push(binding("device", &link.target.triple, arch_of(link), &tool, inputs, &link.output));
        }
        for bundle in &self.bundles {
            let links = bundle.devices.iter().map(|&index| &self.devices[index]);
            let mut triples: Vec<&str> = links.clone().map(|link| link.target.triple.as_str()).collect();
            triples.dedup();
            let tool = bundle.command().map_or("fatlink".to_owned(), Command::name);
            lines.push(binding(
                "bundle",
                &triples.join(","),
                &join(links.map(arch_of), ","),
                &tool,
                self.images_of(bundle),
                &bundle.output,
            ));
        }
        if let Some(host) = &self.host {
            lines.push(binding(
                "host",
                &host.triple,
                processor_of(&host.triple),
                &host.command.name(),
                &host.inputs,
                &host.output,
            ));
        }
        lines
    }

    /// The commands as a shell script. What we do ourselves stands there as comments.
    pub fn script(&self) -> Vec<Vec<u8>> {
        let mut lines: Vec<Vec<u8>> = self.tool_notes.iter().map(|note| format!("# {note}").into()).collect();
        for link in self.jobs() {
            let extract = |input: &super::Staged| {
                format!("# extract {} from {}", printable_path(&input.path), input.origin).into()
            };
            lines.extend(link.inputs.iter().map(extract));
            lines.extend(link.commands.iter().map(Command::shell_line));
        }
        for bundle in &self.bundles {
            lines.extend(bundle.command().map(Command::shell_line));
            lines.push(
                format!(
                    "# write {} from {}",
                    printable_path(&bundle.output),
                    join(self.images_of(bundle), ", ")
                )
                .into(),
            );
        }
        lines.extend(self.host.iter().map(|host| host.command.shell_line()));
        lines
    }
}
