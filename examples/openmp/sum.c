#include "vector.h"

double scaled_sum(Vector vector, int *on_device) {
  double sum = 0;
  // A device works on a copy of this. If the host ran the region instead, the change would show.
  int untouched = 1;
#pragma omp target map(to : vector, vector.values[ : vector.length], untouched) map(tofrom : sum)
  {
    for (int i = 0; i < vector.length; i++) sum += scaled(vector.values[i]);
    untouched = 0;
  }
  *on_device = untouched;
  return sum;
}
