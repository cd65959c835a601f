# shellcheck shell=bash
# The same inputs give the same bytes, whatever else differs.
# shellcheck source=tests/cases/prelude.sh
source "$(dirname "$0")/../prelude.sh"

echo '__device__ int f(); __global__ void k(int *p) { *p = f(); } int main() { k<<<1, 1>>>(0); }' >k.cu
echo '__device__ int v = 3; __device__ int f() { return v; }' >f.cu

# same_anywhere COMMAND...: the link gives the same bytes in another folder, with another TMPDIR and more jobs,
# and with the cache on.
same_anywhere() {
    local far='far away' odd_tmp='t,m p=é'
    rm -rf store "$far"
    mkdir -p store "$far/$odd_tmp"
    cp -p ./*.[oa] "$far"

    "$@" -Wl,--wrapper-jobs=1 -o app
    (
        unset TMPDIR
        FATLINK_CACHE=store "$@" -o cold
    )
    identical app cold
    find store -type f | sort >cold-entries

    (
        cd "$far"
        TMPDIR=$PWD/$odd_tmp "$@" -Wl,--wrapper-jobs=3 -o app
        identical app ../app
        FATLINK_CACHE=../store "$@" -o warm
        identical warm ../app
    )
    find store -type f | sort >warm-entries
}

# same COMMAND...: likewise, and the last link used the entries of the one before.
same() {
    same_anywhere "$@"
    identical cold-entries warm-entries
}
