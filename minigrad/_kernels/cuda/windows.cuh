// The geometry of windows that slide over depth, height and width.

struct Range {
  Index begin, end;
};

// Of `count` things in a line, those that the `part`th of `parts` equal pieces of it touches.
__device__ inline Range share(Index part, Index parts, Index count) {
  return {part * count / parts, ((part + 1) * count + parts - 1) / parts};
}

// The geometry of one spatial axis. A window reads `kernel` cells of the input, which are its taps.
// With a stride of 0 the windows are adaptive: each keeps its share of a kernel as long as the axis.
struct Axis {
  Index cells, windows, kernel, stride, padding, dilation;

  __device__ Index cell_at(Index window, Index tap) const { return window * stride - padding + tap * dilation; }
  __device__ bool has(Index cell) const { return 0 <= cell && cell < cells; }
  __device__ Range taps_in(Index window) const {
    return stride == 0 ? share(window, windows, cells) : Range{0, kernel};
  }

  // The windows whose first and last taps enclose `cell`.
  __device__ Range windows_over(Index cell) const {
    if (stride == 0) return share(cell, cells, windows);
    const Index first = (cell + padding - (kernel - 1) * dilation + stride - 1) / stride;
    return {max(first, Index(0)), min((cell + padding) / stride + 1, windows)};
  }

  // Which tap of one of those windows reads `cell`, or -1 if dilation steps over it.
  __device__ Index tap_on(Index window, Index cell) const {
    const Index distance = cell - cell_at(window, 0);
    return dilation == 1 ? distance : distance % dilation == 0 ? distance / dilation : -1;
  }

  // The cells in an undilated window.
  __device__ Range cells_in(Index window) const {
    const Range taps = taps_in(window);
    return {max(cell_at(window, taps.begin), Index(0)), min(cell_at(window, taps.end), cells)};
  }

  // How many of its taps an average counts. Padding may count, but what overhangs the padding never does.
  __device__ Index counted(Index window, bool count_padding) const {
    const Range inside = cells_in(window);
    if (!count_padding || stride == 0) return inside.end - inside.begin;
    return min(kernel, cells + padding - cell_at(window, 0));
  }
};

// An element's place in an array of shape (planes, depth, height, width, lanes).
struct Place {
  Index plane, z, y, x, lane;
};

__device__ inline Place unravel(Index i, Index lanes, Index depth, Index height, Index width) {
  const Index cell = lanes == 1 ? i : i / lanes, row = cell / width, slice = row / height;
  return {slice / depth, slice % depth, row % height, cell % width, i - cell * lanes};
}

__device__ inline Index ravel(Place at, Index lanes, Index depth, Index height, Index width) {
  return (((at.plane * depth + at.z) * height + at.y) * width + at.x) * lanes + at.lane;
}
