// Softmax and cross entropy in one, a team of threads to a row. Each kernel takes either `labels` or `soft`.
#include "common.cuh"
#include "rows.cuh"

// One row's target: q[c] = weight[c] * ((1 - smoothing) * one_hot_or_soft[c] + smoothing / classes).
template <typename T>
struct Target {
  const T* soft;
  Index label;
  const Acc<T>* weights;
  Acc<T> smoothing, spread;

  __device__ Target(Index row, Index classes, const Index* labels, const T* soft_rows, const Acc<T>* weights,
                    Acc<T> smoothing)
      : soft(labels ? nullptr : soft_rows + row * classes),
        label(labels ? labels[row] : -1),
        weights(weights),
        smoothing(smoothing),
        spread(smoothing / classes) {}

  __device__ Acc<T> weight(Index c) const { return weights ? weights[c] : 1; }

  __device__ Acc<T> operator[](Index c) const {
    const Acc<T> probability = soft ? Acc<T>(soft[c]) : Acc<T>(c == label);
    return weight(c) * ((1 - smoothing) * probability + spread);
  }

  // If so only q[label] is non-zero, and sums over the classes need no pass over the row.
  __device__ bool is_one_hot() const { return !soft && smoothing == 0; }

  __device__ bool is_counted(Index classes, Index ignore_index) const {
    return soft || (label != ignore_index && 0 <= label && label < classes);
  }
};

// log(sum(exp(x))) in two parts, because adding them would round `log_sum` away when `peak` is large.
template <typename A>
struct Norm {
  A peak, log_sum;

  __device__ A surprise(A logit) const { return (peak - logit) + log_sum; }  // -log(softmax)

  // An impossible class costs nothing unless the target asks for it.
  __device__ A loss(A q, A logit) const { return q == 0 ? 0 : q * surprise(logit); }
};

// Reads the row once: each thread rescales its running sum whenever it meets a new maximum.
template <typename T>
__device__ Norm<Acc<T>> norm_of(const T* logits, Index classes) {
  Acc<T> own_peak = negative_infinity(), own_sum = 0;
  for (Index c = threadIdx.x; c < classes; c += blockDim.x) {
    const Acc<T> logit = Acc<T>(logits[c]);
    if (logit == negative_infinity()) continue;  // adds nothing, and -inf - -inf is NaN
    if (beats(logit, own_peak)) {
      own_sum *= exp(own_peak - logit);
      own_peak = logit;
    }
    own_sum += exp(logit - own_peak);
  }
  const Acc<T> peak = reduce_team(own_peak, Max());
  return {peak, log(reduce_team(own_sum * exp(own_peak - peak), Sum()))};
}

template <typename T>
__global__ void softmax_cross_entropy(In<T> logits, Optional<Index> labels, Optional<T> soft,
                                      Optional<Acc<T>> weights, Out<Acc<T>> losses, Out<Acc<T>> norms,
                                      Out<Acc<T>> counts, Index rows, Index classes, Index ignore_index,
                                      Acc<T> smoothing, Out<int> fault_word, int bad_label) {
  for (Index row = first_row(); row < rows; row += row_step()) {
    const T* x = logits + row * classes;
    const Target<T> q(row, classes, labels, soft, weights, smoothing);
    const bool counted = q.is_counted(classes, ignore_index);
    const Norm<Acc<T>> norm = norm_of(x, classes);

    Acc<T> loss = 0;
    if (counted && q.is_one_hot()) {
      loss = norm.loss(q[q.label], Acc<T>(x[q.label]));
    } else if (counted) {
      for (Index c = threadIdx.x; c < classes; c += blockDim.x) loss += norm.loss(q[c], Acc<T>(x[c]));
      loss = reduce_team(loss, Sum());
    }

    if (threadIdx.x != 0) continue;
    losses[row] = loss;
    norms[2 * row] = norm.peak;
    norms[2 * row + 1] = norm.log_sum;
    counts[row] = !counted ? 0 : labels ? q.weight(q.label) : 1;
    if (labels && !counted && q.label != ignore_index) atomicOr(fault_word, bad_label);
  }
}

template <typename T>
__global__ void softmax_cross_entropy_backward(In<T> logits, Optional<Index> labels, Optional<T> soft,
                                               Optional<Acc<T>> weights, In<Acc<T>> g, In<Acc<T>> norms,
                                               Out<T> dlogits, Index rows, Index classes, Index ignore_index,
                                               Acc<T> smoothing) {
  for (Index row = first_row(); row < rows; row += row_step()) {
    const T* x = logits + row * classes;
    T* dx = dlogits + row * classes;
    const Target<T> q(row, classes, labels, soft, weights, smoothing);
    if (!q.is_counted(classes, ignore_index)) {
      for (Index c = threadIdx.x; c < classes; c += blockDim.x) dx[c] = T(0.0f);
      continue;
    }

    Acc<T> mass = 0;
    if (q.is_one_hot()) {
      mass = q[q.label];
    } else {
      for (Index c = threadIdx.x; c < classes; c += blockDim.x) mass += q[c];
      mass = reduce_team(mass, Sum());
    }

    const Norm<Acc<T>> norm = {norms[2 * row], norms[2 * row + 1]};
    const Acc<T> scale = g[row];
    for (Index c = threadIdx.x; c < classes; c += blockDim.x)
      dx[c] = T(scale * (exp(-norm.surprise(Acc<T>(x[c]))) * mass - q[c]));
  }
}
