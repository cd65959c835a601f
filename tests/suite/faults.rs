//! Signals, dying tools, full disks and changing inputs: a message, and nothing left behind.

use crate::harness::Sandbox;

/// `stall NAME LINES` writes a tool that runs LINES, starts a child and waits. `interrupt SIGNAL
/// COMMAND...` signals the command alone once that child runs. `tidy` holds if nothing is left.
const WORDS: &str = r#"
    stall() { printf '#!/bin/sh\n%s\nsleep 600 & echo $! > child\necho $$ > tool\nwait\n' "${2:-}" > $1; chmod +x $1; }
    start() { rm -f child tool; set -m; "$@" & set +m; until [ -s tool ]; do kill -0 $!; sleep 0.02; done; }
    interrupt() { start "${@:2}" 2>&1; kill -$1 $!; wait $! 2> /dev/null || echo $?; }
    is_running() { grep -qs '^State:.[^Z]' /proc/$(cat $1)/status; }
    tidy() { if is_running child || is_running tool; then echo a process is left; fi; ls -A tmp; find . -name '.fatlink-*'; }
    ld="fatlink-ld --cuda-path=$CUDA"
"#;

fn with_cuda_object() -> Sandbox {
    Sandbox::new(
        "echo '__global__ void k() {} int main() { k<<<1, 1>>>(); }' > k.cu; cucc --offload-arch=sm_80,sm_90 k.cu
        mkdir -p kit/bin; ln -s $CUDA/include kit",
    )
    .with_words(WORDS)
}

#[test]
fn c10_a_signal_in_either_link_stops_every_process_and_leaves_no_file() {
    let sandbox = with_cuda_object();
    for (signal, status) in [("INT", 130), ("TERM", 143), ("HUP", 129)] {
        let expected = format!("fatlink-ld: error: stopped by SIG{signal}\n{status}");
        sandbox.prints(
            &format!("stall slow 'echo half > app'; interrupt {signal} $ld --linker-path=./slow k.o -o app; tidy; test ! -e app"),
            &expected,
        );
        sandbox.prints(
            &format!("echo old > app; stall kit/bin/nvlink; interrupt {signal} fatlink-ld --cuda-path=kit k.o -o app; tidy; grep -q old app"),
            &expected,
        );
    }
}

#[test]
fn c10_ctrl_c_reaches_the_whole_group_and_gets_one_message() {
    with_cuda_object().prints(
        "stall kit/bin/nvlink; start fatlink-ld --cuda-path=kit k.o -o app 2>&1; kill -INT -- -$!; wait $! 2> /dev/null || echo $?; tidy",
        "fatlink-ld: error: stopped by SIGINT\n130",
    );
}

#[test]
fn a_tool_that_ignores_the_signal_is_killed() {
    with_cuda_object().prints(
        "stall slow \"trap '' TERM\"; interrupt TERM $ld --linker-path=./slow k.o | tail -1; tidy",
        "143",
    );
}

#[test]
fn processes_that_the_shell_started_are_not_ours_to_stop() {
    with_cuda_object().prints(
        "printf '#!/bin/sh\\nexit 1' > kit/bin/nvlink; chmod +x kit/bin/nvlink
        (sleep 600 > /dev/null 2>&1 & echo $! > child; exec fatlink-ld --cuda-path=kit k.o 2> >(cat)) | grep -c 'device link' || true
        is_running child; kill $(cat child)",
        "1",
    );
}

#[test]
fn a_real_linker_that_is_stopped_as_it_writes_leaves_nothing() {
    let sandbox = with_cuda_object();
    // Under a limit on the size of files, each dies of SIGXFSZ or gives up, with its output open.
    for linker in ["bfd", "gold", "lld"] {
        sandbox.fails(
            &format!(
                "mkdir -p out; printf '#!/bin/sh\\nulimit -c 0; ulimit -f 8; exec ld.{linker} \"$@\"' > limited; chmod +x limited
                $ld --linker-path=./limited -shared k.o -o out/app"
            ),
            &[],
        );
        sandbox.prints("ls -A out; tidy", "");
    }
    sandbox.prints(
        "touch -d yesterday app.tmp7654321; stall slow 'touch app.tmp0123abc app.tmp.keep'; interrupt TERM $ld --linker-path=./slow k.o -o app > /dev/null; ls app*",
        "app.tmp.keep\napp.tmp7654321",
    );
}

