# shellcheck shell=bash
# CUDA without a GPU: cuobjdump reads the output, it links against NVIDIA's runtime, and the recorder shows the calls.
# shellcheck source=tests/cases/prelude.sh
source "$(dirname "$0")/../prelude.sh"

# two_files: writes main.cu and other.cu, with each kind of kernel and variable.
two_files() {
    cat >main.cu <<'END'
extern __device__ int counter;
__device__ int helper();
void other();
template <class T> __global__ void generic(T *p) { *p = 1; }
__global__ void first(int *p) { *p = helper() + counter; }
int main() { first<<<1, 1>>>(0); generic<int><<<1, 1>>>(0); other(); }
END
    cat >other.cu <<'END'
__device__ int counter = 3;
__constant__ double weights[4];
__device__ int helper() { return weights[1]; }
template <class T> __global__ void generic(T *p) { *p = 1; }
static __global__ void hidden() {}
void other() { hidden<<<1, 1>>>(); generic<int><<<1, 1>>>(0); }
END
}

# one_kernel: writes k.cu.
one_kernel() {
    cat >k.cu <<'END'
__global__ void k(int *p) { *p = 1; }
int main() { k<<<1, 1>>>(0); }
END
}

# separate_halves: compiles k.cu for sm_80 into host.o and k.ptx.
separate_halves() {
    one_kernel
    cucc --offload-arch=sm_80 --offload-device-only -S k.cu -o k.ptx
    cucc --offload-arch=sm_80 --offload-host-only k.cu -o host.o
}

# embed FILES OUTPUT: a copy of host.o with these files as its image for sm_80.
embed() { fatlink-embed host.o --image=$1,$NV,arch=sm_80,kind=cuda -o $2; }

# second_kernel: compiles j.o for sm_80.
second_kernel() {
    echo '__global__ void j() {}' >j.cu
    cucc --offload-arch=sm_80 j.cu
}
