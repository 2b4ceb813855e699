// Optimizer updates, each of all parameters in one launch. A row of the table has a parameter, its gradient,
// its master if it is 16-bit, and three arrays of state. `like` is empty, and only gives the type.
#include "common.cuh"
#include "packs.cuh"
#include "rows.cuh"
#include "tables.cuh"

// Unlike max and min, these keep a NaN.
template <typename A> __device__ A at_least(A x, A bound) { return beats(bound, x) ? bound : x; }
template <typename A> __device__ A at_most(A x, A bound) { return -at_least(-x, -bound); }
template <typename A> __device__ A within(A x, A limit) { return at_most(at_least(x, -limit), limit); }

// A finite gradient, held to where its square is finite too.
template <typename A>
__device__ A squarable(A g) {
  return isfinite(g) ? within(g, A(sizeof(A) == 4 ? 0x1p63 : 0x1p511)) : g;
}

// A CUDA graph freezes arguments, so there a kernel's options are `stored` in memory, in their order.
template <typename... Options>
__device__ void refresh(const double* stored, Options&... options) {
  if (stored) ((options = Options(*stored++)), ...);
}

// A running average. Its second factor is worked out in double, where 1 - 0.999 keeps its digits.
template <typename A>
struct Blend {
  A keep, gain;
  __device__ Blend(double beta) : keep(A(beta)), gain(A(1 - beta)) {}
  __device__ A of(A average, A x) const { return average * keep + gain * x; }
  __device__ A of_squares(A average, A x) const { return average * keep + gain * x * x; }
};

template <typename T>
struct Operands : Chunk {
  using A = Acc<T>;
  using Values = Pack<A, WIDE>;
  using Chunk::Chunk;
  static constexpr bool narrow = sizeof(T) == 2;

  // A weight that is not its master rounded has been overwritten, and the master must follow it.
  __device__ Values weights(Index i) const {
    Values w = load<T>(0, i);
    if (narrow) {
      const Values master = load<A>(2, i);
      Width<WIDE>::each([&](int k) { if (A(T(master.at[k])) == w.at[k]) w.at[k] = master.at[k]; });
    }
    return w;
  }

  __device__ void set_weights(Index i, const Values& w) const {
    store<T>(0, i, w);
    if (narrow) store<A>(2, i, w);
  }

  __device__ Values grads(Index i, bool wide) const {
    return narrow && wide ? load<A>(1, i) : load<T>(1, i);
  }

  __device__ bool has_state(int n) const { return array<A>(3 + n) != nullptr; }
  __device__ Values state(int n, Index i) const { return load<A>(3 + n, i); }
  __device__ void set_state(int n, Index i, const Values& x) const { store<A>(3 + n, i, x); }

  // Applies `rule(weight, gradient, state, state, state)` to every element of the chunk.
  template <typename Rule>
  __device__ void update(bool wide, bool maximize, A decay, Rule rule) const {
    each_pack([&](Index i) {
      Values w = weights(i), g = grads(i, wide), a = state(0, i), b = state(1, i), c = state(2, i);
      Width<WIDE>::each([&](int k) {
        const A grad = maximize ? -g.at[k] : g.at[k];
        rule(w.at[k], decay != 0 ? grad + decay * w.at[k] : grad, a.at[k], b.at[k], c.at[k]);
      });
      set_weights(i, w);
      set_state(0, i, a);
      set_state(1, i, b);
      set_state(2, i, c);
    });
  }
};

template <typename T>
__global__ void sgd(In<T> like, In<Address> table, Layout layout, Optional<double> stored, bool wide,
                    bool maximize, Acc<T> decay, Acc<T> lr, Acc<T> momentum, double dampening, bool nesterov)
                    {
  refresh(stored, wide, maximize, decay, lr, momentum, dampening, nesterov);
  using A = Acc<T>;
  const Operands<T> x(table, layout);
  const bool has_momentum = x.has_state(0);
  const A gain = A(1 - dampening);
  x.update(wide, maximize, decay, [&](A& w, A g, A& velocity, A&, A&) {
    if (has_momentum) {
      velocity = velocity * momentum + gain * g;
      g = nesterov ? g + momentum * velocity : velocity;
    }
    w -= lr * g;
  });
}

template <typename T>
__global__ void adam(In<T> like, In<Address> table, Layout layout, Optional<double> stored, bool wide,
                     bool maximize, Acc<T> decay, Acc<T> shrink, Acc<T> lr, double beta1, double beta2,
                     Acc<T> eps) {
  refresh(stored, wide, maximize, decay, shrink, lr, beta1, beta2, eps);
  using A = Acc<T>;
  const Operands<T> x(table, layout);
  const bool amsgrad = x.has_state(2);
  const Blend<A> first(beta1), second(beta2);
  x.update(wide, maximize, decay, [&](A& w, A g, A& mean, A& square, A& peak) {
    g = squarable(g);
    mean = first.of(mean, g);
    square = second.of_squares(square, g);
    peak = amsgrad ? at_least(peak, square) : square;
    w = w * shrink - mean / (sqrt(peak) + eps) * lr;
  });
}

