// The elementwise activations, with the limits and corners of their references in minigrad.nn.
// Every thread takes the same branch of the switch, once per pack, so one compilation serves them all.
#include "common.cuh"
#include "packs.cuh"

// activations.py reads this list. `a`, `b` and `c` below are an activation's options, in the order given there.
enum Kind {
  RELU, LEAKY_RELU, HARDTANH, HARDSIGMOID, HARDSWISH, HARDSHRINK, SOFTSHRINK, THRESHOLD, SIGMOID, TANH,
  GELU, GELU_TANH, SILU, LOGSIGMOID, SOFTPLUS, MISH, ELU, SOFTSIGN, TANHSHRINK
};

// Beyond this every gate is exactly 0 or 1. Clipping there avoids `inf * 0`.
constexpr int FAR = 1000;
constexpr double ROOT_HALF = 0.7071067811865476, BELL_HEIGHT = 0.3989422804014327;
// (1 + tanh(u)) / 2 cancels for negative u, so it is computed as sigmoid(2u).
constexpr double LINEAR = 4 * BELL_HEIGHT, CUBIC = 0.044715 * LINEAR;

// Unlike `min` and `max`, these keep NaN.
template <typename A> __device__ A at_least(A x, A low) { return x < low ? low : x; }
template <typename A> __device__ A at_most(A x, A high) { return x > high ? high : x; }
template <typename A> __device__ A clip(A x, A low, A high) { return at_most(at_least(x, low), high); }
template <typename A> __device__ A near(A x) { return clip(x, A(-FAR), A(FAR)); }
template <typename A> __device__ A gated(A x, A gate) { return at_least(x, A(-FAR)) * gate; }

template <typename A> __device__ A leak(A x, A slope) { return slope == 0 ? 0 : x * slope; }
template <typename A> __device__ A ramp(A x) { return clip(x + 3, A(0), A(6)) * A(1. / 6); }
template <typename A> __device__ A sigmoid(A x) { return 1 / (1 + exp(-x)); }
template <typename A> __device__ A softplus(A x) { return at_least(x, A(0)) + log1p(exp(-fabs(x))); }
template <typename A> __device__ A normal_cdf(A x) { return erfc(x * A(-ROOT_HALF)) / 2; }

template <typename A>
__device__ A sigmoid_slope(A x) {
  const A e = exp(-fabs(x));
  return e / ((1 + e) * (1 + e));
}

// The slope of `x * sigmoid(u)`, where `growth` is x times the slope of u.
template <typename A>
__device__ A gated_slope(A u, A growth) {
  const A e = exp(-fabs(u)), larger = 1 / (1 + e);
  return (u > 0 ? larger : e * larger) + growth * e * larger * larger;
}

// tanh(softplus(x)) is n / (n + 2), with n = e (e + 2) and e = exp(x). By this x it is 1, and n still finite.
constexpr int MISH_TOP = 40;

template <typename A>
__device__ A mish(A x) {
  const A e = exp(at_most(x, A(MISH_TOP))), n = e * (e + 2);
  return gated(x, n / (n + 2));
}

template <typename A>
__device__ A mish_slope(A x) {
  x = clip(x, A(-FAR), A(MISH_TOP));
  const A e = exp(x), n = e * (e + 2), share = 1 / (n + 2);
  return n * share + 4 * x * (e * share) * ((e + 1) * share);
}

// The difference cancels near 0. There, tanh(x) = x / (1 + p / q), with a continued fraction for p / q.
template <typename A>
__device__ A tanhshrink(A x) {
  A p = 0, q = 1;
#pragma unroll
  for (int odd = 19; odd > 1; odd -= 2) {
    const A next = odd * q + p;
    p = x * x * q;
    q = next;
  }
  return x * x < 1 ? x * (p / (p + q)) : x - tanh(x);
}

