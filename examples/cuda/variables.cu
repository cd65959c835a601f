// Variables in another file, written and read by both the host and a kernel.
#include "check.h"

extern __device__ int counter;
extern __constant__ int weights[3];

__global__ void weigh(int *out) { *out = counter += weights[0] + weights[2]; }

int main() {
  const int values[3] = {10, 200, 3000};
  check(cudaMemcpyToSymbol(weights, values, sizeof values));
  int result = result_of(weigh), after;
  check(cudaMemcpyFromSymbol(&after, counter, sizeof after));
  return verdict(result + after, 2 * 3015);
}