#[test]
fn a_rejected_output_goes_from_behind_a_link_and_gives_an_input_its_place_back() {
    let sandbox = with_cuda_object();
    sandbox.ok("gcc -c -x c /dev/null -o host.o; cp k.o want; ln -s target link");
    for (linker, args) in [("bfd", "-shared -o link"), ("lld", "-r -o k.o"), ("mold", "-r -o k.o")] {
        sandbox.fails(
            &format!(
                "printf '#!/bin/sh\\necho >> host.o; exec ld.{linker} \"$@\"' > meddler; chmod +x meddler
                $ld --linker-path=./meddler k.o host.o {args}"
            ),
            &["host.o changed"],
        );
        sandbox.prints("test ! -e link; cmp k.o want; test ! k.o -nt want; tidy", "");
    }
    // mold 1.10 overwrites its output in place, and may then trip over its own input.
    sandbox.ok(
        "head -c 100K /dev/zero > padding; llvm-objcopy --add-section .padding=padding k.o; cp k.o want; ln k.o twin.o
        $ld --linker-path=mold -r k.o host.o -o k.o || test k.o -ef twin.o; cmp twin.o want
        cp want k.o; $ld --linker-path=ld.lld -r k.o host.o -o k.o; test -z \"$(tidy)\"; g++ k.o $RECORDER -o app; ./app | grep 'launch _Z1kv'",
    );
}

#[test]
fn a_killed_tool_is_named_and_its_children_and_output_go() {
    let sandbox = with_cuda_object();
    let kill = "kill -KILL $(cat tool); wait $! || echo $?; tidy; test ! -e app";
    sandbox.prints(
        &format!(
            "stall slow 'echo half > app'; start $ld --linker-path=./slow k.o $RECORDER -o app 2>&1; {kill}"
        ),
        "fatlink-ld: error: slow was killed (signal: 9 (SIGKILL))\n137",
    );
    sandbox.prints(
        &format!(
            "stall kit/bin/nvlink; start fatlink-ld --cuda-path=kit --gpu=sm_90 k.o -o app 2>&1; {kill}"
        ),
        "fatlink-ld: error: device link for sm_90 failed (nvlink, signal: 9 (SIGKILL)); it linked k.o\n1",
    );
}

#[test]
fn c10_failed_links_and_a_missing_temporary_folder() {
    let sandbox = Sandbox::new(
        "kern top 1; kern bad 'nowhere()' 'int nowhere(void);'; mainc top; occ top.c bad.c main.c",
    );
    sandbox.fails("olink top.o -o app", &["main"]);
    sandbox.fails("olink main.o top.o bad.o -o app", &["device link for x86_64-pc-linux-gnu failed"]);
    sandbox.fails(
        "TMPDIR=$PWD/absent fatlink-ld top.o -o app",
        &["cannot make a temporary folder in ", "/absent"],
    );
    sandbox.fails(
        "cat top.o | TMPDIR=absent fatlink ls -",
        &["standard input: copying it to absent: No such file"],
    );
    sandbox.prints("test ! -e app; olink main.o top.o -o app; ls -A tmp", "");
}

#[test]
fn the_next_link_frees_the_memory_of_one_that_was_killed() {
    with_cuda_object().prints(
        "stall slow 'dirname $1 > scratch'; TMPDIR=/dev/shm; start $ld --linker-path=./slow k.o; killed=$!
        gxx k.o $RECORDER; test -d $(cat scratch); stat -c %a $(cat scratch)
        kill -KILL -- -$killed; wait $killed 2> /dev/null || true; gxx k.o $RECORDER
        timeout 60 sh -c 'while [ -e $(cat scratch) ]; do sleep 0.1; done'",
        "700",
    );
}

/// Each of these replaces `kept`, which all but the first also read.
const REWRITES: [&str; 4] = [
    "fatlink-pack -o kept --image=file=big,$NV,arch=sm_90,kind=cuda",
    "fatlink-pack kept --image=file=first,arch=sm_80 --image=file=kept,arch=sm_90",
    "fatlink-embed kept --image=file=big,$NV,arch=sm_90,kind=cuda",
    "fatlink prune kept --keep sm_90 -o kept",
];

fn with_large_object() -> Sandbox {
    Sandbox::new(
        "echo .version > small; { cat small; head -c 600K /dev/zero; } > big; echo 'int x;' | gcc -c -x c - -o host.o
        fatlink-embed host.o --image=file=small,$NV,arch=sm_80,kind=cuda --image=file=big,$NV,arch=sm_90,kind=cuda -o kept
        cp kept want",
    )
    .with_words(WORDS)
}

