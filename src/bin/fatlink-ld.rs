use std::process::ExitCode;

use fatlink::tool;

fn main() -> ExitCode {
    tool::conclude("fatlink-ld", tool::link::run(std::env::args_os()))
}
