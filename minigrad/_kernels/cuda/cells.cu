// One time step of a recurrent layer, after its matrix products: a thread to each unit of each sequence.
// Only the outputs and their gradients are of type T. The state stays in Acc<T> from step to step.
#include "common.cuh"

enum Mode { RNN_TANH, RNN_RELU, GRU, LSTM };

// One unit's entries in a row of several gates.
template <typename A>
struct Gates {
  A* first;
  Index units;

  __device__ Gates(A* rows, int gates, Index item, Index units)
      : first(rows + item / units * gates * units + item % units), units(units) {}

  __device__ A& operator[](int gate) const { return first[gate * units]; }
};

__device__ inline int count_gates(int mode) { return mode == LSTM ? 4 : mode == GRU ? 3 : 1; }

// A GRU keeps the two shares of its candidate apart: its sums are new, reset, update and hidden_new.
__device__ inline int count_sums(int mode) { return mode == GRU ? 4 : count_gates(mode); }

template <typename A>
__device__ A sigmoid(A x) {
  return 1 / (1 + exp(-x));
}

// Slopes come from the argument, because those from the rounded value vanish too soon.
template <typename A>
__device__ A sigmoid_slope(A x) {
  const A small = exp(-fabs(x));
  return small / ((1 + small) * (1 + small));
}

template <typename A>
__device__ A tanh_slope(A x) {
  return 4 * sigmoid_slope(2 * x);
}

// A sequence that is not `valid` passes its state on, and its output is 0. Only an LSTM touches `c`.
template <typename T>
__global__ void cell(Out<T> out, Out<Acc<T>> all_sums, Out<Acc<T>> next_h, Out<Acc<T>> next_c,
                     In<Acc<T>> from_input, In<Acc<T>> from_hidden, Optional<Acc<T>> b_ih,
                     Optional<Acc<T>> b_hh, In<Acc<T>> h, In<Acc<T>> c, Optional<bool> valid, Index size,
                     Index units, int mode) {
  using A = Acc<T>;
  for (Index i = first_item(); i < size; i += item_step()) {
    const Gates<const A> inputs(from_input, count_gates(mode), i, units);
    const Gates<const A> hiddens(from_hidden, count_gates(mode), i, units);
    const Gates<A> sums(all_sums, count_sums(mode), i, units);
    const Index unit = i % units;
    const auto input = [&](int gate) { return inputs[gate] + (b_ih ? b_ih[gate * units + unit] : 0); };
    const auto hidden = [&](int gate) { return hiddens[gate] + (b_hh ? b_hh[gate * units + unit] : 0); };
    const auto both = [&](int gate) { return input(gate) + hidden(gate); };
    const bool counts = !valid || valid[i / units];

    A result;
    if (mode == LSTM) {
      const A in = sums[0] = both(0), forget = sums[1] = both(1);
      const A candidate = sums[2] = both(2), shown = sums[3] = both(3);
      const A memory = sigmoid(forget) * c[i] + sigmoid(in) * tanh(candidate);
      next_c[i] = counts ? memory : c[i];
      result = sigmoid(shown) * tanh(memory);
    } else if (mode == GRU) {
      const A fresh = sums[0] = input(2), reset = sums[1] = both(0);
      const A update = sums[2] = both(1), hidden_new = sums[3] = hidden(2);
      result = sigmoid(-update) * tanh(fresh + sigmoid(reset) * hidden_new) + sigmoid(update) * h[i];
    } else {
      const A sum = sums[0] = both(0);
      result = mode == RNN_TANH ? tanh(sum) : sum <= 0 ? 0 : sum;
    }
    next_h[i] = counts ? result : h[i];
    out[i] = T(counts ? result : A(0));
  }
}

// The gradient of the next h is `dh + through_weights`. `dh` and `dc` are replaced by those of this step's h
// and c, without what reaches h through the weights. Only a GRU's `d_hidden` differs from `d_input`, and so
// only a GRU writes it.
template <typename T>
__global__ void cell_backward(In<T> d_out, Out<Acc<T>> d_input, Out<Acc<T>> d_hidden, Out<Acc<T>> dh,
                              Out<Acc<T>> dc, Optional<Acc<T>> through_weights, In<Acc<T>> all_sums,
                              In<Acc<T>> h, In<Acc<T>> c, Optional<bool> valid, Index size, Index units,
                              int mode) {
  using A = Acc<T>;
  for (Index i = first_item(); i < size; i += item_step()) {
    const Gates<const A> sums(all_sums, count_sums(mode), i, units);
    const Gates<A> d_inputs(d_input, count_gates(mode), i, units);
    const bool counts = !valid || valid[i / units];
    const auto counted = [&](A gradient) { return counts ? gradient : 0; };
    const A carried = dh[i] + (through_weights ? through_weights[i] : 0), g = carried + A(d_out[i]);

    A direct = 0;
    if (mode == LSTM) {
      const A in = sigmoid(sums[0]), forget = sigmoid(sums[1]), candidate = tanh(sums[2]);
      const A memory = forget * c[i] + in * candidate;
      const A d_memory = dc[i] + g * sigmoid(sums[3]) * tanh_slope(memory);
      d_inputs[0] = counted(sigmoid_slope(sums[0]) * candidate * d_memory);
      d_inputs[1] = counted(sigmoid_slope(sums[1]) * c[i] * d_memory);
      d_inputs[2] = counted(tanh_slope(sums[2]) * in * d_memory);
      d_inputs[3] = counted(sigmoid_slope(sums[3]) * tanh(memory) * g);
      if (counts) dc[i] = d_memory * forget;
    } else if (mode == GRU) {
      const Gates<A> d_hiddens(d_hidden, 3, i, units);
      const A reset = sigmoid(sums[1]), candidate = sums[0] + reset * sums[3];
      const A d_fresh = g * sigmoid(-sums[2]) * tanh_slope(candidate);
      d_inputs[0] = d_hiddens[0] = counted(sigmoid_slope(sums[1]) * sums[3] * d_fresh);
      d_inputs[1] = d_hiddens[1] = counted(sigmoid_slope(sums[2]) * (h[i] - tanh(candidate)) * g);
      d_inputs[2] = counted(d_fresh);
      d_hiddens[2] = counted(d_fresh * reset);
      direct = g * sigmoid(sums[2]);
    } else {
      d_inputs[0] = counted(mode == RNN_TANH ? g * tanh_slope(sums[0]) : sums[0] <= 0 ? 0 : g);
    }
    dh[i] = counts ? direct : carried;
  }
}
