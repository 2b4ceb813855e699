// Looking up rows of a table, and adding their gradients up. A team of threads takes each id.
// Ids are checked before they get here. Even so, one that is out of range touches nothing in the table.
#include "common.cuh"
#include "packs.cuh"
#include "rows.cuh"

__device__ inline bool names_a_row(Index id, Index rows) { return 0 <= id && id < rows; }

// A copy of the ids with 0 for each bad one, which sets `fault`.
template <typename Id>
__global__ void flagged_ids(In<Id> ids, Out<Id> checked, Index count, Index rows, Out<int> faults, int fault) {
  for (Index i = first_item(); i < count; i += item_step()) {
    const bool good = names_a_row(ids[i], rows);
    checked[i] = good ? ids[i] : 0;
    if (!good) atomicOr(faults, fault);
  }
}

template <typename T>
__global__ void embedding(In<T> table, In<Index> ids, Out<T> y, Index count, Index rows, Index width) {
  for (Index i = first_row(); i < count; i += row_step()) {
    const Index id = ids[i];
    for (Index j = threadIdx.x * PACK<T>; j <= width - 1; j += blockDim.x * PACK<T>) {
      Pack<T> values = {};
      if (names_a_row(id, rows)) values = load_pack<T, PACK<T>>(table + id * width + j, width - j);
      store_pack(y + i * width + j, width - j, values);
    }
  }
}

// `total` starts as zeros. The order of the additions varies, so a repeated id's last bits may too.
template <typename T>
__global__ void embedding_backward(In<T> g, In<Index> ids, Out<Acc<T>> total, Index count, Index rows, Index width,
                                   Index padding) {
  for (Index i = first_row(); i < count; i += row_step()) {
    const Index id = ids[i];
    if (id == padding || !names_a_row(id, rows)) continue;
    for (Index j = threadIdx.x; j < width; j += blockDim.x)
      atomicAdd(total + id * width + j, Acc<T>(g[i * width + j]));
  }
}
