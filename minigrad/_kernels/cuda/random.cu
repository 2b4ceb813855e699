// Uniform and normal draws. A CUDA graph freezes arguments, so there the seed is `stored` in memory.
#include "common.cuh"
#include "random.cuh"

// As many of the top bits as Real holds, as a number from 0 up to, and without, 1.
template <typename Real>
__device__ Real fraction(Bits bits) {
  constexpr int digits = sizeof(Real) == 4 ? 24 : 53;
  return Real(bits >> (64 - digits)) * Real(1.0 / (1ull << digits));
}

template <typename Real>
__global__ void draw_uniform(Out<Real> y, Index size, Optional<Index> stored, Bits seed) {
  if (stored) seed = *stored;
  for (Index i = first_item(); i < size; i += item_step()) y[i] = fraction<Real>(split_mix(seed, i + 1));
}

// Box and Muller's method. The radius takes 53 bits in either dtype, so that the tails reach 8.5.
template <typename Real>
__global__ void draw_normal(Out<Real> y, Index size, Optional<Index> stored, Bits seed) {
  if (stored) seed = *stored;
  for (Index i = first_item(); i < size; i += item_step()) {
    const Real tail = Real((split_mix(seed, 2 * i + 1) >> 11) + 1) * Real(0x1p-53);
    y[i] = sqrt(-2 * log(tail)) * cospi(2 * fraction<Real>(split_mix(seed, 2 * i + 2)));
  }
}
