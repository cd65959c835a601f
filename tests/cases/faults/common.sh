# shellcheck shell=bash
# Signals, dying tools, full disks and changing inputs: each gives a message and leaves nothing behind.
# shellcheck source=tests/cases/prelude.sh
source "$(dirname "${BASH_SOURCE[0]}")/../prelude.sh"

# Makes k.o, with a kernel for two GPUs, and kit/, a toolkit that the case gives its own nvlink.
cuda_object() {
    echo '__global__ void k() {} int main() { k<<<1, 1>>>(); }' >k.cu
    cucc --offload-arch=sm_80,sm_90 k.cu
    mkdir -p kit/bin
    ln -s "$CUDA/include" kit
}

# Makes `kept`, an object with a small image and a 600 KiB one, and `want`, a copy of it.
large_object() {
    echo .version >small
    cp small big
    head -c 600K /dev/zero >>big
    gcc -c -x c - -o host.o <<<'int x;'
    fatlink-embed host.o -o kept \
        --image=file=small,$NV,arch=sm_80,kind=cuda --image=file=big,$NV,arch=sm_90,kind=cuda
    cp kept want
}

# each_rewrite CHECK: runs `CHECK COMMAND...` for each command that can replace `kept`. All but the first also read it.
each_rewrite() {
    "$1" fatlink-pack -o kept --image=file=big,$NV,arch=sm_90,kind=cuda
    "$1" fatlink-pack kept --image=file=first,arch=sm_80 --image=file=kept,arch=sm_90
    "$1" fatlink-embed kept --image=file=big,$NV,arch=sm_90,kind=cuda
    "$1" fatlink prune kept --keep sm_90 -o kept
}

# stub FILE <LINES: writes an executable shell script.
stub() {
    echo '#!/bin/sh' >"$1"
    cat >>"$1"
    chmod +x "$1"
}

# stall FILE [COMMAND]: writes a tool that runs the command, starts a child and waits.
# The tool records the two process ids in the files `tool` and `child`.
stall() {
    stub "$1" <<END
${2:-}
sleep 600 &
echo \$! >child
echo \$\$ >tool
wait
END
}

# wait_until COMMAND...: waits for the command to succeed. Fails if the last background job ends first.
wait_until() {
    until "$@"; do
        kill -0 $!
        sleep 0.02
    done
}

# background COMMAND...: starts the command in its own process group, with its messages in `said`.
background() {
    set -m
    "$@" >said 2>&1 &
    set +m
}

# start COMMAND...: starts the command in the background, and returns once it has reached a stalling tool.
start() {
    rm -f child tool
    background "$@"
    wait_until test -s tool
}

# ends_with STATUS: the last background job ends with this status.
ends_with() {
    local status=0
    wait $! 2>/dev/null || status=$?
    ((status == $1)) || wrong "expected status $1, got $status"
}

# is_running FILE: the process whose id is in the file exists, and is not a zombie.
is_running() { [[ -e $1 ]] && grep -qs '^State:.[^Z]' "/proc/$(<"$1")/status"; }

# No stalling tool, scratch folder or temporary output remains.
nothing_is_left() {
    if is_running child || is_running tool; then
        wrong 'a process is left'
    fi
    find tmp -mindepth 1 | prints ''
    find . -name '.fatlink-*' | prints ''
}

# small_disk SIZE: mounts a tmpfs on $DISK. To do so, it runs the case again in a private mount namespace.
small_disk() {
    if [[ ! -v FATLINK_TEST_DISK ]]; then
        mkdir disk
        FATLINK_TEST_DISK=$PWD/disk FATLINK_BIN=$FATLINK_BIN unshare -rm "$CASES/faults/${0##*/}"
        exit
    fi
    DISK=$FATLINK_TEST_DISK
    mount -t tmpfs -o "size=$1" none "$DISK"
}
