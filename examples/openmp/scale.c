#include "vector.h"

double scale = 1;

double scaled(double value) { return scale * value; }