template <typename T>
__global__ void adagrad(In<T> like, In<Address> table, Layout layout, Optional<double> stored, bool wide,
                        bool maximize, Acc<T> decay, Acc<T> lr, Acc<T> eps) {
  refresh(stored, wide, maximize, decay, lr, eps);
  using A = Acc<T>;
  Operands<T>(table, layout).update(wide, maximize, decay, [&](A& w, A g, A& total, A&, A&) {
    g = squarable(g);
    total = at_most(total, A(sizeof(A) == 4 ? 0x1p127 : 0x1p1023)) + g * g;  // with room for this square
    w -= g / (sqrt(total) + eps) * lr;
  });
}

template <typename T>
__global__ void rmsprop(In<T> like, In<Address> table, Layout layout, Optional<double> stored, bool wide,
                        bool maximize, Acc<T> decay, Acc<T> lr, double alpha, Acc<T> momentum, Acc<T> eps) {
  refresh(stored, wide, maximize, decay, lr, alpha, momentum, eps);
  using A = Acc<T>;
  const Operands<T> x(table, layout);
  const bool centered = x.has_state(2);
  const Blend<A> blend(alpha);
  x.update(wide, maximize, decay, [&](A& w, A g, A& square, A& velocity, A& mean) {
    g = squarable(g);
    square = blend.of_squares(square, g);
    mean = blend.of(mean, g);
    const A variance = centered ? at_least(square - mean * mean, A(0)) : square;
    velocity = velocity * momentum + g / (sqrt(variance) + eps);
    w -= lr * velocity;
  });
}

template <typename A>
__device__ A lamb_direction(A w, A mean, A square, A eps, A correction, A decay) {
  const A direction = mean / (sqrt(square) + eps) * correction;
  return decay != 0 ? direction + decay * w : direction;
}

// Moves the moments, and leaves running norms for each chunk: all the weights', then all the directions'.
template <typename T>
__global__ void lamb_moments(In<T> like, In<Address> table, Layout layout, bool wide, Out<double> totals,
                             Acc<T> rescale, Acc<T> clip, double beta1, double beta2, Acc<T> eps,
                             Acc<T> correction, Acc<T> decay) {
  using A = Acc<T>;
  const Operands<T> x(table, layout);
  const Blend<A> first(beta1), second(beta2);
  const RunningNorm<A> norm;
  double size = 0, length = 0;
  x.each_pack([&](Index i) {
    auto w = x.weights(i), grad = x.grads(i, wide), mean = x.state(0, i), square = x.state(1, i);
    Width<WIDE>::each([&](int k) {
      const A g = squarable(within(rescale * grad.at[k], clip));
      mean.at[k] = first.of(mean.at[k], g);
      square.at[k] = second.of_squares(square.at[k], g);
      const A direction = lamb_direction(w.at[k], mean.at[k], square.at[k], eps, correction, decay);
      size = norm(size, norm.term(w.at[k]));
      if (i + k < x.size) length = norm(length, norm.term(direction));  // padding gives 0 / 0 if eps is 0
    });
    x.set_state(0, i, mean);
    x.set_state(1, i, square);
  });
  size = reduce_team(size, norm);
  length = reduce_team(length, norm);
  if (threadIdx.x == 0) {
    totals[blockIdx.x] = size;
    totals[Index(gridDim.x) + blockIdx.x] = length;
  }
}

// Working the direction out again moves less memory than keeping it would.
template <typename T>
__global__ void lamb_weights(In<T> like, In<Address> table, Layout layout, bool wide, In<double> norms,
                             Acc<T> eps, Acc<T> correction, Acc<T> decay, Acc<T> lr, Acc<T> lower,
                             Acc<T> upper) {
  using A = Acc<T>;
  const Operands<T> x(table, layout);
  A size = at_most(at_least(A(norms[x.row]), lower), upper), length = A(norms[layout.rows() + x.row]);
  if (size == 0 || length == 0) size = length = 1;
  x.each_pack([&](Index i) {
    auto w = x.weights(i), mean = x.state(0, i), square = x.state(1, i);
    Width<WIDE>::each([&](int k) {
      w.at[k] -= lamb_direction(w.at[k], mean.at[k], square.at[k], eps, correction, decay) / length * (lr * size);
    });
    x.set_weights(i, w);
  });
}
