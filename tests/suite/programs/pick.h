// The function that units define and call across files. For an array of zeros it returns its unit's PICK.
#if DEFINES
#if WEAK
__attribute__((weak))
#endif
__attribute__((noinline)) BOTH_SIDES int pick(volatile int *p) {
  int sum = p[0];
#if LARGE
  int saved[40];
#pragma unroll
  for (int i = 0; i < 40; i++) saved[i] = p[i];
#pragma unroll
  for (int i = 0; i < 40; i++) sum = sum * saved[39 - i] + saved[i];
#endif
  return sum ^ PICK;
}
#else
BOTH_SIDES int pick(volatile int *p);
#endif
