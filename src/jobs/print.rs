//! Shows a graph without running it: as shell commands, or as the bindings of steps to files.

use std::fmt::Display;
use std::path::Path;

use super::graph::{Binding, Given, Graph, Input, Job};
use crate::origin::printable_path;
use crate::sys::process::Command;

fn join(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<String>>().join(", ")
}

impl Binding {
    pub fn line(&self, tool: &str, inputs: &[String]) -> String {
        format!(
            "{} tool={tool} inputs=[{}] output={}",
            self.heading,
            join(inputs),
            printable_path(&self.product)
        )
    }
}

impl<'a> Graph<'a> {
    /// One line for each job that has a binding.
    pub fn bindings(&self) -> Vec<String> {
        let line = |job: &Job<'a>| Some(job.binding.as_ref()?.line(&job.tool(), &self.shown_inputs(job)));
        self.jobs.iter().filter_map(|job| line(job)).collect()
    }

    /// The products of the earlier steps that `job` reads, or else the user's files that it is made from.
    fn shown_inputs(&self, job: &Job<'a>) -> Vec<String> {
        let product = |input: &Input| Some(self.producer(input)?.binding.as_ref()?.product.as_path());
        let mut products: Vec<&Path> = job.inputs.iter().filter_map(product).collect();
        products.dedup();
        match products[..] {
            [] => self.sources(job).into_iter().filter_map(Given::origin).map(ToString::to_string).collect(),
            _ => products.into_iter().map(|path| printable_path(path).to_string()).collect(),
        }
    }

    /// The commands as the lines of a shell script, with what fatlink does itself as comments.
    pub fn script(&self) -> Vec<Vec<u8>> {
        let mut lines: Vec<Vec<u8>> = Vec::new();
        for job in &self.jobs {
            for given in job.given_inputs() {
                let comment = |origin| format!("# extract {} from {origin}", printable_path(&given.path));
                lines.extend(given.origin().map(comment).map(String::into_bytes));
            }
            lines.extend(job.commands.iter().map(Command::shell_line));
            if let Some(binding) = job.binding.as_ref().filter(|binding| !is_written_by_command(job, binding))
            {
                let inputs = join(self.shown_inputs(job));
                lines.push(format!("# write {} from {inputs}", printable_path(&binding.product)).into());
            }
            if job.follow_up.is_some() {
                lines.push(format!("# further jobs depend on the result of the {}", job.title).into());
            }
        }
        lines
    }
}

fn is_written_by_command(job: &Job, binding: &Binding) -> bool {
    job.commands.iter().flat_map(|command| &command.args).any(|arg| *arg == *binding.product)
}
