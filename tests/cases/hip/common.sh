# shellcheck shell=bash
# HIP without ROCm: LLVM's bundler reads the output, and the recorder shows the calls.
# shellcheck source=tests/cases/prelude.sh
source "$(dirname "$0")/../prelude.sh"

cat >main.hip <<'END'
__device__ int helper();
#if __clang_major__ == 19
#undef __managed__
#define __managed__ __device__
#endif
__managed__ long shared_total;
template <class T, int type> struct __attribute__((device_builtin_surface_type)) Surface { int handle; };
template <class T, int type, int mode> struct __attribute__((device_builtin_texture_type)) Texture { int handle; };
Surface<void, 2> surface;
Texture<float, 3, 1> texture;
__global__ void first(int *p) { *p = helper() + shared_total; }
int main() { first<<<1, 1>>>(0); }
END
cat >other.hip <<'END'
__device__ int counter = 3;
__constant__ double weights[4];
__device__ int helper() { return counter + weights[1]; }
END
