// Device code that the programs reach across files.
__device__ int counter = 5;
__constant__ int weights[3];

__device__ int triple(int value) { return 3 * value; }

__global__ void library_kernel(int *out) { *out = 1000; }

void (*kernel_of_library())(int *) { return library_kernel; }
