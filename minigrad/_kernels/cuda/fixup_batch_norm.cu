// Run after cuDNN's batch norm, a team of threads to a channel. Where float32 cannot have been enough, the
// channel is done again in float64. For any other the team reads two numbers and leaves.
#include "common.cuh"
#include "rows.cuh"

// Each channel has `count` values, which lie in memory in runs of `run`.
struct Batch {
  Index channels, count, run;

  __device__ Index at(Index channel, Index i) const { return (i / run * channels + channel) * run + i % run; }
};

// Subtracting the mean loses at most 4 bits, and the spread can be cubed. NaN fails.
__device__ inline bool float_is_enough(double mean, double spread) {
  return fabs(mean) <= 16 * spread && spread >= 1e-9 && spread <= 1e9;
}

template <typename T>
__device__ double wide(T value) { return Acc<T>(value); }

template <typename Term>
__device__ double channel_sum(Batch batch, Index channel, Term term) {
  double sum = 0;
  for (Index i = threadIdx.x; i < batch.count; i += blockDim.x) sum += term(batch.at(channel, i));
  return reduce_team(sum, Sum());
}

template <typename T, typename Value>
__device__ void fill_channel(T* out, Batch batch, Index channel, Value value) {
  for (Index i = threadIdx.x; i < batch.count; i += blockDim.x) {
    const Index at = batch.at(channel, i);
    out[at] = T(Acc<T>(value(at)));
  }
}

// `means` and `unbiased` variances are cuDNN's. `moments` gets every channel's mean, excess and deviation.
template <typename T>
__global__ void fixup_training(In<T> x, In<float> weight, In<float> bias, In<float> means, In<float> unbiased,
                              Out<T> y, Out<float> moments, Batch batch, double eps) {
  for (Index c = first_row(); c < batch.channels; c += row_step()) {
    double mean = means[c], variance = double(unbiased[c]) * (batch.count - 1) / batch.count;
    if (!(variance >= 0 && float_is_enough(mean, sqrt(variance + eps)))) {
      mean = channel_sum(batch, c, [&](Index at) { return wide(x[at]); }) / batch.count;
      const auto deviation = [&](Index at) { return wide(x[at]) - mean; };
      variance = channel_sum(batch, c, [&](Index at) { return deviation(at) * deviation(at); }) / batch.count;
      const double gain = weight[c] / (variance + eps == 0 ? 1 : sqrt(variance + eps));
      fill_channel(y, batch, c, [&](Index at) { return deviation(at) * gain + bias[c]; });
    }
    if (threadIdx.x == 0) {
      moments[c] = float(mean);
      moments[batch.channels + c] = float(mean - float(mean));
      moments[2 * batch.channels + c] = float(sqrt(variance));
    }
  }
}

template <typename T>
__global__ void fixup_inference(In<T> x, In<float> weight, In<float> bias, In<float> means, In<float> variances,
                               Out<T> y, Batch batch, double eps) {
  for (Index c = first_row(); c < batch.channels; c += row_step()) {
    const double mean = means[c], spread = sqrt(variances[c] + eps);
    if (float_is_enough(mean, spread)) continue;
    const double gain = weight[c] / spread;
    fill_channel(y, batch, c, [&](Index at) { return (wide(x[at]) - mean) * gain + bias[c]; });
  }
}

// Run before cuDNN's backward pass, which takes the deviation in this form.
template <typename T>
__global__ void invert_spread(In<T> moments, Out<T> inverse, Index channels, double eps) {
  for (Index c = first_item(); c < channels; c += item_step())
    inverse[c] = T(Acc<T>(1 / hypot(wide(moments[2 * channels + c]), sqrt(eps))));
}

template <typename T>
__global__ void fixup_backward(In<T> g, In<T> x, In<float> weight, In<float> moments, Out<T> dx,
                              Out<float> d_weight, Out<float> d_bias, Batch batch, double eps) {
  for (Index c = first_row(); c < batch.channels; c += row_step()) {
    const double mean = double(moments[c]) + moments[batch.channels + c];
    const double deviation = moments[2 * batch.channels + c], spread = sqrt(deviation * deviation + eps);
    if (float_is_enough(mean, spread)) continue;
    const auto score = [&](Index at) { return (wide(x[at]) - mean) / (spread == 0 ? 1 : spread); };
    const double shift = channel_sum(batch, c, [&](Index at) { return wide(g[at]); });
    const double stretch = channel_sum(batch, c, [&](Index at) { return wide(g[at]) * score(at); });
    fill_channel(dx, batch, c, [&](Index at) {
      return (wide(g[at]) - (shift + score(at) * stretch) / batch.count) * weight[c] / spread;
    });
    if (threadIdx.x == 0) {
      d_weight[c] = float(stretch);
      d_bias[c] = float(shift);
    }
  }
}
