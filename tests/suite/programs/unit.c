// One OpenMP file of a random program. pool.rs defines its macros.
// It really runs, and reports its results in the lines that scripts/programs-observe prints for a GPU.
#include <stdio.h>

#pragma omp declare target
#define BOTH_SIDES
#include "pick.h"
int NUMBERED(variable) = 1;
__attribute__((noinline)) static int helper(void) { return STATIC; }
#pragma omp end declare target

#define TEXT(name) #name
#define EXPANDED(name) TEXT(name)

static void report(const char *name, int result) {
  printf("cpu uses #0\ncpu launch %s\ncode #0 cpu %s %#x\n", name, name, result);
}

static int file_local(void) {
  int result;
#pragma omp target map(from : result)
  result = ANONYMOUS;
  return result;
}

void NUMBERED(run)(void) {
  int own, helped, picked = 0;
#pragma omp target map(from : own, helped) map(tofrom : picked)
  {
    own = PUBLIC;
    helped = helper();
    NUMBERED(variable)++;
#if CALLS
    int zeros[40] = {0};
    picked = pick(zeros);
#endif
  }
  puts("image #0 cpu");
  report(EXPANDED(NUMBERED(kernel)), own);
  report(EXPANDED(NUMBERED(helper)), helped);
  report(EXPANDED(NUMBERED(file_local)), file_local());
  if (CALLS) printf("code #0 cpu pick %#x\n", picked);

  // The device has changed a copy of its own, and the runtime knows where that is.
  int before = NUMBERED(variable);
#pragma omp target update from(NUMBERED(variable))
  const char *name = EXPANDED(NUMBERED(variable));
  if (before == 1 && NUMBERED(variable) == 2) printf("cpu variable %s #0\nsymbol #0 cpu %s\n", name, name);
}
