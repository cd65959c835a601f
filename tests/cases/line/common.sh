# shellcheck shell=bash
# The link line is read as the linker reads it, and reaches the linker untouched.
# shellcheck source=tests/cases/prelude.sh
source "$(dirname "${BASH_SOURCE[0]}")/../prelude.sh"

# Makes main.o, top.o and lib.o, and d/libk.a, which holds lib.o.
openmp_program() {
    kern lib 7
    kern top 1
    mainc top lib
    occ lib.c top.c main.c
    mkdir d
    ar rcs d/libk.a lib.o
}

# finds_lib ARGUMENT...: with these arguments the program gets lib's device code, and needs no second link for it.
finds_lib() {
    go main.o top.o -Wl,--print-selection "$@" 2>said | prints 'top=1 lib=7' || wrong "$(<said)"
    lacks 'linking again' <said
}
