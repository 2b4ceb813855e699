// Sums down the rows of (batch, rows, columns). The rows are cut into bands, so that even a sum with few
// results fills the GPU. Threads and bands are combined in a fixed order, with no atomics.
#include "common.cuh"
#include "packs.cuh"

constexpr int THREADS = 256;

// A block is (packs of columns, rows, bands), each a power of two. With `fold`, a row is one pack, and its
// elements are added up too: that is how a dense run is read a pack at a time.
struct Bands {
  Index batch, rows, columns, band, bands, fold;
};

// `totals` is (batch, bands, columns), or with `fold` (batch, bands).
template <typename T, typename U>
__global__ void sum_rows(In<T> x, Out<U> totals, Bands shape, int width) {
  using A = decltype(Acc<T>() + Acc<U>());
  __shared__ A partial[WIDE][THREADS];
  const int own = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  const Index across = (shape.columns / width + blockDim.x - 1) / blockDim.x;
  const Index band = blockIdx.x / across * blockDim.z + threadIdx.z;
  const Index column = (blockIdx.x % across * blockDim.x + threadIdx.x) * width;
  const bool inside = band < shape.batch * shape.bands && column < shape.columns;
  with_width(width, [&](auto packs) {
    auto sums = packs.repeat(A(0));
    const Index top = band % shape.bands * shape.band;
    const Index count = inside ? min(shape.band, shape.rows - top) : 0;
    const Index first = (band / shape.bands * shape.rows + top) * shape.columns + column;
#pragma unroll 4
    for (Index row = threadIdx.y; row < count; row += blockDim.y) {
      const auto values = packs.load(x + first + row * shape.columns);
      packs.each([&](int k) { sums.at[k] += values.at[k]; });
    }
    for (int half = blockDim.y / 2; half != 0; half /= 2) {
      // Each thread hands its sums on once, so no slot is written twice.
      if (threadIdx.y / half == 1) packs.each([&](int k) { partial[k][own] = sums.at[k]; });
      __syncthreads();
      if (threadIdx.y / half == 0) packs.each([&](int k) { sums.at[k] += partial[k][own + half * blockDim.x]; });
    }
    if (inside && threadIdx.y == 0) {
      A whole = 0;
      packs.each([&](int k) {
        whole += sums.at[k];
        if (!shape.fold) totals[band * shape.columns + column + k] = U(Acc<U>(sums.at[k]));
      });
      if (shape.fold) totals[band] = U(Acc<U>(whole));
    }
  });
}
