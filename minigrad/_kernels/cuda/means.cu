// A loss's mean over the sum of its counts, or over 1 where that is 0. Each kernel is one team of threads.
#include "common.cuh"
#include "rows.cuh"

template <typename Real>
__device__ double total_of(const Real* x, Index size) {
  double total = 0;
  for (Index i = threadIdx.x; i < size; i += blockDim.x) total += x[i];
  return reduce_team(total, Sum());
}

template <typename Real>
__device__ Real over_total(Real x, const Real* counts, Index size) {
  const Real total = Real(total_of(counts, size));
  return total == 0 ? x : x / total;
}

template <typename Real>
__global__ void weighted_mean(In<Real> losses, In<Real> counts, Out<Real> mean, Index size) {
  const Real result = over_total(Real(total_of(losses, size)), counts, size);
  if (threadIdx.x == 0) *mean = result;
}

template <typename Real>
__global__ void weighted_mean_backward(In<Real> g, In<Real> counts, Out<Real> dlosses, Index size) {
  const Real share = over_total(*g, counts, size);
  for (Index i = threadIdx.x; i < size; i += blockDim.x) dlosses[i] = share;
}
