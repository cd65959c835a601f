// A launch from a static initializer, before main.
#include "check.h"

__device__ int triple(int value);

__global__ void early(int *out) { *out = triple(14); }

static int result = result_of(early);

int main() { return verdict(result, 42); }
