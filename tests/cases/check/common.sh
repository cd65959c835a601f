# shellcheck shell=bash
# shellcheck source=tests/cases/inspect/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../inspect/common.sh"

# verdicts STATUS FILE GPUS OPTION...: prints GPU=VERDICT for each GPU. `fatlink check` must exit with this status.
verdicts() {
    exits "$1" fatlink check "$2" --gpu "$3" --json "${@:4}" | jq -r '.gpus[] | "\(.gpu)=\(.verdict)"'
}

# plain_kernels: k.cu and j.cu, with one empty kernel each, and an empty.cpp whose main launches neither.
plain_kernels() {
    local name
    for name in k j; do
        echo "__global__ void $name() {} void call_$name() { $name<<<1, 1>>>(); }" >$name.cu
    done
    echo 'int main() {}' >empty.cpp
}

# found STATUS KEY FILE: the names in that list of the JSON report, each after its image's target if it has one.
found() {
    exits "$1" fatlink check "$3" --json | jq -r ".$2[] | [.target // empty, .names[]] | join(\" \")"
}

# unchecked FILE: why the check, which must pass, is not complete.
unchecked() { fatlink check "$1" --json | jq -r '.unchecked[].reason'; }

# host_only_kernel: h.cu, which launches present() and an instance of a template that the device compile never sees.
host_only_kernel() {
    cat >h.cu <<'END'
__global__ void present() {}
template <int n> __global__ void late() {}
int main() {
  present<<<1, 1>>>();
  late<1><<<1, 1>>>();
#if !defined(__CUDA_ARCH__) && !defined(__HIP_DEVICE_COMPILE__)
  late<2><<<1, 1>>>();
#endif
}
END
}

# library OUTPUT OBJECT...: a shared library. `pic` compiles its objects, with the arguments of `nv`.
library() { g++ -shared "${@:2}" -o "$1"; }
pic() { nv "$@" -Xcompiler -fPIC; }

# missing STATUS FILE GPU: the kernels and variables that the report names for that GPU.
missing() {
    exits "$1" fatlink check "$2" --gpu "$3" --json | jq -r '.gpus[] | .missing_kernels[], .missing_variables[]'
}

# worse STATUS OLD NEW OPTION...: each regression, as its GPU, its kind and its names.
worse() {
    exits "$1" fatlink check --baseline "$2" "$3" --json "${@:4}" | jq -r '.worse[] | [.gpu // "all", .what, .names[]] | join(" ")'
}
