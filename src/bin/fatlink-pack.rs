use std::process::ExitCode;

use fatlink::tool;

fn main() -> ExitCode {
    tool::conclude("fatlink-pack", tool::pack::run(std::env::args_os()))
}
