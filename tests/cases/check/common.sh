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
