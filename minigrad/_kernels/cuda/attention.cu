// The softmax between attention's two products, a team of threads to each query's row of scores.
#include "common.cuh"
#include "rows.cuh"
#include "random.cuh"

// The scores are (samples, heads, queries, keys). They are a block of those of `all_queries` and `all_keys`,
// which starts at the query `first` and the first key.
struct Pairs {
  Index rows, heads, queries, keys, causal, first, all_queries, all_keys;

  __device__ Index query(Index row) const { return first + row % queries; }
};

// How far a mask moves along each of those axes, which is 0 where it is broadcast.
struct Steps {
  Index sample, head, query, key;

  __device__ Index start(Index row, Pairs pairs) const {
    const Index matrix = row / pairs.queries;
    return matrix / pairs.heads * sample + matrix % pairs.heads * head + pairs.query(row) * query;
  }
};

// One query's weights, worked out from its scores whenever they are asked for.
template <typename A>
struct Weights {
  const A *scores, *bias;
  const bool* allowed;
  Index bias_step, allowed_step, last_key;
  A peak, inverse_sum;

  // The whole team must construct it together.
  __device__ Weights(Index row, Pairs pairs, const A* all_scores, const A* biases, Steps bias_steps,
                     const bool* all_allowed, Steps allowed_steps)
      : scores(all_scores + row * pairs.keys),
        bias(biases ? biases + bias_steps.start(row, pairs) : nullptr),
        allowed(all_allowed ? all_allowed + allowed_steps.start(row, pairs) : nullptr),
        bias_step(bias_steps.key),
        allowed_step(allowed_steps.key),
        last_key(pairs.causal ? pairs.query(row) : pairs.keys) {
    // One pass: each thread rescales its running sum whenever it meets a new maximum.
    A own_peak = negative_infinity(), own_sum = 0;
    for (Index key = threadIdx.x; key < pairs.keys; key += blockDim.x) {
      const A value = score(key);
      if (value == negative_infinity()) continue;  // adds nothing, and -inf - -inf is NaN
      if (beats(value, own_peak)) {
        own_sum *= exp(own_peak - value);
        own_peak = value;
      }
      own_sum += exp(value - own_peak);
    }
    peak = reduce_team(own_peak, Max());
    if (peak == negative_infinity()) peak = 0;  // the whole row is masked, and its weights are 0
    const A sum = reduce_team(own_sum * exp(own_peak - peak), Sum());
    inverse_sum = sum == 0 ? 0 : 1 / sum;
  }

  __device__ A score(Index key) const {
    if (key > last_key || (allowed && !allowed[key * allowed_step])) return negative_infinity();
    return bias ? scores[key] + bias[key * bias_step] : scores[key];
  }

  __device__ A operator[](Index key) const { return exp(score(key) - peak) * inverse_sum; }
};

// What dropout multiplies one query's weights by. It draws as dropout.cu would for all the pairs at once.
template <typename A>
struct Dropout {
  const Index* seed;
  Index start, limit;
  A gain;

  __device__ Dropout(Index row, Pairs pairs, const Index* seed, Index limit, A gain)
      : seed(seed),
        start((row / pairs.queries * pairs.all_queries + pairs.query(row)) * pairs.all_keys),
        limit(limit),
        gain(gain) {}

  __device__ A operator[](Index key) const {
    if (!seed) return 1;
    const Bits pair = start + key;
    return unsigned(split_mix(*seed, pair / 2 + 1) >> pair % 2 * 32) > unsigned(limit) ? gain : 0;
  }
};

// `dropped` is the weights after dropout.
template <typename T>
__global__ void masked_softmax(Out<T> dropped, In<Acc<T>> scores, Optional<Index> seed, Index limit,
                               Acc<T> gain, Pairs pairs, Optional<Acc<T>> bias, Steps bias_steps,
                               Optional<bool> allowed, Steps allowed_steps) {
  for (Index row = first_row(); row < pairs.rows; row += row_step()) {
    const Weights<Acc<T>> weights(row, pairs, scores, bias, bias_steps, allowed, allowed_steps);
    const Dropout<Acc<T>> dropout(row, pairs, seed, limit, gain);
    for (Index key = threadIdx.x; key < pairs.keys; key += blockDim.x) {
      const Index at = row * pairs.keys + key;
      dropped[at] = T(weights[key] * dropout[key]);
    }
  }
}

// A weight of zero has no say, even if its gradient is infinite.
template <typename A>
__device__ A weighted(A weight, A gradient) {
  return weight == 0 ? 0 : weight * gradient;
}

// Also writes `dropped` again, which the gradient of the values needs.
template <typename T>
__global__ void masked_softmax_backward(Out<T> d_scores, Out<T> dropped, In<Acc<T>> d_dropped,
                                        In<Acc<T>> scores, Optional<Index> seed, Index limit, Acc<T> gain,
                                        Pairs pairs, Optional<Acc<T>> bias, Steps bias_steps,
                                        Optional<bool> allowed, Steps allowed_steps) {
  for (Index row = first_row(); row < pairs.rows; row += row_step()) {
    const Weights<Acc<T>> weights(row, pairs, scores, bias, bias_steps, allowed, allowed_steps);
    const Dropout<Acc<T>> dropout(row, pairs, seed, limit, gain);
    Acc<T> mean = 0;
    for (Index key = threadIdx.x; key < pairs.keys; key += blockDim.x) {
      const Index at = row * pairs.keys + key;
      mean += weighted(weights[key], d_dropped[at] * dropout[key]);
    }
    mean = reduce_team(mean, Sum());
    for (Index key = threadIdx.x; key < pairs.keys; key += blockDim.x) {
      const Index at = row * pairs.keys + key;
      const Acc<T> weight = weights[key], factor = dropout[key];
      dropped[at] = T(weight * factor);
      d_scores[at] = T(weighted(weight, d_dropped[at] * factor - mean));
    }
  }
}
