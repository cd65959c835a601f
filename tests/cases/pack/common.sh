# shellcheck shell=bash
# The packager, beside LLVM's.
# shellcheck source=tests/cases/prelude.sh
source "$(dirname "${BASH_SOURCE[0]}")/../prelude.sh"

# Makes p.bin, a package of a.o for sm_80 and b.o for sm_90.
two_images() {
    echo one >a.o
    echo two >b.o
    fatlink-pack -o p.bin --image=file=a.o,$NV,arch=sm_80,kind=cuda --image=file=b.o,$NV,arch=sm_90,kind=cuda
}

# refuses MESSAGE ARGUMENT...: fatlink-pack fails with the message, and makes or changes no file.
refuses() {
    local before
    before=$(list_files)
    fails_with "$1" -- fatlink-pack "${@:2}"
    list_files | prints "$before"
}
list_files() { find . -print -type f -exec cksum {} + | sort; }
