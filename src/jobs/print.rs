//! Shows a graph without running it: as shell commands, or as the bindings of steps to files.

use std::fmt::Display;
use std::path::Path;

use rustc_hash::FxHashSet;

use super::graph::{Binding, Graph, Job};
use crate::origin::{Origin, printable_path};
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

    /// An input from a job with a binding is shown as that job's product, and any other input as the user's
    /// files that it comes from.
    fn shown_inputs(&self, job: &Job<'a>) -> Vec<String> {
        let mut products: FxHashSet<&Path> = FxHashSet::default();
        let mut origins: FxHashSet<&Origin> = FxHashSet::default();
        let mut shown: Vec<String> = Vec::new();
        for input in &job.inputs {
            match self.producer(input).and_then(|producer| producer.binding.as_ref()) {
                Some(Binding { product, .. }) => {
                    shown.extend(products.insert(product).then(|| printable_path(product).to_string()))
                }
                None => {
                    let new = self.origins(input).into_iter().filter(|&origin| origins.insert(origin));
                    shown.extend(new.map(ToString::to_string));
                }
            }
        }
        shown
    }

    /// The commands as the lines of a shell script, with what fatlink does itself as comments.
    pub fn script(&self) -> Vec<Vec<u8>> {
        let mut extracted: FxHashSet<&Path> = FxHashSet::default();
        let mut lines: Vec<Vec<u8>> = Vec::new();
        for job in &self.jobs {
            for given in job.given_inputs().filter(|given| extracted.insert(&given.path)) {
                let comment = |origin| format!("# extract {} from {origin}", printable_path(&given.path));
                lines.extend(given.origin().map(comment).map(String::into_bytes));
            }
            lines.extend(job.commands.iter().map(Command::shell_line));
            if let Some(Binding { product, .. }) = &job.binding
                && !extracted.contains(product.as_path())
                && !job.commands.iter().flat_map(|command| &command.args).any(|arg| arg == product)
            {
                let inputs = join(self.shown_inputs(job));
                lines.push(format!("# write {} from {inputs}", printable_path(product)).into());
            }
            if job.follow_up.is_some() {
                lines.push(format!("# further jobs depend on the result of the {}", job.title).into());
            }
        }
        lines
    }
}
