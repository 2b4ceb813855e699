// Norms whose groups run down the columns of (batch, rows, columns): batch norm, and any channels-last
// norm. A thread takes a run of columns in a band of rows, so that a warp reads whole cache lines.
// Each band's sums go to memory and are combined in a fixed order, with no atomics.
#include "common.cuh"
#include "rows.cuh"
#include "packs.cuh"
#include "moments.cuh"

// `span` neighbouring columns make a group, and `repeat` of them share a weight.
struct Columns {
  Index batch, rows, columns, band, bands, span, repeat;

  __device__ Index groups() const { return batch * columns / span; }
  // Bands' sums are (kinds, batch, columns, bands), which keeps each group's together.
  __device__ Index sums_of_a_kind() const { return batch * columns * bands; }
  __device__ Index rows_in(Index index) const { return min(band, rows - index * band); }
};

// One thread's work.
struct Strip {
  Columns of;
  Index sample, index, column;

  __device__ Index group(int k) const { return (sample * of.columns + column + k) / of.span; }
  __device__ Index channel(int k) const { return (column + k) / of.repeat; }
  __device__ Index sum(int kind, int k) const {
    return kind * of.sums_of_a_kind() + (sample * of.columns + column + k) * of.bands + index;
  }
  __device__ Index top() const { return sample * of.rows + index * of.band; }
  __device__ Index offset(Index row) const { return row * of.columns + column; }

  template <typename Body>
  __device__ void each_row(Body body) const {
    const Index first = top(), count = of.rows_in(index);
#pragma unroll 4
    for (Index row = 0; row < count; row++) body(first + row);
  }
};

// Calls `body(packs, strip)` for each of this thread's strips.
template <typename Body>
__device__ void each_strip(Columns shape, int width, Body body) {
  const Index across = shape.columns / width;
  with_width(width, [&](auto packs) {
    for (Index item = first_item(); item < shape.batch * shape.bands * across; item += item_step()) {
      const Index band = item / across;
      body(packs, Strip{shape, band / shape.bands, band % shape.bands, item % across * width});
    }
  });
}

// Three kinds of sums: the band's first value, and the sums of the deviations from it and of their squares.
template <typename T>
__global__ void sum_bands(In<T> x, Out<Acc<T>> sums, Columns shape, int width) {
  each_strip(shape, width, [&](auto packs, Strip strip) {
    const auto pivots = packs.load(x + strip.offset(strip.top()));
    auto totals = packs.repeat(Acc<T>(0)), squares = totals;
    strip.each_row([&](Index row) {
      const auto values = packs.load(x + strip.offset(row));
      packs.each([&](int k) {
        const Acc<T> d = values.at[k] - pivots.at[k];
        totals.at[k] += d;
        squares.at[k] += d * d;
      });
    });
    packs.each([&](int k) {
      sums[strip.sum(0, k)] = pivots.at[k];
      sums[strip.sum(1, k)] = totals.at[k];
      sums[strip.sum(2, k)] = squares.at[k];
    });
  });
}

// A team to a group. It goes back to `x` only if the bands' sums left the range of their type.
template <typename T>
__global__ void combine_bands(In<T> x, In<Acc<T>> sums, Out<Acc<T>> moments, Columns shape, Acc<T> eps,
                              bool center) {
  using A = Acc<T>;
  const Index size = shape.rows * shape.span, entries = shape.bands * shape.span;
  for (Index group = first_row(); group < shape.groups(); group += row_step()) {
    const Moments<A> found = measure(size, eps, center, [&](Deviations<A>& own) {
      if (own.scale == 1) {
        Width<1>().share(entries, [&](Index i) {
          const A* entry = sums + group * entries + i;
          const A gap = entry[0] - own.pivot, total = entry[shape.sums_of_a_kind()];
          const A shifted = total + shape.rows_in(i % shape.bands) * gap;
          own.sum += shifted;
          own.squares += entry[2 * shape.sums_of_a_kind()] + gap * (total + shifted);
        });
      } else {
        const Index sample = group * shape.span / shape.columns, column = group * shape.span % shape.columns;
        const T* first = x + sample * shape.rows * shape.columns + column;
        Width<1>().share(size, [&](Index i) {
          own.add(A(first[i / shape.span * shape.columns + i % shape.span]));
        });
      }
    });
    if (threadIdx.x == 0) found.write(moments, group, shape.groups());
  }
}

template <typename T>
__global__ void standardize_columns(In<T> x, Optional<Acc<T>> weight, Optional<Acc<T>> bias,
                                    In<Acc<T>> moments, Out<T> y, Columns shape, Acc<T> eps, int width) {
  using A = Acc<T>;
  each_strip(shape, width, [&](auto packs, Strip strip) {
    auto scores = packs.repeat(Scorer<A>{});
    auto gains = packs.repeat(A(1)), shifts = packs.repeat(A(0));
    packs.each([&](int k) {
      scores.at[k] = Scorer<A>::of(Moments<A>::read(moments, strip.group(k), shape.groups()), eps);
      if (weight) gains.at[k] = weight[strip.channel(k)];
      if (bias) shifts.at[k] = bias[strip.channel(k)];
    });
    strip.each_row([&](Index row) {
      const auto values = packs.load(x + strip.offset(row));
      packs.store(y + strip.offset(row),
                 [&](int k) { return scores.at[k](values.at[k]) * gains.at[k] + shifts.at[k]; });
    });
  });
}

