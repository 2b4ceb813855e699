// For kernels that reduce along rows, launched with launch.per_row. The blockDim.x threads of a team share a
// row. A team is a power of two: either part of a warp, or the whole block.

constexpr int WARP = 32;

__device__ inline Index first_row() { return Index(blockIdx.x) * blockDim.y + threadIdx.y; }
__device__ inline Index row_step() { return Index(gridDim.x) * blockDim.y; }

struct Sum {
  template <typename A>
  __device__ A operator()(A a, A b) const { return a + b; }
};

struct Max {
  template <typename A>
  __device__ A operator()(A a, A b) const { return beats(b, a) ? b : a; }
};

// Combines one value from each thread of the team, in a fixed order. All must call it, and all get the result.
template <typename A, typename Combine>
__device__ A reduce_team(A value, Combine combine) {
  // Teams in one warp may be on different branches, so each names only its own lanes.
  const int lanes = min(int(blockDim.x), WARP);
  const unsigned team_mask = ~0u >> (WARP - lanes) << (threadIdx.y * lanes % WARP);
  for (int distance = 1; distance < lanes; distance *= 2)
    value = combine(value, __shfl_xor_sync(team_mask, value, distance));
  if (blockDim.x <= WARP) return value;

  __shared__ A of_warp[32];
  if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
  __syncthreads();
  value = of_warp[0];
  for (int warp = 1; warp < blockDim.x / WARP; warp++) value = combine(value, of_warp[warp]);
  __syncthreads();  // before the next call overwrites of_warp
  return value;
}
