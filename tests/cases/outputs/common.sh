# shellcheck shell=bash
# Standing in for the linker: every compiler, every linker, every kind of output.
# shellcheck source=tests/cases/prelude.sh
source "$(dirname "${BASH_SOURCE[0]}")/../prelude.sh"

# Makes main.o, top.o and lib.o, and libk.a, which holds lib.o. The program prints "top=1 lib=7".
openmp_program() {
    kern lib 7
    kern top 1
    mainc top lib
    occ -ffunction-sections -fdata-sections lib.c top.c main.c
    ar rcs libk.a lib.o
}

# Makes m.o, a.o and b.o. The last two each launch a kernel of their own and a template kernel that they share.
cuda_program() {
    local name
    for name in a b; do
        cat >$name.cu <<END
template <int> __global__ void both() {}
__global__ void k$name() {}
void $name() {
  k$name<<<1, 1>>>();
  both<0><<<1, 1>>>();
}
END
    done
    echo 'void a(), b(); int main() { a(); b(); }' >m.cpp
    g++ -c m.cpp
    cucc -ffunction-sections --offload-arch=sm_80 a.cu b.cu
}

# ./app, linked with the recorder, launches each kernel of cuda_program under its own name.
app_launches_all() {
    ./app | awk '$2 == "launch" { print $3 }' | prints _Z2kav _Z4bothILi0EEvv _Z2kbv _Z4bothILi0EEvv
}

# launches_all LINK...: the command links ./app, and that launches each kernel of cuda_program.
launches_all() {
    rm -f app
    "$@" -o app
    app_launches_all
}
