# shellcheck shell=bash
# Objects that register themselves: nvcc's, and those of clang's old driver.
# Writes a program, m.cu, and its library, n.cu.
# shellcheck source=tests/cases/prelude.sh
source "$(dirname "$0")/../prelude.sh"

cat >m.cu <<'END'
extern __device__ int counter;
__device__ int helper();
void library();
__global__ void first(int *p) { *p = helper() + counter; }
int main() { first<<<1, 1>>>(0); library(); }
END
cat >n.cu <<'END'
__device__ int counter = 3;
__managed__ int total;
__device__ int helper() { return counter + total; }
__global__ void used(int *p) { *p = helper(); }
__global__ void unnamed(int *p) { *p = 12345; }
void library() { used<<<1, 1>>>(0); }
END

# The kernels that `app` launches, one a line.
launches() { ./app | awk '$2 == "launch" { print $3 }'; }
launches_both() { launches | prints _Z5firstPi _Z4usedPi; }

# fat_binary_is_no_larger OURS THEIRS
fat_binary_is_no_larger() {
    section $1 .nv_fatbin >$1.fatbin
    section $2 .nv_fatbin >$2.fatbin
    at_most "$(size_of $1.fatbin)" "$(size_of $2.fatbin)"
}
