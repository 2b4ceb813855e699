// The part of CUDA C that needs no #include. Like NVRTC, it comes without a C or C++ library.
#pragma once
#include "emulator_abi.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks run one at a time, so one static copy serves them all.
#define __shared__ static

// The runtime does change these. Calling them const keeps reads of them out of the memory checks.
extern "C" const dim3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 32;
using size_t = unsigned long;

// clang-format off
struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(16) double2 { double x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
// clang-format on

// Mathematics.

#define EMULATOR_MATH(name)                                       \
  inline float name##f(float x) { return __builtin_##name##f(x); } \
  inline float name(float x) { return __builtin_##name##f(x); }    \
  inline double name(double x) { return __builtin_##name(x); }
EMULATOR_MATH(cos)
EMULATOR_MATH(cosh)
template <typename T> T cospi(T x) { return T(__builtin_cos(3.141592653589793 * x)); }
EMULATOR_MATH(erf)
EMULATOR_MATH(erfc)
EMULATOR_MATH(exp)
EMULATOR_MATH(expm1)
EMULATOR_MATH(fabs)
EMULATOR_MATH(floor)
EMULATOR_MATH(log)
EMULATOR_MATH(log1p)
EMULATOR_MATH(sin)
EMULATOR_MATH(sqrt)
EMULATOR_MATH(tanh)

inline float hypot(float a, float b) { return __builtin_hypotf(a, b); }
inline double hypot(double a, double b) { return __builtin_hypot(a, b); }
inline float pow(float a, float b) { return __builtin_powf(a, b); }
inline double pow(double a, double b) { return __builtin_pow(a, b); }
inline float rsqrt(float x) { return 1 / sqrt(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline bool isnan(double x) { return x != x; }
inline bool isfinite(double x) { return __builtin_isfinite(x); }

// As in CUDA, a NaN loses to any number.
template <typename T>
T min(T a, T b) { return b < a || a != a ? b : a; }
template <typename T>
T max(T a, T b) { return b > a || a != a ? b : a; }

// Cooperation between threads. The line tells one barrier or shuffle from another.

inline void __syncthreads(int line = __builtin_LINE()) { emulator::barrier(line); }
inline void __syncwarp(unsigned mask = ~0u, int line = __builtin_LINE()) { emulator::warp_barrier(mask, line); }

template <typename T>
T __shfl_sync(unsigned mask, T value, int source, int width = warpSize, int line = __builtin_LINE()) {
  static_assert(sizeof(T) <= 8, "a shuffle moves at most 8 bytes");
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  bits = emulator::exchange(mask, bits, emulator::lane() / width * width + (source & (width - 1)), line);
  __builtin_memcpy(&value, &bits, sizeof(T));
  return value;
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = warpSize, int line = __builtin_LINE()) {
  return __shfl_sync(mask, value, emulator::lane() ^ (flip < width ? flip : 0), width, line);
}

template <typename T>
T __shfl_down_sync(unsigned mask, T value, int delta, int width = warpSize, int line = __builtin_LINE()) {
  const int own = emulator::lane() % width;
  return __shfl_sync(mask, value, own + delta < width ? own + delta : own, width, line);
}

// An atomic reports itself as one access, so its own load and store go unchecked.
#define EMULATOR_ATOMIC(name, result)                                                \
  template <typename T, typename Value>                                              \
  __attribute__((no_sanitize("thread"), noinline)) T name(T* address, Value value) { \
    emulator::check_atomic(address, sizeof(T), __builtin_return_address(0));         \
    const T old = *address;                                                          \
    *address = result;                                                               \
    return old;                                                                      \
  }
EMULATOR_ATOMIC(atomicAdd, old + T(value))
EMULATOR_ATOMIC(atomicAnd, old & T(value))
EMULATOR_ATOMIC(atomicOr, old | T(value))
EMULATOR_ATOMIC(atomicMin, min(old, T(value)))
EMULATOR_ATOMIC(atomicMax, max(old, T(value)))
EMULATOR_ATOMIC(atomicExch, T(value))

// The compiler describes each kernel's parameters, so that a launch can be checked against them.

struct __half;
struct __nv_bfloat16;

namespace emulator {

template <typename T>
constexpr Parameter describe = {"struct", sizeof(T), false};
template <typename T>
constexpr Parameter describe<const T> = describe<T>;
template <typename T>
constexpr Parameter describe<T*> = {describe<T>.dtype, describe<T>.size, true};

#define EMULATOR_DTYPE(type, name, size) template <> inline constexpr Parameter describe<type> = {name, size, false};
EMULATOR_DTYPE(void, "void", 0)
EMULATOR_DTYPE(bool, "bool", 1)
EMULATOR_DTYPE(signed char, "int8", 1)
EMULATOR_DTYPE(short, "int16", 2)
EMULATOR_DTYPE(int, "int32", 4)
EMULATOR_DTYPE(long long, "int64", 8)
EMULATOR_DTYPE(unsigned char, "uint8", 1)
EMULATOR_DTYPE(unsigned short, "uint16", 2)
EMULATOR_DTYPE(unsigned, "uint32", 4)
EMULATOR_DTYPE(unsigned long, "uint64", 8)
EMULATOR_DTYPE(unsigned long long, "uint64", 8)
EMULATOR_DTYPE(__half, "float16", 2)
EMULATOR_DTYPE(__nv_bfloat16, "bfloat16", 2)
EMULATOR_DTYPE(float, "float32", 4)
EMULATOR_DTYPE(double, "float64", 8)

// The linker's bounds for the zero-initialised statics, which are the __shared__ variables.
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

template <auto kernel>
struct Entry;

template <typename... Types, void (*kernel)(Types...)>
struct Entry<kernel> {
  template <int... i>
  __attribute__((no_sanitize("thread"))) static void call(void** arguments) {
    kernel(*static_cast<Types*>(arguments[i])...);
  }
  static constexpr Parameter parameters[] = {describe<Types>..., {}};
  static constexpr Kernel value = {call<__integer_pack(int(sizeof...(Types)))...>, parameters, __bss_start, _end};
};

}  // namespace emulator
