//! The commands in docs/getting-started.md, run as they stand.

use crate::harness::{Sandbox, assert_contains, code_block};

fn commands(heading: &str) -> String {
    code_block("docs/getting-started.md", heading, "sh")
}

#[test]
fn one_flag() {
    let sandbox = Sandbox::new("cp -r \"$ROOT/examples\" .");
    sandbox.prints(&commands("### OpenMP"), "sum = 10100, computed on the device");
    sandbox.ok(&commands("### CUDA"));
    sandbox.prints("kernels app | wc -w; kernels app-gcc | wc -w", "4\n4");
}

#[test]
fn the_flow_by_hand() {
    let output = Sandbox::new("cp -r \"$ROOT/examples\" .").ok(&commands("## The steps by hand"));
    assert_contains(&output, &["sum.o", "sum = 10100, computed on the device"]);
}
