// Launches a kernel from plain C. Exits with 0 if it gave the answer, and 77 if there is no GPU.
#include <cuda_runtime_api.h>
#include <stdio.h>

#include "kernels.h"

int main(void) {
  int *on_device, result = 0;
  void *arguments[] = {&on_device};
  dim3 one = {1, 1, 1};
  cudaError_t status = cudaMalloc((void **)&on_device, sizeof result);
  if (status == cudaErrorNoDevice || status == cudaErrorInsufficientDriver) return puts("NO GPU"), 77;
  if (status == cudaSuccess) status = cudaLaunchKernel(answer, one, one, arguments, 0, NULL);
  if (status == cudaSuccess) status = cudaMemcpy(&result, on_device, sizeof result, cudaMemcpyDeviceToHost);
  printf("%s: got %d (%s)\n", result == 42 ? "PASS" : "FAIL", result, cudaGetErrorString(status));
  return result != 42;
}