#[test]
fn a_file_size_limit_leaves_the_old_output() {
    let sandbox = with_large_object();
    for command in REWRITES {
        sandbox.fails(&format!("ulimit -f 100; {command}"), &["cannot write kept: File too large"]);
        sandbox.prints("cmp kept want; test ! -e first; tidy", "");
    }
    for name in ["second/", "$(printf 'z%.0s' {1..300})"] {
        sandbox.fails(
            &format!("fatlink-pack kept --image=file=first,arch=sm_80 --image=file={name},arch=sm_90"),
            &["cannot write"],
        );
        sandbox.prints("test ! -e first; tidy", "");
    }
}

#[test]
#[ignore = "mounts a file system, which containers often forbid"]
fn on_a_full_disk_old_outputs_stay_and_links_fail_cleanly() {
    let on_disk_of = |size: &str, script: &str| {
        format!(
            "mkdir -p disk; cat > script <<'END'\n{WORDS}\nmount -t tmpfs -o size={size} none disk\n{script}\nEND
            unshare -rm bash -c 'source $ROOT/tests/suite/prelude.sh; source ./script'"
        )
    };
    let sandbox = with_large_object();
    for command in REWRITES {
        let script = format!(
            "cp kept disk; ln -s ../big disk; cd disk; fails {command}; cmp kept ../want; ls -A | xargs"
        );
        let said = sandbox.ok(&on_disk_of("1M", &script));
        assert!(
            said.ends_with("cannot write kept: No space left on device (os error 28)\nbig kept"),
            "{said}"
        );
    }

    // From no room at all to enough, so that each step in turn meets the end of the disk.
    let sandbox = with_cuda_object();
    sandbox.ok("gxx k.o $RECORDER -o want");
    for place in [
        "TMPDIR=disk gxx -o app",
        "TMPDIR=disk gxx -o app -Wl,--use-fatbinary",
        "gxx -o disk/app",
        "FATLINK_CACHE=disk gxx -o app",
    ] {
        let script = format!(
            "for size in $(seq 4 4 64); do
                mount -o remount,size=${{size}}K disk
                if {place} k.o $RECORDER 2> said; then cmp want $(find . -name app); echo right
                else grep -qE 'No space left|is the disk full|Could not write file' said || cat said; find app disk -mindepth 0 ! -type d 2> /dev/null || true; echo refused; fi
                rm -rf app disk/*; ls -A disk tmp | grep fatlink || true
            done | uniq | xargs -d'\\n'"
        );
        sandbox.prints(
            &on_disk_of("4K", &script),
            if place.contains("CACHE") { "right" } else { "refused right" },
        );
    }
}

#[test]
fn an_image_that_nvlink_leaves_cut_off_is_not_used() {
    let sandbox = with_cuda_object();
    for size in ["0", "-8"] {
        sandbox.fails(
            &format!(
                "printf '#!/bin/sh\\n%s \"$@\"; truncate -s {size} $2' $CUDA/bin/nvlink > kit/bin/nvlink; chmod +x kit/bin/nvlink
                fatlink-ld --cuda-path=kit -shared k.o -o app"
            ),
            &[".img is cut off after", "is the disk full?"],
        );
    }
}

#[test]
fn a_signal_leaves_the_old_output() {
    // The second output is a pipe that nobody reads, so the first is still under its temporary name.
    with_large_object().prints(
        "mkfifo pipe; set -m; fatlink-pack kept --image=file=kept,arch=sm_80 --image=file=pipe,arch=sm_90 2>&1 &
        until compgen -G '.fatlink-*' > /dev/null; do kill -0 $!; sleep 0.02; done
        kill -INT $!; wait $! 2> /dev/null || echo $?; cmp kept want; tidy",
        "fatlink-pack: error: stopped by SIGINT\n130",
    );
}

#[test]
fn devices_pipes_and_links_are_written_through() {
    let sandbox = with_large_object();
    for command in [
        "fatlink-pack --image=file=big,$NV",
        "fatlink-embed kept --remove",
        "fatlink prune kept --keep sm_90",
    ] {
        sandbox.ok(&format!(
            "rm -f plain pipe link target; {command} -o plain; {command} -o /dev/null; test -c /dev/null
            mkfifo pipe; cmp pipe plain & {command} -o pipe; wait $!; {command} -o /dev/stdout | cmp - plain
            ln -s target link; {command} -o link; test -L link; cmp target plain
            chmod 750 target; {command} -o link; test $(stat -c %a target) = 750"
        ));
        sandbox.fails(&format!("{command} -o /dev/full"), &["cannot write /dev/full: No space left"]);
        sandbox
            .fails(&format!("ln -sfn loop loop; {command} -o loop"), &["cannot write loop: Too many levels"]);
    }
}

#[test]
fn a_link_treats_odd_outputs_as_its_linker_does() {
    let sandbox = with_cuda_object();
    sandbox.ok(
        "echo 'int main() {}' > plain.cc
        for linker in bfd gold lld mold; do
            gxx -fuse-ld=$linker k.o $RECORDER -o /dev/null; test -c /dev/null
            for how in 'gxx k.o' 'g++ plain.cc'; do
                rm -f link; echo old > target; ln -s target link; $how -fuse-ld=$linker $RECORDER -o link; ./link
                stat -c %F link > \"kind.${how%% *}\"
            done
            cmp kind.gxx kind.g++
        done
        $ld --linker-path=ld.lld -r k.o -o k.o; fatlink ls k.o | grep -q cubin",
    );
    sandbox.fails(
        "cucc --offload-arch=sm_80 k.cu; $ld --linker-path=ld.lld -r k.o -o - > out.o",
        &["-r needs a regular file"],
    );
}

#[test]
fn an_input_that_changes_during_the_link_is_reported() {
    let sandbox = with_cuda_object();
    sandbox.ok("cp k.o first.o; sed s/k/other/g k.cu > other.cu; cucc --offload-arch=sm_80,sm_90 other.cu; ar rcsT thin.a k.o");
    for (change, input) in
        [("cp other.o k.o", "k.o"), ("cp other.o new; mv new k.o", "k.o"), ("cp other.o k.o", "thin.a")]
    {
        sandbox.fails(
            &format!(
                "cp first.o k.o; printf '#!/bin/sh\\n{change}\\nexec ld \"$@\"\\n' > meddler; chmod +x meddler
                $ld --linker-path=./meddler -shared --whole-archive {input} -o app"
            ),
            &["k.o changed while it was in use"],
        );
        sandbox.prints("test ! -e app; tidy", "");
    }
}

#[test]
fn a_device_library_counts_as_an_input_and_a_touch_by_ccache_as_no_change() {
    let sandbox = Sandbox::new(
        "kern top 1; mainc top; occ top.c main.c; gcc -fPIC -c -x c /dev/null -o extra.o; chmod a-w top.o",
    );
    let link = |meddling: &str| {
        format!(
            "printf '#!/bin/sh\\n{meddling}; exec clang \"$@\"' > meddler; chmod +x meddler
            go main.o top.o -Xoffload-linker extra.o -Wl,--clang-path=./meddler"
        )
    };
    sandbox.prints(&link("touch top.o"), "top=1");
    sandbox.fails(&link("echo >> extra.o"), &["extra.o changed while it was in use"]);
}

#[test]
fn a_signal_gets_through_while_nobody_reads_our_messages() {
    with_cuda_object().prints(
        "mkfifo pipe; exec 3<> pipe; $ld --dry-run k.o $(seq -f -Lfolder%g 20000) 2> pipe &
        read -rn1 -u3; kill -TERM $!; timeout 60 tail --pid=$! -f /dev/null; wait $! 2> /dev/null || echo $?; tidy",
        "143",
    );
}

#[test]
fn a_mapped_input_that_is_cut_short_is_reported() {
    // Each stops at a pipe, with the first input mapped. It goes on to write that out, or to read it.
    let sandbox = with_large_object();
    for command in [
        "fatlink-embed - --image=file=big,$NV -o out < pipe",
        "fatlink extract kept pipe --kernel k -o out",
        "fatlink extract kept pipe -o out",
    ] {
        sandbox.fails(
            &format!(
                "cp want kept; cp want big; rm -f pipe; mkfifo pipe; {command} & exec 3> pipe
                until grep -qE '/(big|kept)$' /proc/$!/maps; do kill -0 $!; sleep 0.02; done
                : > big; : > kept; cat host.o >&3; exec 3>&-; wait $!"
            ),
            &[" changed while it was in use"],
        );
        sandbox.prints("test ! -f out; ls out 2> /dev/null || true; tidy", "");
    }
}
