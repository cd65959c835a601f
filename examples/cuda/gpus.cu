// Of the images for several GPUs, the runtime must pick one of this GPU's generation.
#include "check.h"

__global__ void generation(int *out) {
#ifdef __CUDA_ARCH__
  *out = __CUDA_ARCH__ / 100;
#endif
}

int main() {
  cudaDeviceProp gpu;
  check(cudaGetDeviceProperties(&gpu, 0));
  return verdict(result_of(generation), gpu.major);
}
