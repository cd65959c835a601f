//! The doctor's output: a table of what a link would use, and then each problem with its cure.

use std::io::{self, Write};
use std::path::Path;

use crate::origin::printable_path;
use crate::tool::inspect::terminal::{self, BAD, DOUBTFUL, GOOD, HEADING, paint};

#[derive(Default)]
pub struct Report {
    rows: Vec<(&'static str, String)>,
    problems: Vec<Problem>,
}

struct Problem {
    is_error: bool,
    text: String,
    cure: Option<String>,
}

impl Report {
    pub fn row(&mut self, label: &'static str, text: impl Into<String>) {
        self.rows.push((label, text.into()));
    }

    pub fn found(&mut self, label: &'static str, path: &Path, source: &str) {
        self.row(label, format!("{} (from {source})", printable_path(path)));
    }

    /// Continues the last row.
    pub fn detail(&mut self, text: impl Into<String>) {
        self.row("", text);
    }

    /// An error is what makes the link fail. What only some other link would suffer from is a warning.
    pub fn problem(&mut self, is_error: bool, text: impl Into<String>, cure: impl Into<String>) {
        self.problems.push(Problem { is_error, text: text.into(), cure: Some(cure.into()) });
    }

    pub fn error(&mut self, text: impl Into<String>, cure: impl Into<String>) {
        self.problem(true, text, cure);
    }

    pub fn warning(&mut self, text: impl Into<String>, cure: impl Into<String>) {
        self.problem(false, text, cure);
    }

    /// An error of the link's own. Its message has the cure, if there is one.
    pub fn refusal(&mut self, error: &anyhow::Error) {
        self.problems.push(Problem { is_error: true, text: format!("{error:#}"), cure: None });
    }

    /// The same for a warning.
    pub fn link_warning(&mut self, text: &str) {
        self.problems.push(Problem { is_error: false, text: text.to_owned(), cure: None });
    }

    pub fn has_errors(&self) -> bool {
        self.problems.iter().any(|problem| problem.is_error)
    }

    pub fn print(&self) -> io::Result<()> {
        let mut out = terminal::stdout();
        for (label, text) in &self.rows {
            writeln!(out, "{}{text}", paint(HEADING, format_args!("{label:9}")))?;
        }
        writeln!(out)?;
        for Problem { is_error, text, cure } in &self.problems {
            let severity = if *is_error { paint(BAD, "error") } else { paint(DOUBTFUL, "warning") };
            writeln!(out, "{severity}: {text}")?;
            cure.iter().try_for_each(|cure| writeln!(out, "  cure: {cure}"))?;
        }
        if self.problems.is_empty() {
            writeln!(out, "{}", paint(GOOD, "No problems found."))?;
        }
        out.flush()
    }
}
