// Norms whose groups are dense, a team of threads to a group: layer and RMS norm, and group and instance norm
// of channels-first memory. A group's second read comes from the cache.
#include "common.cuh"
#include "rows.cuh"
#include "packs.cuh"
#include "moments.cuh"

// A group is `span` planes of `length`. Parameters go with the planes' channels, unless `by_position`.
struct Rows {
  Index groups, span, length, channels, by_position;

  template <typename A, typename Packs>
  __device__ auto parameters(Packs packs, const A* values, A otherwise, Index channel, Index i) const {
    if (!values) return packs.repeat(otherwise);
    return by_position ? packs.load(values + i) : packs.repeat(values[channel]);
  }
};

template <typename T>
__global__ void standardize_rows(In<T> x, Optional<Acc<T>> weight, Optional<Acc<T>> bias, Out<T> y,
                                 Out<Acc<T>> moments, Rows rows, Acc<T> eps, bool center, int width) {
  using A = Acc<T>;
  const Index size = rows.span * rows.length;
  with_width(width, [&](auto packs) {
    for (Index group = first_row(); group < rows.groups; group += row_step()) {
      const Moments<A> found = measure(size, eps, center, [&](Deviations<A>& own) {
        packs.share(size, [&](Index i) {
          const auto values = packs.load(x + group * size + i);
          packs.each([&](int k) { own.add(values.at[k]); });
        });
      });
      if (threadIdx.x == 0) found.write(moments, group, rows.groups);

      const Scorer<A> score = Scorer<A>::of(found, eps);
      for (Index plane = group * rows.span; plane < (group + 1) * rows.span; plane++) {
        const Index start = plane * rows.length, channel = plane % rows.channels;
        packs.share(rows.length, [&](Index i) {
          const auto values = packs.load(x + start + i);
          const auto gains = rows.parameters(packs, weight, A(1), channel, i);
          const auto shifts = rows.parameters(packs, bias, A(0), channel, i);
          packs.store(y + start + i, [&](int k) { return score(values.at[k]) * gains.at[k] + shifts.at[k]; });
        });
      }
    }
  });
}

// `parts` is (2, planes): each plane's share of its channel's weight and bias gradients.
template <typename T>
__global__ void standardize_rows_backward(In<T> g, In<T> x, Optional<Acc<T>> weight, In<Acc<T>> moments,
                                          Out<T> dx, Out<Acc<T>> parts, Rows rows, Acc<T> eps, bool center,
                                          int width) {
  using A = Acc<T>;
  const Index size = rows.span * rows.length;
  with_width(width, [&](auto packs) {
    for (Index group = first_row(); group < rows.groups; group += row_step()) {
      const Scorer<A> score = Scorer<A>::of(Moments<A>::read(moments, group, rows.groups), eps);
      A stretch = 0, shift = 0;
      for (Index plane = group * rows.span; plane < (group + 1) * rows.span; plane++) {
        const Index start = plane * rows.length;
        A along = 0, total = 0;
        packs.share(rows.length, [&](Index i) {
          const auto values = packs.load(x + start + i), slopes = packs.load(g + start + i);
          const auto gains = rows.parameters(packs, rows.by_position ? weight : nullptr, A(1), 0, i);
          packs.each([&](int k) {
            along += slopes.at[k] * gains.at[k] * score(values.at[k]);
            total += slopes.at[k] * gains.at[k];
          });
        });
        along = reduce_team(along, Sum());
        total = reduce_team(total, Sum());
        if (threadIdx.x == 0) {
          parts[plane] = along;
          parts[rows.groups * rows.span + plane] = total;
        }
        const A gain = weight && !rows.by_position ? weight[plane % rows.channels] : 1;
        stretch += gain * along / size;
        shift += center ? gain * total / size : 0;
      }

      for (Index plane = group * rows.span; plane < (group + 1) * rows.span; plane++) {
        const Index start = plane * rows.length, channel = plane % rows.channels;
        packs.share(rows.length, [&](Index i) {
          const auto values = packs.load(x + start + i), slopes = packs.load(g + start + i);
          const auto gains = rows.parameters(packs, weight, A(1), channel, i);
          packs.store(dx + start + i, [&](int k) {
            return input_slope(score, values.at[k], slopes.at[k] * gains.at[k], stretch, shift);
          });
        });
      }
    }
  });
}
