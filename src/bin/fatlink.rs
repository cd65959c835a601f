use std::process::ExitCode;

use fatlink::tool;

fn main() -> ExitCode {
    tool::conclude("fatlink", tool::fatlink::run(std::env::args_os()))
}
