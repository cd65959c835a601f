# shellcheck shell=bash
# fatlink doctor.
# shellcheck source=tests/cases/prelude.sh
source "$(dirname "${BASH_SOURCE[0]}")/../prelude.sh"

# finds_error TEXT... -- ARGUMENT...: the doctor exits with 1, and says each text.
finds_error() {
    local texts=()
    while [[ $1 != -- ]]; do
        texts+=("$1")
        shift
    done
    exits 1 fatlink doctor "${@:2}" | contains 'error: ' "${texts[@]}"
}

# stand_in FILE PROGRAM: a script that runs the program.
stand_in() {
    mkdir -p "$(dirname "$1")"
    printf '#!/bin/sh\nexec %s "$@"\n' "$2" >"$1"
    chmod +x "$1"
}

echo '__global__ void k() {} int main() { k<<<1, 1>>>(); }' >k.cu
