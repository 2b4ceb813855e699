// Dropout: drawing the mask, and applying it to values or to their gradients.
#include "common.cuh"
#include "packs.cuh"
#include "random.cuh"

template <typename Flag>
__global__ void draw_kept(Out<Flag> kept, Index size, Optional<Index> stored, Bits seed, Index limit) {
  if (stored) seed = *stored;
  for (Index i = first_item() * PACK<Flag>; i <= size - 1; i += item_step() * PACK<Flag>) {
    Pack<Flag> flags;
#pragma unroll
    for (int k = 0; k < PACK<Flag>; k++)
      flags.at[k] = unsigned(split_mix(seed, i / 2 + k / 2 + 1) >> k % 2 * 32) > unsigned(limit);
    store_pack(kept + i, size - i, flags);
  }
}

template <typename T>
__global__ void masked_scale(Out<T> y, In<T> x, In<bool> kept, Index size, Acc<T> scale) {
  for (Index i = first_item() * PACK<T>; i <= size - 1; i += item_step() * PACK<T>) {
    auto values = load_pack<Acc<T>, PACK<T>>(x + i, size - i);
    const auto flags = load_pack<bool, PACK<T>>(kept + i, size - i);
#pragma unroll
    for (int k = 0; k < PACK<T>; k++) values.at[k] = flags.at[k] ? values.at[k] * scale : 0;
    store_pack(y + i, size - i, values);
  }
}
