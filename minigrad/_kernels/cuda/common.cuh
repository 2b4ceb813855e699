// Included by every kernel. NVRTC has no C library, so there is no INFINITY and no int64_t.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

// Arrays can have more than 2^31 elements, so every size and offset is one of these.
using Index = long long;

// The arrays a kernel takes, all C-contiguous. launch.py reads these names from the signature.
template <typename T> using In = const T* __restrict__;
template <typename T> using Out = T* __restrict__;
template <typename T> using Optional = const T* __restrict__;  // null where Python passed None

// The type to compute in. 16-bit floats are for storage only.
template <typename T> struct Accumulator { using type = float; };
template <> struct Accumulator<double> { using type = double; };
template <typename T> using Acc = typename Accumulator<T>::type;

__device__ inline float negative_infinity() { return __int_as_float(0xff800000); }

// Whether `value` replaces `best` as the maximum. Of equals the first stays, and the first NaN stays for good.
template <typename A>
__device__ bool beats(A value, A best) {
  return value > best || (isnan(value) && !isnan(best));
}

// The grid may be smaller than the work, so kernels loop: for (i = first_item(); i < n; i += item_step()).
__device__ inline Index first_item() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline Index item_step() { return Index(gridDim.x) * blockDim.x; }