// Batch norm by running statistics.
template <typename T>
__global__ void standardize_by(In<T> x, In<Acc<T>> mean, In<Acc<T>> var, Optional<Acc<T>> weight,
                               Optional<Acc<T>> bias, Out<T> y, Columns shape, Acc<T> eps, int width) {
  each_strip(shape, width, [&](auto packs, Strip strip) {
    auto shifts = packs.repeat(Acc<T>(0)), means = shifts, gains = shifts;
    packs.each([&](int k) {
      const Index channel = strip.channel(k);
      means.at[k] = mean[channel];
      gains.at[k] = (weight ? weight[channel] : 1) / sqrt(var[channel] + eps);
      if (bias) shifts.at[k] = bias[channel];
    });
    strip.each_row([&](Index row) {
      const auto values = packs.load(x + strip.offset(row));
      packs.store(y + strip.offset(row),
                 [&](int k) { return (values.at[k] - means.at[k]) * gains.at[k] + shifts.at[k]; });
    });
  });
}

// Two kinds of sums: of `g * score` and of `g`. With `by_row` each row is a group, as in layer norm.
template <typename T>
__global__ void sum_bands_backward(In<T> g, In<T> x, In<Acc<T>> moments, Out<Acc<T>> sums, Columns shape,
                                   bool by_row, Acc<T> eps, int width) {
  using A = Acc<T>;
  each_strip(shape, width, [&](auto packs, Strip strip) {
    auto scores = packs.repeat(Scorer<A>{});
    auto alongs = packs.repeat(A(0)), totals = alongs;
    if (!by_row)
      packs.each([&](int k) {
        scores.at[k] = Scorer<A>::of(Moments<A>::read(moments, strip.group(k), shape.groups()), eps);
      });
    strip.each_row([&](Index row) {
      const auto values = packs.load(x + strip.offset(row)), slopes = packs.load(g + strip.offset(row));
      if (by_row) scores = packs.repeat(Scorer<A>::of(Moments<A>::read(moments, row, shape.rows), eps));
      packs.each([&](int k) {
        alongs.at[k] += slopes.at[k] * scores.at[k](values.at[k]);
        totals.at[k] += slopes.at[k];
      });
    });
    packs.each([&](int k) {
      sums[strip.sum(0, k)] = alongs.at[k];
      sums[strip.sum(1, k)] = totals.at[k];
    });
  });
}

// `pulls` is (2, groups): the two kinds of sums over each whole group. Unless they are `weighted` already, a
// group has just one weight.
template <typename T>
__global__ void standardize_columns_backward(In<T> g, In<T> x, Optional<Acc<T>> weight, In<Acc<T>> moments,
                                             In<Acc<T>> pulls, Out<T> dx, Columns shape, Acc<T> eps,
                                             bool center, bool weighted, int width) {
  using A = Acc<T>;
  const Index size = shape.rows * shape.span;
  each_strip(shape, width, [&](auto packs, Strip strip) {
    auto scores = packs.repeat(Scorer<A>{});
    auto gains = packs.repeat(A(1)), stretches = gains, shifts = gains;
    packs.each([&](int k) {
      const Index group = strip.group(k);
      scores.at[k] = Scorer<A>::of(Moments<A>::read(moments, group, shape.groups()), eps);
      if (weight) gains.at[k] = weight[strip.channel(k)];
      const A gain = weighted ? 1 : gains.at[k];
      stretches.at[k] = gain * pulls[group] / size;
      shifts.at[k] = center ? gain * pulls[shape.groups() + group] / size : 0;
    });
    strip.each_row([&](Index row) {
      const auto values = packs.load(x + strip.offset(row)), slopes = packs.load(g + strip.offset(row));
      packs.store(dx + strip.offset(row), [&](int k) {
        const A slope = slopes.at[k] * gains.at[k];
        return input_slope(scores.at[k], values.at[k], slope, stretches.at[k], shifts.at[k]);
      });
    });
  });
}

// Moves the running statistics towards the average of each sample's moments. `share` overrides `momentum`.
// A channel that would become infinite or NaN stays as it is, and one that already is starts afresh.
template <typename T>
__global__ void blend_statistics(Out<T> mean, Out<T> var, In<Acc<T>> moments, Optional<Acc<T>> share,
                                 Index samples, Index channels, Acc<T> momentum, Acc<T> unbias) {
  using A = Acc<T>;
  const A step = share ? *share : momentum;
  for (Index channel = first_item(); channel < channels; channel += item_step()) {
    double means = 0, squares = 0;
    for (Index sample = 0; sample < samples; sample++) {
      const Moments<A> seen = Moments<A>::read(moments, sample * channels + channel, samples * channels);
      means += seen.mean;
      squares += seen.std * seen.std;
    }
    const A old_mean = A(mean[channel]), old_var = A(var[channel]);
    const A seen_mean = A(means / samples), seen_var = A(squares / samples) * unbias;
    const A next_mean = old_mean * (1 - step) + seen_mean * step;
    const A next_var = old_var * (1 - step) + seen_var * step;
    const bool moves = isfinite(next_mean) && isfinite(next_var);
    const bool sound = isfinite(old_mean) && isfinite(old_var);
    mean[channel] = T(moves ? next_mean : sound ? old_mean : seen_mean);
    var[channel] = T(moves ? next_var : sound ? old_var : seen_var);
  }
}
