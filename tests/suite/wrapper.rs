//! The linker wrapper's own options, its failures, and the shims.

use crate::harness::{Sandbox, assert_contains};

const CUDA_PROGRAM: &str = "
    mkdir a b; echo 'void f(); __global__ void k() {} int main() { k<<<1, 1>>>(); f(); }' > a/k.cu
    echo '__global__ void j() {} void f() { j<<<1, 1>>>(); }' > b/k.cu
    cucc --offload-arch=sm_80,sm_90 a/k.cu -o a/k.o; cucc --offload-arch=sm_80,sm_90 b/k.cu -o b/k.o";

#[test]
fn takes_what_each_driver_passes() {
    let sandbox = Sandbox::new("echo '__global__ void k() {} int main() { k<<<1, 1>>>(); }' > k.cu");
    let common = "-O2 -g -v -Xcuda-ptxas -v -Rpass=inline -mllvm -inline-threshold=99 --offload-compress --offload-compression-level=3 -Xoffload-linker -w";
    for (release, flags) in [
        (19, "-Xoffload-linker-nvptx64-nvidia-cuda -w"),
        (22, "--offload-jobs=2 -ftime-trace"),
        (23, "--offload-jobs=jobserver -no-canonical-prefixes -Xoffload-compiler -w"),
    ] {
        sandbox.prints(
            &format!("LLVM={release}; cc --cuda-path=$CUDA $LIGHT -fgpu-rdc --offload-arch=sm_80,sm_90 {common} {flags} -save-temps k.cu $CUDART -o app >&2; kernels app"),
            "sm_80:_Z1kv sm_90:_Z1kv",
        );
    }
}

#[test]
fn device_arguments_reach_only_their_triple() {
    let sandbox = Sandbox::new(&format!("{CUDA_PROGRAM}; kern top 1; occ top.c"));
    let script = sandbox.ok(
        "fatlink-ld --dry-run --cuda-path=$CUDA a/k.o top.o --device-linker=nvptx64-nvidia-cuda=--only-gpu --device-linker=--both=1 \
            --device-compiler=x86_64-unknown-linux-gnu=-DCPU 2>&1 | grep -v '^#'",
    );
    let count = |word| script.lines().filter(|line| line.contains(word)).count();
    assert_eq!(
        (count("--only-gpu"), count("--both=1"), count("-DCPU"), script.lines().count()),
        (2, 3, 1, 4),
        "{script}"
    );
}

