# shellcheck shell=bash disable=SC2034
# --wrapper-reproduce. Each case links in the folder `build`, removes it, and replays the link somewhere else.
# shellcheck source=tests/cases/prelude.sh
source "$(dirname "${BASH_SOURCE[0]}")/../prelude.sh"

TOP=$PWD
PACK=-Wl,--wrapper-reproduce=$TOP/link.tar
mkdir build
cd build

# unpack: unpacks link.tar into an odd folder, and hides the original files. COPY is then the copy of `build`.
unpack() {
    cd "$TOP"
    rm -rf original "far away"
    mv build original
    mkdir "far away"
    tar -xf link.tar -C "far away"
    COPY="$TOP/far away/link/root$TOP/build"
}

replay() { "$TOP/far away/link/replay" "$@"; }

# restore: undoes `unpack`.
restore() {
    mv "$TOP/original" "$TOP/build"
    cd "$TOP/build"
}

# gpu_objects COMPILER ARGUMENT...: main.o with a kernel that calls a function in helper.o.
gpu_objects() {
    echo '__device__ int helper(); __global__ void k(int *p) { *p = helper(); } int main() { k<<<1, 1>>>(0); }' >main.cu
    echo '__device__ int helper() { return 7; }' >helper.cu
    "$@" main.cu helper.cu
}