template <typename A, int N>
__device__ void activate(int kind, A (&xs)[N], A a, A b, A c) {
  const auto each = [&](auto formula) {
#pragma unroll
    for (A& x : xs) x = formula(x);
  };
  switch (kind) {
    case RELU: return each([](A x) { return at_least(x, A(0)); });
    case LEAKY_RELU: return each([=](A x) { return x <= 0 ? leak(x, a) : x; });
    case HARDTANH: return each([=](A x) { return clip(x, a, b); });
    case HARDSIGMOID: return each([](A x) { return ramp(x); });
    case HARDSWISH: return each([](A x) { return gated(x, ramp(x)); });
    case HARDSHRINK: return each([=](A x) { return fabs(x) <= a ? 0 : x; });
    case SOFTSHRINK: return each([=](A x) { return x - clip(x, -a, a); });
    case THRESHOLD: return each([=](A x) { return x <= a ? b : x; });
    case SIGMOID: return each([](A x) { return sigmoid(x); });
    case GELU: return each([](A x) { return gated(x, normal_cdf(x)); });
    case GELU_TANH: return each([](A x) { return gated(x, sigmoid(x * (A(LINEAR) + A(CUBIC) * x * x))); });
    case SILU: return each([](A x) { return gated(x, sigmoid(x)); });
    case LOGSIGMOID: return each([](A x) { return -softplus(-x); });
    case SOFTPLUS: return each([=](A x) { return x * a > b ? x : softplus(x * a) / a; });
    case MISH: return each([](A x) { return mish(x); });
    case ELU: return each([=](A x) { return x > 0 ? x * a : b * expm1(x / c); });
    case SOFTSIGN: return each([](A x) { x = clip(x, A(-1e30), A(1e30)); return x / (1 + fabs(x)); });
    case TANHSHRINK: return each([](A x) { return tanhshrink(x); });
  }
}

template <typename A, int N>
__device__ void differentiate(int kind, A (&gs)[N], const A (&xs)[N], A a, A b, A c) {
  const auto each = [&](auto formula) {
#pragma unroll
    for (int k = 0; k < N; k++) gs[k] = formula(gs[k], xs[k]);
  };
  const auto times = [&](auto slope) { each([=](A g, A x) { return g * slope(x); }); };
  switch (kind) {
    case RELU:
    case THRESHOLD: return each([=](A g, A x) { return x <= a ? 0 : g; });
    case LEAKY_RELU: return each([=](A g, A x) { return x > 0 ? g : leak(g, a); });
    case HARDTANH: return each([=](A g, A x) { return x <= a || x >= b ? 0 : g; });
    case HARDSIGMOID: return each([](A g, A x) { return fabs(x) >= 3 ? 0 : g * A(1. / 6); });
    case HARDSWISH: return each([](A g, A x) { return x <= -3 ? 0 : x >= 3 ? g : g * (x + A(1.5)) * A(1. / 3); });
    case HARDSHRINK: return each([=](A g, A x) { return fabs(x) <= a ? 0 : g; });
    case SIGMOID: return times([](A x) { return sigmoid_slope(x); });
    case TANH: return times([](A x) { return 4 * sigmoid_slope(2 * x); });
    case GELU: return times([](A x) { return normal_cdf(x) + near(x) * A(BELL_HEIGHT) * exp(x * x / -2); });
    case GELU_TANH:
      return times([](A x) {
        x = near(x);
        const A cubic = A(CUBIC) * x * x;
        return gated_slope(x * (A(LINEAR) + cubic), x * (A(LINEAR) + 3 * cubic));
      });
    case SILU: return times([](A x) { return gated_slope(x, near(x)); });
    case LOGSIGMOID: return times([](A x) { return sigmoid(-x); });
    case SOFTPLUS: return times([=](A x) { return x * a > b ? 1 : sigmoid(x * a); });
    case MISH: return times([](A x) { return mish_slope(x); });
    case ELU: return times([=](A x) { return x > 0 ? a : b / c * exp(x / c); });
    case SOFTSIGN: return times([](A x) { x = 1 / (1 + fabs(x)); return x * x; });
    case TANHSHRINK: return times([](A x) { x = tanh(x); return x * x; });
  }
}

template <typename T>
__global__ void activation(Out<T> y, In<T> x, Index size, int kind, Acc<T> a, Acc<T> b, Acc<T> c) {
  for (Index i = first_item() * PACK<T>; i <= size - 1; i += item_step() * PACK<T>) {
    auto xs = load_pack<Acc<T>, PACK<T>>(x + i, size - i);
    activate(kind, xs.at, a, b, c);
    store_pack(y + i, size - i, xs);
  }
}

template <typename T>
__global__ void activation_backward(Out<T> dx, In<T> g, In<T> x, Index size, int kind, Acc<T> a, Acc<T> b, Acc<T> c) {
  for (Index i = first_item() * PACK<T>; i <= size - 1; i += item_step() * PACK<T>) {
    auto gs = load_pack<Acc<T>, PACK<T>>(g + i, size - i);
    auto xs = load_pack<Acc<T>, PACK<T>>(x + i, size - i);
    differentiate(kind, gs.at, xs.at, a, b, c);
    store_pack(dx + i, size - i, gs);
  }
}