#[test]
fn dry_runs_make_nothing_and_can_be_pasted() {
    let sandbox = Sandbox::new(CUDA_PROGRAM);
    sandbox.prints(
        "culink a/k.o b/k.o $CUDART -o app -Wl,--dry-run 2> script; sh -n script; ls tmp; ls",
        "a\nb\nscript\ntmp",
    );
    sandbox.ok(r#"
        odd=$'it\'s a $(dir)\n"here"'; mkdir "$odd"; cp b/k.o "$odd/\`k\`;.o"
        link() { culink a/k.o "$odd"/\`*.o $CUDART -o "$odd/my app" -Wl,--save-temps "$@"; }
        link; mv "$odd/my app" want; rm "$odd"/*.img
        link -Wl,--dry-run 2> script; sh -e script
        cmp want "$odd/my app"; test -s "$odd/my app.sm_90.img""#);
}

#[test]
fn saved_files_have_readable_names_that_never_collide() {
    Sandbox::new(CUDA_PROGRAM).prints(
        "culink a/k.o b/k.o $CUDART -o app -Wl,--save-temps; echo app.*; fails cmp -s app.sm_80.k.cubin app.sm_80.k~2.cubin",
        "app.cuda.register.o app.sm_80.img app.sm_80.k.cubin app.sm_80.k~2.cubin app.sm_90.img app.sm_90.k.cubin app.sm_90.k~2.cubin",
    );
}

#[test]
fn bindings_show_the_host_step_exactly_once() {
    let sandbox = Sandbox::new(&format!("{CUDA_PROGRAM}; kern top 1; occ top.c; ar rcs libtop.a top.o"));
    for triple in ["x86_64-pc-linux-gnu", "x86_64-unknown-linux-gnu", "x86_64-linux-gnu", "amd64"] {
        let bindings = sandbox.ok(&format!(
            "fatlink-ld --print-bindings --host-triple={triple} --linker-path=/usr/bin/ld --cuda-path=$CUDA a/k.o b/k.o -u top libtop.a -o app 2>&1 |
                sed \"s|$TMPDIR/[^/]*/||g\"; test ! -e app"
        ));
        let expected = [
            "device: triple=x86_64-pc-linux-gnu arch=generic tool=clang inputs=[libtop.a(top.o)] output=x86_64.img",
            "device: triple=nvptx64-nvidia-cuda arch=sm_90 tool=nvlink inputs=[a/k.o, b/k.o] output=sm_90.img",
            "device: triple=nvptx64-nvidia-cuda arch=sm_80 tool=nvlink inputs=[a/k.o, b/k.o] output=sm_80.img",
            "bundle: triple=x86_64-pc-linux-gnu arch=generic tool=fatlink inputs=[x86_64.img] output=openmp.register.o",
            "bundle: triple=nvptx64-nvidia-cuda arch=sm_90,sm_80 tool=fatlink inputs=[sm_90.img, sm_80.img] output=cuda.register.o",
            &format!(
                "host: triple={triple} arch=x86_64 tool=ld inputs=[openmp.register.o, cuda.register.o, a/k.o, b/k.o, libtop.a] output=app"
            ),
        ];
        assert_eq!(bindings, expected.join("\n"));
    }
}

#[test]
fn gpus_link_side_by_side_unless_limited() {
    // Each nvlink waits to see the other one start.
    let sandbox = Sandbox::new(&format!(
        r#"{CUDA_PROGRAM}; mkdir -p kit/bin; ln -s $CUDA/include kit
        printf '#!/bin/sh\ntouch started.$4\nfor i in $(seq $PATIENCE); do [ $(ls started.* | wc -l) = 2 ] && exec %s "$@"; sleep 0.1; done; exit 9' $CUDA/bin/nvlink > kit/bin/nvlink
        chmod +x kit/bin/nvlink"#
    ));
    let link = "g++ $B a/k.o b/k.o $CUDART -Wl,--cuda-path=kit";
    sandbox.ok(&format!(
        "[ $(nproc) -gt 1 ] || jobs=-Wl,--wrapper-jobs=2; PATIENCE=600 {link} ${{jobs:-}}; rm started.*"
    ));
    sandbox.fails(&format!("PATIENCE=3 {link} -Wl,--wrapper-jobs=1"), &["(nvlink, exit status: 9)"]);
    // Under make, a second job runs only if make has a slot for it.
    let under_make = |other: &str| {
        format!(
            "rm -f started.*; printf 'all: other app\\napp:\\n\\t+%s; s=$$?; touch done; exit $$s\\nother:\\n\\t{other}' \"{link}\" > Makefile; rm -f done; make -sj2"
        )
    };
    sandbox.ok(&format!(
        "[ $(nproc) -gt 1 ] || exit 0; export PATIENCE=600; {}",
        under_make("").replace("all: other", "all:")
    ));
    sandbox.fails(
        &format!("export PATIENCE=3; {}", under_make("until [ -e done ]; do sleep 0.1; done")),
        &["exit status: 9"],
    );
    sandbox.fails(&format!("{link} -Wl,--wrapper-jobs=0"), &["--wrapper-jobs=0: expected a positive number"]);
}

#[test]
fn the_first_failure_stops_the_other_jobs_and_their_children() {
    let sandbox = Sandbox::new(&format!(
        r#"{CUDA_PROGRAM}; mkdir -p kit/bin; ln -s $CUDA/include kit
        printf '#!/bin/sh\nif [ $4 = sm_90 ]; then sleep 600 & echo $! > child; wait; fi; until [ -s child ]; do sleep 0.1; done; echo broken; exit 1' > kit/bin/nvlink
        chmod +x kit/bin/nvlink"#
    ));
    let errors = sandbox.fails(
        "timeout 300 fatlink-ld --cuda-path=kit --wrapper-jobs=2 a/k.o",
        &["broken", "device link for sm_80 failed"],
    );
    assert!(!errors.contains("sm_90"), "{errors}");
    sandbox.ok("timeout 60 sh -c 'while grep -qs sleep /proc/$(cat child)/cmdline; do sleep 0.1; done'");
}

#[test]
fn a_long_link_shows_progress_only_on_a_terminal() {
    let sandbox = Sandbox::new(&format!(
        r#"{CUDA_PROGRAM}; mkdir -p kit/bin; ln -s $CUDA/include kit
        printf '#!/bin/sh\nsleep 1.5; exec %s "$@"' $CUDA/bin/nvlink > kit/bin/nvlink; chmod +x kit/bin/nvlink"#
    ));
    let link = "g++ $B a/k.o b/k.o $CUDART -Wl,--cuda-path=kit";
    sandbox.prints(&format!("{link} 2>&1"), "");
    assert_contains(
        &sandbox.ok(&format!("TERM=xterm script -qec \"stty cols 80; {link}\" /dev/null")),
        &["linking device code"],
    );
}

#[test]
fn c12_missing_tools_are_named_and_the_linkers_status_is_passed_on() {
    let sandbox = Sandbox::new(&format!(
        "{CUDA_PROGRAM}; kern top 1; mainc top; occ top.c; gcc -c main.c; mkdir empty
        printf '#!/bin/sh\\nexit 42\\n' > ld42; printf '#!/bin/sh\\nkill -9 $$\\n' > killed; chmod +x ld42 killed"
    ));
    sandbox.fails("fatlink-ld --linker-path=/absent/ld main.o", &["linker /absent/ld not found"]);
    sandbox.fails(
        "fatlink-ld --cuda-path=empty a/k.o",
        &["nvlink not found; looked in empty/bin, the toolkit given by --cuda-path"],
    );
    sandbox.fails("fatlink-ld --clang-path=/absent/clang top.o", &["clang /absent/clang not found"]);
    sandbox.fails(
        "PATH=empty $(command -v fatlink-ld) --linker-path=/usr/bin/ld top.o",
        &["clang not found; looked at", "--clang-path"],
    );
    sandbox.fails("fatlink-ld", &["no input files"]);
    sandbox.fails("TMPDIR=absent fatlink-ld top.o", &["cannot make a temporary folder in absent"]);
    sandbox.fails("go main.o top.o -Wl,absent.o", &["cannot find absent.o"]);
    sandbox.fails("go main.o top.o -labsent", &["cannot find -labsent"]);
    for inputs in ["main.o", "a/k.o"] {
        assert_eq!(
            sandbox.run(&format!("fatlink-ld --cuda-path=$CUDA --linker-path=./ld42 {inputs}")).code,
            Some(42)
        );
    }
    let killed = sandbox.run("fatlink-ld --cuda-path=$CUDA --linker-path=./killed a/k.o");
    assert_eq!((killed.code, killed.stderr.contains("killed was killed")), (Some(137), true));
}

#[test]
fn scratch_files_go_where_tmpdir_says_and_otherwise_into_roomy_memory() {
    let sandbox = Sandbox::new(CUDA_PROGRAM);
    let folder = |setup: &str| {
        sandbox.ok(&format!("{setup}; culink a/k.o b/k.o $CUDART -Wl,--wrapper-verbose 2>&1 | grep -o '[^ ]*/fatlink-[^/]*/cuda.reg' | xargs dirname | xargs dirname"))
    };
    assert_eq!(folder(":"), sandbox.ok("realpath tmp"));
    let is_roomy = sandbox.ok("df --output=avail -BM /dev/shm | tr -dc 0-9").parse::<u64>().unwrap() > 2050;
    assert_eq!(folder("unset TMPDIR"), if is_roomy { "/dev/shm" } else { "/tmp" });
}

#[test]
fn the_time_trace_has_a_span_for_each_job() {
    let sandbox = Sandbox::new(&format!(
        "{CUDA_PROGRAM}; culink a/k.o b/k.o $CUDART -Wl,--wrapper-time-trace=trace.json"
    ));
    let trace: serde_json::Value = serde_json::from_slice(&sandbox.read("trace.json")).unwrap();
    let names: Vec<&str> = trace["traceEvents"]
        .as_array()
        .unwrap()
        .iter()
        .map(|event| event["name"].as_str().unwrap())
        .collect();
    assert_contains(&names.join(","), &["scan", "nvlink: sm_80", "nvlink: sm_90", "link host"]);
    sandbox.prints(
        "culink a/k.o b/k.o $CUDART -Wl,--print-timings 2>&1 | awk '$1 == \"nvlink\" { print $2 }'",
        "2",
    );
}

#[test]
fn debuggers_can_walk_out_of_the_registration_code() {
    let sandbox = Sandbox::new(CUDA_PROGRAM);
    sandbox.write(
        "walk.c",
        "#include <execinfo.h>\nvoid __wrap___cudaRegisterFatBinaryEnd(void) { void *frames[9]; backtrace_symbols_fd(frames, backtrace(frames, 9), 1); }",
    );
    assert_contains(
        &sandbox.ok("gcc -c walk.c; record a/k.o b/k.o walk.o -Wl,--wrap=__cudaRegisterFatBinaryEnd"),
        &["__libc_start_main"],
    );
}

#[test]
fn links_that_are_out_of_scope_go_to_llvm_or_are_refused() {
    let sandbox = Sandbox::new(
        "echo 'int main(void) {}' > m.c; gcc -c m.c; fatlink-embed m.o --image=file=m.c,triple=spirv64-unknown-unknown,arch=generic,kind=sycl -o sycl.o
        mkdir fake; printf '#!/bin/sh\\necho \"llvm got $*\"' > fake/clang-linker-wrapper; chmod +x fake/*
        kern top 1; occ top.c",
    );
    let run = "PATH=$PWD/fake $(command -v fatlink-ld) --linker-path=/usr/bin/ld";
    assert_contains(&sandbox.ok(&format!("{run} sycl.o")), &["llvm got --linker-path=/usr/bin/ld sycl.o"]);
    assert_contains(
        &sandbox.ok(&format!("{run} --host-triple=x86_64-pc-windows-msvc /out:a.exe")),
        &["/out:a.exe"],
    );
    sandbox.fails(
        &format!("rm fake/*; {run} sycl.o"),
        &["SYCL and SPIR-V links need LLVM's clang-linker-wrapper"],
    );
    sandbox.fails(
        "fatlink-ld --host-triple=riscv64-linux-gnu top.o",
        &["cannot register device code on riscv64 hosts"],
    );
}
