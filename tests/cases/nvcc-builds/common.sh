# shellcheck shell=bash disable=SC2034
# Build systems that are switched from nvcc to fatlink. Writes m.cu and n.cu, as for the cases of nvcc's objects.
# shellcheck source=tests/cases/nvcc/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../nvcc/common.sh"
# shellcheck source=tests/cases/docs.sh
source "$CASES/docs.sh"

PAGE=docs/nvcc.md
CUDA=$CUDA13
export PATH=$PATH:$CUDA/bin LD_LIBRARY_PATH=$CUDA/lib64

# without_handover COMMAND...: the command succeeds, and fatlink leaves no link to nvcc and warns of nothing.
without_handover() {
    "$@" >log 2>&1 || wrong "$(cat log)"
    (echo 'the log:' && cat log) | lacks 'fatlink nvcc:' 'fatlink-ld:'
}

# is_ours FILE KERNELS: fatlink did the file's device link, and it has exactly these kernels.
is_ours() {
    nm "$1" | contains fatlink.cuda.register
    kernels "$1" | prints "$2"
    fatlink check "$1" >/dev/null
}

BOTH='sm_80:_Z4usedPi sm_80:_Z5firstPi'
# With any plain host code on the line, such as libcudart_static.a, no kernel is dropped.
ALL="$BOTH sm_80:_Z7unnamedPi"
