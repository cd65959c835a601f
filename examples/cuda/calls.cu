// A kernel that calls a function in another file, and a launch of that file's kernel.
#include "check.h"

__device__ int triple(int value);
void (*kernel_of_library())(int *);

__global__ void caller(int *out) { *out = triple(14); }

int main() { return verdict(result_of(caller) + result_of(kernel_of_library()), 1042); }
