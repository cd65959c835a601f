// An image of 12 MB, which is past the size from which images are compressed.
#include "check.h"

constexpr int count = 3 << 20;
__device__ int table[count] = {7, 35};

__global__ void ends(int *out) { *out = table[0] + table[1] + table[count - 1]; }

int main() { return verdict(result_of(ends), 42); }
