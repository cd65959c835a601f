//! The commands in the README and the docs, run as they stand.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::{ROOT, Sandbox, assert_contains, code_block};

/// A toolkit where compilers find it unasked, and a home of our own.
const MACHINE: &str =
    "export HOME=$PWD CUDA PATH=$PATH:$CUDA/bin LIBRARY_PATH=$CUDA/lib64; unset XDG_DATA_HOME";

/// The files that the pages speak of.
const FILES: &str = r#"
    cp -r "$ROOT/examples" .; mkdir -p old stage/usr/bin
    echo '__global__ void saxpy(int n, float a, float *x, float *y) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) y[i] = a * x[i] + y[i]; }' > saxpy.cu
    $CUDA13/bin/nvcc -c -Xcompiler -fPIC -gencode=arch=compute_80,code=[sm_80,compute_80] -gencode=arch=compute_90a,code=sm_90a saxpy.cu
    ar rcs libfoo.a saxpy.o; gcc -shared saxpy.o -o libfoo.so; cp libfoo.so app; gcc -shared -x c /dev/null -o old/libfoo.so
    for name in used spare; do echo "__global__ void ${name}_kernel() {} void $name() { ${name}_kernel<<<1, 1>>>(); }" > $name.cu; done
    echo '__global__ void k() {} void used(); int main() { k<<<1, 1>>>(); used(); }' > main.cu
    cucc --offload-arch=sm_90 main.cu used.cu spare.cu; ar rcs libkernels.a used.o spare.o
    section main.o .llvm.offloading > k.pkg; fatlink-pack k.pkg --image=file=k.cubin; gcc -c -x c /dev/null -o host.o
    head -c 100 k.pkg > cut; llvm-objcopy --update-section .llvm.offloading=cut main.o k.o; ar rcS libcut.a k.o
    cp main.o k.o; ar rcs libk.a k.o; kern main 0
"#;

fn pages() -> Vec<PathBuf> {
    let docs = walkdir::WalkDir::new(Path::new(ROOT).join("docs")).sort_by_file_name();
    let paths = docs
        .into_iter()
        .map(|entry| entry.unwrap().into_path())
        .filter(|path| path.extension() == Some("md".as_ref()));
    paths.chain([Path::new(ROOT).join("README.md")]).collect()
}

/// A `console` block is commands after `$`, each followed by all that it prints.
fn check_transcript(sandbox: &Sandbox, transcript: &str) {
    for exchange in format!("\n{transcript}").split("\n$ ").skip(1) {
        let (command, shown) = exchange.split_once('\n').unwrap();
        assert_eq!(sandbox.run(&format!("cd page; {command} 2>&1")).stdout, shown.trim_end(), "{command}");
    }
}

/// A test takes the block from under its heading, and a script has the same words.
fn check_runner(runner: &str, text_before: &str, commands: &str) {
    let text = fs::read_to_string(Path::new(ROOT).join(runner)).unwrap();
    if runner.ends_with(".rs") {
        let heading = text_before.lines().rfind(|line| line.starts_with("## ")).unwrap();
        return assert_contains(&text, &[&format!("ok(&recipe(\"{heading}\", \"sh\"))")]);
    }
    commands.lines().for_each(|line| assert_contains(&text, &[line.split(" #").next().unwrap().trim()]));
}

#[test]
fn every_block_of_commands_runs() {
    let sandbox = Sandbox::new(&format!("mkdir files; cd files; {FILES}")).with_words(MACHINE);
    let mut blocks = 0;
    for page in pages() {
        sandbox.ok("rm -rf page; cp -r files page");
        if page.ends_with("shims.md") {
            sandbox.ok("cp $(command -v fatlink fatlink-{pack,ld}) page/stage/usr/bin");
        }
        // Of our clangs only 19 has an OpenMP runtime for GPUs.
        let clang = match page.ends_with("README.md") {
            true => "PATH=/usr/lib/llvm-19/bin:$PATH LIBRARY_PATH+=:$TOOLS/openmp-19;",
            false => "",
        };
        let text = fs::read_to_string(&page).unwrap();
        let pieces: Vec<&str> = text.split("```").collect();
        for pair in pieces.chunks_exact(2) {
            let (language, body) = pair[1].split_once('\n').unwrap();
            let runner =
                pair[0].strip_suffix(" -->\n").map(|before| before.rsplit_once("<!-- run by ").unwrap().1);
            match (language, runner) {
                ("text" | "make" | "cmake" | "meson", _) => continue,
                ("sh", Some(runner)) => check_runner(runner, text.split_once(body).unwrap().0, body),
                ("sh", None) => drop(sandbox.ok(&format!("cd page; {clang}\n{body}"))),
                ("console", None) => check_transcript(&sandbox, body),
                _ => panic!("{page:?} has a block that nothing runs:\n{body}"),
            }
            blocks += 1;
        }
    }
    assert!(blocks > 20);
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        for link in text
            .split("](")
            .skip(1)
            .map(|rest| rest.split_once(')').unwrap().0)
            .filter(|link| !link.contains("://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target =
                fs::read_to_string(page.with_file_name(file)).unwrap_or_else(|_| panic!("{page:?}: {link}"));
            assert!(
                target.to_lowercase().contains(&format!("# {}", anchor.replace('-', " ")))
                    || anchor.is_empty(),
                "{page:?}: {link}"
            );
        }
    }
}

#[test]
fn getting_started_gives_programs_with_their_kernels() {
    let commands = |heading: &str| code_block("docs/getting-started.md", heading, "sh");
    let sandbox = Sandbox::new("cp -r \"$ROOT/examples\" .");
    for heading in ["### OpenMP", "## The steps by hand"] {
        assert_contains(&sandbox.ok(&commands(heading)), &["sum = 10100, computed on the device"]);
    }
    sandbox.ok(&commands("### CUDA"));
    sandbox.prints("kernels app | wc -w; kernels app-gcc | wc -w", "4\n4");
}
