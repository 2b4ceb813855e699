// Softmax and its logarithm along the middle axis of (outer, length, inner), a team of threads to a line.
// Neighbouring teams take neighbouring lines, which keeps accesses coalesced when `inner` is large.
#include "common.cuh"
#include "rows.cuh"
#include "packs.cuh"

__device__ inline Index line_start(Index line, Index length, Index inner) {
  return line / inner * length * inner + line % inner;
}

template <typename T>
__global__ void softmax(In<T> x, Out<T> out, Index lines, Index length, Index inner, bool logarithm,
                        int width) {
  using A = Acc<T>;
  with_width(width, [&](auto packs) {
    for (Index line = first_row(); line < lines; line += row_step()) {
      const Index start = line_start(line, length, inner);

      // One read: each thread rescales its running sum as its maximum grows.
      A own_peak = negative_infinity(), own_sum = 0;
      packs.share(length, [&](Index i) {
        const auto values = packs.load(x + start + i * inner);
        const A before = own_peak;
        packs.each([&](int k) { own_peak = Max()(own_peak, values.at[k]); });
        const A base = own_peak == negative_infinity() ? 0 : own_peak;  // -inf - -inf is NaN
        own_sum *= exp(before - base);
        packs.each([&](int k) { own_sum += exp(values.at[k] - base); });
      });
      const A peak = reduce_team(own_peak, Max());
      const A total = reduce_team(own_sum * exp(own_peak - peak), Sum());

      const A norm = logarithm ? log(total) : 1 / total;
      packs.share(length, [&](Index i) {
        const auto values = packs.load(x + start + i * inner);
        packs.store(out + start + i * inner, [&](int k) {
          const A shifted = values.at[k] - peak;
          return logarithm ? shifted - norm : exp(shifted) * norm;
        });
      });
    }
  });
}

template <typename T>
__global__ void softmax_backward(In<T> out, In<T> g, Out<T> dx, Index lines, Index length, Index inner,
                                 bool logarithm, int width) {
  using A = Acc<T>;
  // An entry of probability zero has no say, even if its own gradient is infinite.
  const auto pull = [&](A y, A slope) { return logarithm ? slope : y == 0 ? 0 : y * slope; };
  // Logarithms rounded to 16 bits give probabilities whose sum is visibly not 1.
  const bool rescale = logarithm && sizeof(T) == 2;
  with_width(width, [&](auto packs) {
    for (Index line = first_row(); line < lines; line += row_step()) {
      const Index start = line_start(line, length, inner);
      A total = 0, mass = 0;
      packs.share(length, [&](Index i) {
        const auto y = packs.load(out + start + i * inner), slopes = packs.load(g + start + i * inner);
        packs.each([&](int k) { total += pull(y.at[k], slopes.at[k]); });
        if (rescale) packs.each([&](int k) { mass += exp(y.at[k]); });
      });
      total = reduce_team(total, Sum());
      if (rescale) total /= reduce_team(mass, Sum());

      packs.share(length, [&](Index i) {
        const auto y = packs.load(out + start + i * inner), slopes = packs.load(g + start + i * inner);
        packs.store(dx + start + i * inner, [&](int k) {
          return pull(y.at[k], slopes.at[k]) - (logarithm ? exp(y.at[k]) : y.at[k]) * total;
        });
      });
    }
  });
}
