// Pooling over depth, height and width. A thread computes one element and its neighbour the next in memory,
// so accesses coalesce. The backward kernels gather, so they need no atomics and repeat exactly.
// Channels-last memory has its channels as `lanes`, and any other has one lane.
#include "common.cuh"
#include "windows.cuh"

template <typename T, typename Winner>
__global__ void max_pool(In<T> input, Out<T> output, Out<Winner> winners, Index size, Index lanes,
                         Axis d, Axis h, Axis w) {
  for (Index i = first_item(); i < size; i += item_step()) {
    const Place window = unravel(i, lanes, d.windows, h.windows, w.windows);
    const Range tzs = d.taps_in(window.z), tys = h.taps_in(window.y), txs = w.taps_in(window.x);
    Acc<T> best = negative_infinity();
    Index winner = -1;
    for (Index tz = tzs.begin; tz < tzs.end; tz++) {
      const Index z = d.cell_at(window.z, tz);
      if (!d.has(z)) continue;
      for (Index ty = tys.begin; ty < tys.end; ty++) {
        const Index y = h.cell_at(window.y, ty);
        if (!h.has(y)) continue;
        for (Index tx = txs.begin; tx < txs.end; tx++) {
          const Index x = w.cell_at(window.x, tx);
          if (!w.has(x)) continue;
          const Place cell = {window.plane, z, y, x, window.lane};
          const Acc<T> value = Acc<T>(input[ravel(cell, lanes, d.cells, h.cells, w.cells)]);
          if (winner == -1 || beats(value, best)) {
            best = value;
            winner = (tz * h.kernel + ty) * w.kernel + tx;
          }
        }
      }
    }
    output[i] = T(best);
    winners[i] = Winner(winner == -1 ? 0 : winner);  // tap 0 is then padding, which takes no gradient
  }
}

template <typename T, typename Winner>
__global__ void max_pool_backward(In<T> g, In<Winner> winners, Out<T> dx, Index size, Index lanes,
                                  Axis d, Axis h, Axis w) {
  for (Index i = first_item(); i < size; i += item_step()) {
    const Place cell = unravel(i, lanes, d.cells, h.cells, w.cells);
    const Range zs = d.windows_over(cell.z), ys = h.windows_over(cell.y), xs = w.windows_over(cell.x);
    Acc<T> total = 0;
    for (Index z = zs.begin; z < zs.end; z++)
      for (Index y = ys.begin; y < ys.end; y++)
#pragma unroll 1  // few trips, and unrolling doubles the time to compile
        for (Index x = xs.begin; x < xs.end; x++) {
          const Index tz = d.tap_on(z, cell.z), ty = h.tap_on(y, cell.y), tx = w.tap_on(x, cell.x);
          if (tz == -1 || ty == -1 || tx == -1) continue;
          const Place over = {cell.plane, z, y, x, cell.lane};
          const Index window = ravel(over, lanes, d.windows, h.windows, w.windows);
          if (winners[window] == (tz * h.kernel + ty) * w.kernel + tx) total += Acc<T>(g[window]);
        }
    dx[i] = T(total);
  }
}

// What a window's sum is divided by. A `fixed` divisor of 0 means that there is none.
__device__ inline Index divisor(Place window, Axis d, Axis h, Axis w, bool count_padding, Index fixed) {
  if (fixed != 0) return fixed;
  return d.counted(window.z, count_padding) * h.counted(window.y, count_padding) *
         w.counted(window.x, count_padding);
}

// Each addition's rounding error is carried into the next, which keeps a big window accurate.
template <typename T>
__device__ Acc<T> window_sum(const T* input, Place window, Index lanes, Axis d, Axis h, Axis w, Acc<T> scale) {
  const Range zs = d.cells_in(window.z), ys = h.cells_in(window.y), xs = w.cells_in(window.x);
  Acc<T> total = 0, lost = 0;
  for (Index z = zs.begin; z < zs.end; z++)
    for (Index y = ys.begin; y < ys.end; y++)
#pragma unroll 1  // few trips, and unrolling doubles the time to compile
      for (Index x = xs.begin; x < xs.end; x++) {
        const Place cell = {window.plane, z, y, x, window.lane};
        const Acc<T> value = Acc<T>(input[ravel(cell, lanes, d.cells, h.cells, w.cells)]);
        const Acc<T> term = value * scale + lost, next = total + term;
        lost = isfinite(next) ? term - (next - total) : 0;
        total = next;
      }
  return total;
}

template <typename T>
__global__ void avg_pool(In<T> input, Out<T> output, Index size, Index lanes, Axis d, Axis h, Axis w,
                         bool count_padding, Index fixed_divisor) {
  for (Index i = first_item(); i < size; i += item_step()) {
    const Place window = unravel(i, lanes, d.windows, h.windows, w.windows);
    const Index count = divisor(window, d, h, w, count_padding, fixed_divisor);
    Acc<T> average = window_sum<T>(input, window, lanes, d, h, w, 1) / count;
    // A sum can overflow where the average does not. Scaling by a power of two is exact.
    const Acc<T> shrink = 0x1p-64f;
    if (!isfinite(average)) average = window_sum<T>(input, window, lanes, d, h, w, shrink) / count / shrink;
    output[i] = T(average);
  }
}

template <typename T>
__global__ void avg_pool_backward(In<T> g, Out<T> dx, Index size, Index lanes, Axis d, Axis h, Axis w,
                                  bool count_padding, Index fixed_divisor) {
  for (Index i = first_item(); i < size; i += item_step()) {
    const Place cell = unravel(i, lanes, d.cells, h.cells, w.cells);
    const Range zs = d.windows_over(cell.z), ys = h.windows_over(cell.y), xs = w.windows_over(cell.x);
    Acc<T> total = 0;
    for (Index z = zs.begin; z < zs.end; z++)
      for (Index y = ys.begin; y < ys.end; y++)
#pragma unroll 1  // few trips, and unrolling doubles the time to compile
        for (Index x = xs.begin; x < xs.end; x++) {
          const Place window = {cell.plane, z, y, x, cell.lane};
          const Acc<T> grad = Acc<T>(g[ravel(window, lanes, d.windows, h.windows, w.windows)]);
          total += grad / divisor(window, d, h, w, count_padding, fixed_divisor);
        }
    dx[i] = T(total);
  }
}
