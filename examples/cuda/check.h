// Each program prints PASS or FAIL and exits with 0 or 1. Without a GPU it exits with 77.
#pragma once

#include <cstdio>
#include <cstdlib>

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  bool no_gpu = status == cudaErrorNoDevice || status == cudaErrorInsufficientDriver;
  std::printf("%s: %s\n", no_gpu ? "NO GPU" : "FAIL", cudaGetErrorString(status));
  std::exit(no_gpu ? 77 : 1);
}

// Runs a kernel that writes one number.
inline int result_of(void (*kernel)(int *)) {
  int *on_device, result;
  check(cudaMalloc(&on_device, sizeof result));
  check(cudaMemset(on_device, 0, sizeof result));
  kernel<<<1, 1>>>(on_device);
  check(cudaGetLastError());
  check(cudaMemcpy(&result, on_device, sizeof result, cudaMemcpyDeviceToHost));
  check(cudaFree(on_device));
  return result;
}

inline int verdict(int found, int expected) {
  std::printf("%s: got %d, expected %d\n", found == expected ? "PASS" : "FAIL", found, expected);
  return found != expected;
}
