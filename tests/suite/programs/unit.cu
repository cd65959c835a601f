// One CUDA or HIP file of a random program. pool.rs defines its macros.
// Each constant is the operand of an XOR: to load one, ptxas may use an instruction that shows it as two floats.
#define BOTH_SIDES __host__ __device__
extern "C" {
#include "pick.h"
}

#if KERNELS
__device__ int NUMBERED(variable) = 1;

__global__ void NUMBERED(kernel)(volatile int *p) {
  p[0] = p[0] ^ PUBLIC;
  p[1] = NUMBERED(variable)++;
#if CALLS
  p[2] = pick(p);
#endif
}

static __global__ void file_local(volatile int *p) { *p = *p ^ STATIC; }

namespace {
__global__ void anonymous(volatile int *p) { *p = *p ^ ANONYMOUS; }
}

template <class T> __global__ void generic(volatile T *p) { *p = *p ^ TEMPLATE; }

extern "C" void NUMBERED(run)() {
  NUMBERED(kernel)<<<1, 1>>>(0);
  file_local<<<1, 1>>>(0);
  anonymous<<<1, 1>>>(0);
#if CALLS || DEFINES
  generic<int><<<1, 1>>>(0);
#endif
#if CALLS_ON_HOST
  int zeros[40] = {};
  pick(zeros);
#endif
}
#else
extern "C" void NUMBERED(run)() {}
#endif
