// A variable that the host and the device share. Only nvcc compiles this.
#include "check.h"

__managed__ int shared_value;

__global__ void twice(int *out) { *out = shared_value *= 2; }

int main() {
  check(cudaFree(nullptr));
  shared_value = 21;
  int result = result_of(twice);
  return verdict(result + shared_value, 84);
}
