typedef struct {
  int length;
  double *values;
} Vector;

#pragma omp declare target
extern double scale;
double scaled(double value);
#pragma omp end declare target

// Sums scaled(value) over the vector, on the device. Sets *on_device to whether it really did.
double scaled_sum(Vector vector, int *on_device);
