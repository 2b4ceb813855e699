// What the norms share. `moments` is (3, groups): the mean, the excess that it misses, and the deviation.

// The power of two that brings squares back into range, and below whose inverse they are in danger.
template <typename A>
__device__ A leap() { return A(0x1p80); }
template <>
__device__ inline double leap<double>() { return 0x1p600; }

// Sums of `(x - pivot) * scale` and of its square.
template <typename A>
struct Deviations {
  A pivot, scale, sum, squares;

  __device__ void add(A x) {
    const A d = (x / 2 - pivot / 2) * (2 * scale);  // in halves, so that the difference cannot overflow
    sum += d;
    squares += d * d;
  }
};

template <typename A>
struct Moments {
  A mean, excess, std;

  __device__ static Moments read(const A* moments, Index group, Index groups) {
    return {moments[group], moments[groups + group], moments[2 * groups + group]};
  }

  __device__ void write(A* moments, Index group, Index groups) const {
    moments[group] = mean;
    moments[groups + group] = excess;
    moments[2 * groups + group] = std;
  }
};

// A team's moments of `count` values. `add_own` adds this thread's share of them to a `Deviations`.
// Ordinary data takes one pass. Other data takes more, until the pivot and the scale suit it.
template <typename A, typename AddOwn>
__device__ Moments<A> measure(Index count, A eps, bool center, AddOwn add_own) {
  Moments<A> found;
  A pivot = 0, scale = 1;
  bool settled = false;
  for (int attempt = 0; !settled && attempt != 5; attempt++) {
    Deviations<A> own = {pivot, scale, 0, 0};
    add_own(own);
    const A offset = center ? reduce_team(own.sum, Sum()) / count : 0;
    const A variance = reduce_team(own.squares, Sum()) / count - offset * offset;
    found.mean = pivot + offset / scale;
    found.excess = (pivot - found.mean) + offset / scale;
    found.std = sqrt(fabs(variance)) / scale;
    if (scale == 1 && !isfinite(variance)) {
      scale = 1 / leap<A>();
    } else if (offset * offset > variance) {
      pivot = found.mean;
    } else if (scale == 1 && variance + eps < 1 / leap<A>()) {
      scale = leap<A>();
    } else {
      settled = true;
    }
  }
  return found;
}

// How many spreads a value lies from its group's mean. It works in quarters, so that the difference cannot
// overflow and the factor cannot be subnormal.
template <typename A>
struct Scorer {
  A mean, excess, factor, inverse_spread;

  __device__ static Scorer of(Moments<A> moments, A eps) {
    const A spread = hypot(moments.std, sqrt(eps));
    return {moments.mean / 4, moments.excess / 4, 4 / (spread == 0 ? 1 : spread), 1 / spread};
  }

  __device__ A operator()(A x) const { return ((x / 4 - mean) - excess) * factor; }
};

// A shift or a stretch of a whole group changes nothing, so those parts of the gradient go.
template <typename A>
__device__ A input_slope(Scorer<A> scorer, A x, A weighted_slope, A stretch, A shift) {
  return (weighted_slope - scorer(x) * stretch - shift) * scorer.inverse_spread;
}
