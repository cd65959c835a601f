# shellcheck shell=bash
# The linker wrapper's own options and its failures.
# shellcheck source=tests/cases/prelude.sh
source "$(dirname "${BASH_SOURCE[0]}")/../prelude.sh"

# Makes a/k.o and b/k.o, each with a kernel for sm_80 and sm_90.
cuda_program() {
    mkdir a b
    echo 'void f(); __global__ void k() {} int main() { k<<<1, 1>>>(); f(); }' >a/k.cu
    echo '__global__ void j() {} void f() { j<<<1, 1>>>(); }' >b/k.cu
    cucc --offload-arch=sm_80,sm_90 a/k.cu -o a/k.o
    cucc --offload-arch=sm_80,sm_90 b/k.cu -o b/k.o
}

# stub FILE <LINES: writes an executable shell script.
stub() {
    echo '#!/bin/sh' >"$1"
    cat >>"$1"
    chmod +x "$1"
}

# stub_nvlink <LINES: makes kit/, a toolkit whose nvlink runs these lines.
# They get the GPU in $4, and the real tool in $NVLINK.
stub_nvlink() {
    mkdir -p kit/bin
    ln -s "$CUDA/include" kit
    export NVLINK=$CUDA/bin/nvlink
    stub kit/bin/nvlink
}

# Makes kit/, whose nvlink waits for a second one to start. After $PATIENCE tenths of a second it exits with 9.
nvlink_that_needs_company() {
    stub_nvlink <<'END'
touch started.$4
for i in $(seq $PATIENCE); do
    [ $(ls started.* | wc -l) = 2 ] && exec "$NVLINK" "$@"
    sleep 0.1
done
exit 9
END
}
