//! Kernels launched from C and Rust, with no CUDA compiler on the host side.

use crate::harness::{Sandbox, assert_contains, code_block};

#[test]
fn the_example_in_the_manual() {
    let sandbox = Sandbox::new("cp -r \"$ROOT/examples\" .");
    sandbox.ok(&code_block(
        "docs/commands/fatlink-embed.md",
        "## Kernels without a CUDA compiler on the host side",
        "sh",
    ));
    sandbox
        .prints("kernels launch; $CUDA/bin/cuobjdump -lptx launch | wc -l", "sm_80:answer sm_90:answer\n1");
    assert_eq!(sandbox.run("CUDA_VISIBLE_DEVICES= LD_LIBRARY_PATH=$CUDA/lib64 ./launch").code, Some(77));

    sandbox.write(
        "launch.rs",
        r#"#[repr(C)] struct Dim(u32, u32, u32);
        unsafe extern "C" {
            static answer: u8;
            fn cudaLaunchKernel(kernel: *const u8, grid: Dim, block: Dim, args: *mut u8, shared: usize, stream: *mut u8) -> i32;
        }
        fn main() { unsafe { cudaLaunchKernel(&raw const answer, Dim(1, 1, 1), Dim(1, 1, 1), std::ptr::null_mut(), 0, std::ptr::null_mut()) }; }"#,
    );
    let calls = sandbox
        .ok("rustc launch.rs -C link-arg=kernels.o -C link-arg=$RECORDER -C link-arg=-lc -o rust; ./rust");
    assert_contains(
        &calls,
        &["start=ba55ed50", "cuda kernel answer", "cuda end", "cuda launch answer", "cuda unregister"],
    );
}

#[test]
fn prefixes_and_refusals() {
    let sandbox = Sandbox::new(
        "cp \"$ROOT/examples/plain-c/answer.ptx\" .; $CUDA/bin/ptxas -c -arch sm_80 answer.ptx -o open.cubin
        fatlink-embed --export-kernels --image=file=answer.ptx,$NV --symbol-prefix=gpu_ -o k.o --header k.h",
    );
    sandbox.prints("nm -g --defined-only -j k.o; grep -c 'gpu_answer\\[\\]' k.h; g++ -fsyntax-only -x c++ -include k.h /dev/null", "gpu_answer\n1");
    sandbox.fails(
        "fatlink-embed --export-kernels --image=file=open.cubin,$NV -o x.o",
        &["the cubin for sm_80 is relocatable"],
    );
    sandbox.fails(
        "fatlink-embed --export-kernels --image=file=answer.ptx,file=answer.ptx,$NV -o x.o",
        &["two ptx images for sm_75"],
    );
    sandbox.fails("fatlink-embed --export-kernels --image=file=k.h,$NV -o x.o", &["only cubins and PTX"]);
    sandbox.fails("sed 's/answer(/other(/; s/sm_75/sm_80/' answer.ptx > other.ptx; fatlink-embed --export-kernels --image=file=answer.ptx,file=other.ptx,$NV -o x.o", &["only one of the images"]);
    sandbox.fails("echo '.extern .func elsewhere();' >> other.ptx; fatlink-embed --export-kernels --image=file=other.ptx,$NV -o x.o", &["needs elsewhere"]);
    sandbox.ok("test ! -e x.o");
    // A program copies the symbols that it takes from a shared library.
    let calls = sandbox.ok(
        "gcc -shared k.o -o libk.so; echo 'int cudaLaunchKernel(const void *); int main(void) { cudaLaunchKernel(gpu_answer); }' > main.c
        gcc -include k.h main.c ./libk.so $RECORDER -o app; ./app",
    );
    assert_contains(&calls, &["cuda launch answer"]);
}
