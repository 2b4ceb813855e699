// Vectorised access: a thread moves a Pack of neighbouring elements at once.

// Memory moves fastest 16 bytes at a time, which is this many elements. No access is wider.
template <typename T> constexpr int PACK = 16 / sizeof(T);

template <typename T, int N = PACK<T>>
struct __align__(N * sizeof(T) == 32 ? 16 : N * sizeof(T)) Pack {
  T at[N];
};

// Reads and converts N elements that are known to be there, and aligned.
template <typename A, int N, typename T>
__device__ Pack<A, N> load_whole(const T* from) {
  const Pack<T, N> stored = *reinterpret_cast<const Pack<T, N>*>(from);
  Pack<A, N> values;
#pragma unroll
  for (int k = 0; k != N; k++) values.at[k] = A(stored.at[k]);
  return values;
}

template <typename A, int N, typename T>
__device__ void store_whole(T* to, const Pack<A, N>& values) {
  Pack<T, N> stored;
#pragma unroll
  for (int k = 0; k != N; k++) stored.at[k] = T(values.at[k]);
  *reinterpret_cast<Pack<T, N>*>(to) = stored;
}

// Whether N elements can move in one access, when `count` are left.
template <int N, typename T>
__device__ bool is_whole(const T* address, Index count) {
  return count >= N && reinterpret_cast<unsigned long long>(address) % alignof(Pack<T, N>) == 0;
}

// Reads and converts up to `count` elements, at any alignment, and gives zeros for the rest.
template <typename A, int N, typename T>
__device__ Pack<A, N> load_pack(const T* from, Index count) {
  if (is_whole<N>(from, count)) return load_whole<A, N>(from);
  Pack<A, N> values;
#pragma unroll
  for (int k = 0; k != N; k++) values.at[k] = k < count ? A(from[k]) : A(0);
  return values;
}

template <typename A, int N, typename T>
__device__ void store_pack(T* to, Index count, const Pack<A, N>& values) {
  if (is_whole<N>(to, count)) return store_whole(to, values);
#pragma unroll
  for (int k = 0; k != N; k++)
    if (k < count) to[k] = T(values.at[k]);
}

// For rows, packs.py picks a width that every address allows, so that the loops need no checks of their own.
constexpr int WIDE = 4;

template <int N>
struct Width {
  template <typename Body>
  __device__ static void each(Body body) {
#pragma unroll
    for (int k = 0; k != N; k++) body(k);
  }

  template <typename A>
  __device__ Pack<A, N> repeat(A value) const {
    Pack<A, N> values;
#pragma unroll
    for (int k = 0; k != N; k++) values.at[k] = value;
    return values;
  }

  template <typename T>
  __device__ Pack<Acc<T>, N> load(const T* from) const { return load_whole<Acc<T>, N>(from); }

  // Writes `value_of(k)` for each lane.
  template <typename T, typename Value>
  __device__ void store(T* to, Value value_of) const {
    Pack<T, N> stored;
#pragma unroll
    for (int k = 0; k != N; k++) stored.at[k] = T(value_of(k));
    *reinterpret_cast<Pack<T, N>*>(to) = stored;
  }

  // Calls `body(i)` for the start of each of this thread's packs in a row that its team shares.
  template <typename Body>
  __device__ void share(Index length, Body body) const {
    for (Index i = Index(threadIdx.x) * N; i < length; i += Index(blockDim.x) * N) body(i);
  }
};

// Calls `body` with `width`, which is 1 or WIDE, as a type.
template <typename Body>
__device__ void with_width(int width, Body body) {
  if (width == WIDE) {
    body(Width<WIDE>());
  } else {
    body(Width<1>());
  }
}
