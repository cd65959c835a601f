#include <stdio.h>

#include "vector.h"

int main(void) {
  double values[100];
  for (int i = 0; i < 100; i++) values[i] = i + 1;

  scale = 2;
#pragma omp target update to(scale)
  scale = 0;  // Only the device's copy counts from here on.

  int on_device;
  double sum = scaled_sum((Vector){100, values}, &on_device);
  printf("sum = %g, computed on the %s\n", sum, on_device ? "device" : "host");
  return !(sum == 10100 && on_device);
}
