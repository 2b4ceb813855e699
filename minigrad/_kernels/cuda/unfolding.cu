// im2col and col2im over depth, height and width. Columns have the shape (planes, taps, windows).
// Neighbouring threads take neighbouring windows or cells, so accesses coalesce.
#include "common.cuh"
#include "windows.cuh"

// A thread copies one window of one plane, with zeros for padding.
template <typename T>
__global__ void unfold(In<T> input, Out<T> columns, Index size, Axis d, Axis h, Axis w) {
  const Index windows = d.windows * h.windows * w.windows, taps = d.kernel * h.kernel * w.kernel;
  for (Index i = first_item(); i < size; i += item_step()) {
    const Place window = unravel(i, 1, d.windows, h.windows, w.windows);
    Index at = i + window.plane * (taps - 1) * windows;
    for (Index tz = 0; tz < d.kernel; tz++)
      for (Index ty = 0; ty < h.kernel; ty++)
        for (Index tx = 0; tx < w.kernel; tx++, at += windows) {
          const Place cell = {window.plane, d.cell_at(window.z, tz), h.cell_at(window.y, ty), w.cell_at(window.x, tx)};
          const bool inside = d.has(cell.z) && h.has(cell.y) && w.has(cell.x);
          columns[at] = inside ? input[ravel(cell, 1, d.cells, h.cells, w.cells)] : T(0.f);
        }
  }
}

// A thread gathers what one cell gave, so there are no atomics and results repeat exactly.
template <typename T>
__global__ void fold(In<T> columns, Out<T> output, Index size, Axis d, Axis h, Axis w) {
  for (Index i = first_item(); i < size; i += item_step()) {
    const Place cell = unravel(i, 1, d.cells, h.cells, w.cells);
    const Range zs = d.windows_over(cell.z), ys = h.windows_over(cell.y), xs = w.windows_over(cell.x);
    Acc<T> sum = 0;
    for (Index z = zs.begin; z < zs.end; z++)
      for (Index y = ys.begin; y < ys.end; y++)
#pragma unroll 1  // few trips, and unrolling doubles the time to compile
        for (Index x = xs.begin; x < xs.end; x++) {
          const Place tap = {cell.plane, d.tap_on(z, cell.z), h.tap_on(y, cell.y), w.tap_on(x, cell.x)};
          if (tap.z == -1 || tap.y == -1 || tap.x == -1) continue;
          const Index row = ravel(tap, 1, d.kernel, h.kernel, w.kernel);
          sum += Acc<T>(columns[ravel({row, z, y, x}, 1, d.windows, h.windows, w.windows)]);
        }
    output[i] = T(sum);
  }
}
