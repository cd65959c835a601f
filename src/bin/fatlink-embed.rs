use std::process::ExitCode;

use fatlink::tool;

fn main() -> ExitCode {
    tool::conclude("fatlink-embed", tool::embed::run(std::env::args_os()))
}
