// A kernel that launches another, through the device runtime. Only nvcc compiles this.
#include "check.h"

__global__ void child(int *out) { *out = 42; }
__global__ void parent(int *out) { child<<<1, 1>>>(out); }

int main() { return verdict(result_of(parent), 42); }
