//! The `--help` and `--version` of `fatlink-ld`. clap cannot parse a linker's command line, so this clap
//! command only describes the options.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, bail};
use clap::{Arg, ArgAction, Command, ValueHint};

use crate::link::args::wrapper::{DOCUMENTED, Definition, Effect};
use crate::link::toolchain::WRAPPER_PROGRAM;

const LINKER_ARGUMENTS: &str = "The command line of clang-linker-wrapper, or of an ELF linker. Whatever is not \
    listed here goes to the host linker untouched. Through a compiler, put -Wl, in front of an option";

const EXAMPLES: &str = "\
Examples:
  clang -B\"$(fatlink shims)\" -fopenmp --offload-arch=sm_90 main.c -o app
  g++ -B\"$(fatlink shims)\" main.o libkernels.a -lcudart -o app";

pub fn command() -> Command {
    let options = DOCUMENTED
        .iter()
        .flat_map(|(heading, options)| options.iter().map(|option| describe(option).help_heading(*heading)));
    // No short forms, since `-h` and `-V` are the linker's options.
    let long_only = |name: &'static str, action: ArgAction, help: &'static str| {
        Arg::new(name).long(name).action(action).help(help)
    };
    Command::new(WRAPPER_PROGRAM)
        .version(env!("CARGO_PKG_VERSION"))
        .about("Links the device code in a program's objects, then runs the host linker")
        .after_help(EXAMPLES)
        .disable_help_flag(true)
        .disable_version_flag(true)
        .arg(
            Arg::new("LINKER-ARGUMENTS").num_args(1..).value_hint(ValueHint::FilePath).help(LINKER_ARGUMENTS),
        )
        .arg(
            long_only("help", ArgAction::Help, "Print help, if it is the only argument").alias("help-hidden"),
        )
        .arg(long_only("version", ArgAction::Version, "Print the version, if it is the only argument"))
        .args(options)
}

fn describe(option: &Definition) -> Arg {
    let arg = Arg::new(option.name).long(option.name).help(option.help);
    match option.effect {
        Effect::Flag(_) => arg.action(ArgAction::SetTrue),
        Effect::Value(value, _) | Effect::CheckedValue(value, _) => {
            arg.value_name(value).require_equals(true)
        }
    }
}

/// Handles a lone `--help` or `--version` by returning clap's error, which prints the text. On any command
/// line that a compiler passes, these options go to the host linker.
pub fn answer(invoked_as: &Path, args: &[OsString]) -> Result<()> {
    if invoked_as.ends_with(WRAPPER_PROGRAM) || invoked_as.ends_with("clang-linker-wrapper") {
        match args {
            [] => bail!("no input files; see --help"),
            [arg] if arg == "--help" || arg == "--help-hidden" || arg == "--version" => {
                command().try_get_matches_from([WRAPPER_PROGRAM.as_ref(), arg.as_os_str()])?;
            }
            _ => {}
        }
    }
    Ok(())
}
