// Passes over many arrays in one launch: copies, norms and scaling. `like` is empty, and only gives the type.
#include "common.cuh"
#include "packs.cuh"
#include "rows.cuh"
#include "tables.cuh"

// A row has a target and a source, and then for each axis, last first: its size and their strides in bytes.
template <typename T>
__global__ void copy_strided(In<T> like, In<Address> table, Layout layout, Index axes) {
  const Chunk chunk(table, layout);
  const Index* const steps = reinterpret_cast<const Index*>(chunk.entries + 2);
  for (Index i = chunk.begin + threadIdx.x; i < chunk.end; i += blockDim.x) {
    char *target = chunk.array<char>(0), *source = chunk.array<char>(1);
    for (Index axis = 0, rest = i; axis < axes; axis++) {
      const Index size = steps[3 * axis], position = rest % size;
      target += position * steps[3 * axis + 1];
      source += position * steps[3 * axis + 2];
      rest /= size;
    }
    *reinterpret_cast<T*>(target) = *reinterpret_cast<const T*>(source);
  }
}

// The first half of a norm: the running total of each chunk.
template <typename T>
__global__ void chunk_norms(In<T> like, In<Address> table, Layout layout, Out<double> totals) {
  const Chunk chunk(table, layout);
  const RunningNorm<Acc<T>> norm;
  double total = 0;
  chunk.each_pack([&](Index i) {
    const auto x = chunk.load<T>(0, i);
    Width<WIDE>::each([&](int k) { total = norm(total, norm.term(x.at[k])); });
  });
  total = reduce_team(total, norm);
  if (threadIdx.x == 0) totals[blockIdx.x] = total;
}

// The second half. Block b makes a norm of the totals from bounds[b] up to bounds[b + 1], in a fixed order.
template <typename T>
__global__ void finish_norms(In<T> like, In<double> totals, In<Index> bounds, Out<double> norms) {
  const RunningNorm<Acc<T>> norm;
  double total = 0;
  for (Index i = bounds[blockIdx.x] + threadIdx.x; i < bounds[blockIdx.x + 1]; i += blockDim.x)
    total = norm(total, totals[i]);
  total = reduce_team(total, norm);
  if (threadIdx.x == 0) norms[blockIdx.x] = norm.value(total);
}

// A row has a gradient, and where to put the product in full precision, if not back in place.
template <typename T>
__global__ void rescale(In<T> like, In<Address> table, Layout layout, In<double> factor, Out<int> overflowed) {
  const Chunk chunk(table, layout);
  const bool widened = chunk.array<Acc<T>>(1) != nullptr;
  const double by = *factor;  // which can be too small for a float
  bool finite = true;
  chunk.each_pack([&](Index i) {
    auto g = chunk.load<T>(0, i);
    Width<WIDE>::each([&](int k) {
      g.at[k] = Acc<T>(g.at[k] * by);
      finite &= isfinite(g.at[k]);
    });
    if (widened) chunk.store<Acc<T>>(1, i, g);
    else if (by != 1) chunk.store<T>(0, i, g);
  });
  if (!finite) atomicOr(overflowed, 1);
}
