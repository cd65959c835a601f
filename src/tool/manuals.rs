//! `fatlink manuals`: manual pages and shell completions, from the definitions behind `--help`.

use std::path::PathBuf;

use anyhow::Result;
use bstr::ByteSlice;
use clap::Command;
use clap_complete::{Generator, Shell};
use clap_mangen::Man;

use super::Program;
use crate::sys::output;
use crate::sys::path::folder_of;

/// Where each shell looks for completions, relative to a `share` folder.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions"),
    (Shell::Zsh, "zsh/site-functions"),
    (Shell::Fish, "fish/vendor_completions.d"),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder such as ~/.local/share or /usr/share
    #[arg(value_name = "SHARE")]
    folder: PathBuf,
}

pub fn run(Arguments { folder }: Arguments) -> Result<u8> {
    let mut files: Vec<(PathBuf, Vec<u8>)> = Vec::new();
    for program in Program::ALL {
        let mut command = program.command();
        for (shell, place) in COMPLETIONS {
            let mut script: Vec<u8> = Vec::new();
            clap_complete::generate(shell, &mut command.clone(), program.name(), &mut script);
            files.push((folder.join(place).join(shell.file_name(program.name())), script));
        }
        command = command.disable_help_subcommand(true);
        command.build();
        for command in [&command].into_iter().chain(command.get_subcommands()) {
            let (name, text) = page(command)?;
            files.push((folder.join("man/man1").join(name), text));
        }
    }
    files.iter().try_for_each(|(path, _)| output::make_folder(folder_of(path)))?;
    output::deliver(files.into_iter().map(|(path, text)| (path, text.into()))).map(|()| 0)
}

/// Renders a manual page, and returns its file name and text.
fn page(command: &Command) -> Result<(String, Vec<u8>)> {
    let page = Man::new(command.clone()).source(concat!("fatlink ", env!("CARGO_PKG_VERSION")));
    let mut text: Vec<u8> = Vec::new();
    page.render(&mut text)?;
    // The last section holds example commands, which roff must not fill or hyphenate.
    Ok((page.get_filename(), text.replace(".SH EXTRA\n", ".SH NOTES\n.nf\n")))
}
