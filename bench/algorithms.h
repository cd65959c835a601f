// The start of each file of the HIP workload: one template for each of rocPRIM's algorithms. The program is never run.

// Debian's HIP headers are older than clang 22, and expect these from the compiler and the device libraries.
#define __AMDGCN_WAVEFRONT_SIZE 64
#define __llvm_amdgcn_rcp_f16(x) __builtin_amdgcn_rcph(x)
#define __llvm_amdgcn_rcp_2f16(x) (_Float16_2{__builtin_amdgcn_rcph((x).data.x), __builtin_amdgcn_rcph((x).data.y)})
#include <iostream>

#include <hip/hip_runtime.h>

#ifdef __HIP_DEVICE_COMPILE__
extern "C" __device__ inline __attribute__((always_inline)) void __atomic_work_item_fence(__cl_mem_fence_flags, __memory_order,
                                                                                          __memory_scope scope) {
  if (scope == __memory_scope_work_group) __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
  else __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent");
}
#endif

#include <rocprim/rocprim.hpp>

// These are defined in a file of their own.
__device__ unsigned scramble(unsigned x);
__device__ float smooth(float x);
__device__ float clamp_to(float x, float limit);

struct Work {
  void *scratch, *in, *out, *values_in, *values_out;
  size_t bytes;
  unsigned size, *count, *offsets;
};

template <class T> struct IsSampled {
  __device__ bool operator()(T x) const { return scramble(unsigned(x)) % 8 == 0; }
};
template <class T> struct Smoothed {
  __device__ T operator()(T x) const { return T(smooth(float(x))); }
};

#define ALGORITHM(name, call)                                       \
  template <class K, class V> void name(Work &w) {                  \
    K *in = (K *)w.in, *out = (K *)w.out;                           \
    V *values = (V *)w.values_in, *results = (V *)w.values_out;     \
    rocprim::call;                                                  \
  }

ALGORITHM(radix_sort, radix_sort_pairs(w.scratch, w.bytes, in, out, values, results, w.size))
ALGORITHM(merge_sort, merge_sort(w.scratch, w.bytes, in, out, values, results, w.size))
ALGORITHM(merge, merge(w.scratch, w.bytes, in, in + w.size, out, values, values + w.size, results, w.size, w.size))
ALGORITHM(scan, inclusive_scan(w.scratch, w.bytes, in, results, w.size, rocprim::plus<V>()))
ALGORITHM(scan_by_key, inclusive_scan_by_key(w.scratch, w.bytes, in, values, results, w.size, rocprim::plus<V>()))
ALGORITHM(reduce, reduce(w.scratch, w.bytes, in, results, V(), w.size, rocprim::maximum<V>()))
ALGORITHM(reduce_by_key, reduce_by_key(w.scratch, w.bytes, in, values, w.size, out, results, w.count))
ALGORITHM(reduce_segments, segmented_reduce(w.scratch, w.bytes, in, results, w.size, w.offsets, w.offsets + 1, rocprim::plus<V>(), V()))
ALGORITHM(sample, select(w.scratch, w.bytes, in, results, w.count, w.size, IsSampled<K>()))
ALGORITHM(unique, unique(w.scratch, w.bytes, in, results, w.count, w.size))
ALGORITHM(histogram, histogram_even(w.scratch, w.bytes, in, w.size, w.count, 101, V(0), V(100)))
ALGORITHM(transform, transform(in, results, w.size, Smoothed<K>()))
