# shellcheck shell=bash disable=SC2034
# `fatlink nvcc`, and the `nvcc` shim. Writes m.cu and n.cu, as for the cases of nvcc's objects.
# shellcheck source=tests/cases/nvcc/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../nvcc/common.sh"

# The recording runtime comes before the real one.
RECORDED="-cudart shared -Xlinker -rpath,$CUDA12/lib64:$CUDA13/lib64 -Xcompiler -rdynamic -Xlinker $RECORDER"

fatnvcc() { CUDA_PATH=$CUDA fatlink nvcc -Wno-deprecated-gpu-targets "$@"; }

# ours ARGS...: fatlink does this link itself, and has nothing to say.
ours() { fatnvcc "$@" 2>&1 | prints; }

# describe PROGRAM: its calls to the runtime, and its kernels.
describe() {
    ./$1
    kernels $1
}

# same_as_nvcc ARGS...: both make a program from these arguments, with the same kernels and calls.
same_as_nvcc() {
    ours "$@" $RECORDED -o app
    nm app | contains fatlink.cuda.register
    nvcc "$@" $RECORDED -o theirs
    describe app >ours.txt
    describe theirs >theirs.txt
    identical ours.txt theirs.txt
}
