// Copies many arrays in one launch, converting their dtype and perhaps their layout on the way.
#include "common.cuh"
#include "packs.cuh"

// The table is an argument, so nothing has to be uploaded first. Arguments may take 4 KB.
struct Jobs {
  Index entries[480];
};

// A job's entries. The target is (count, rows, columns), and the source is (count, columns, rows).
enum Entry { FIRST_BLOCK, SOURCE, TARGET, SIZE, ROWS, COLUMNS, ENTRIES };

// A block copies up to `chunk` elements of one job. `from` and `to` only give the types.
template <typename T, typename U>
__global__ void copy_all(In<T> from, In<U> to, Jobs jobs, int count, Index chunk) {
  int job = 0;  // the last that starts no later than this block
  for (int left = count; left != 1; left -= left / 2)
    if (jobs.entries[(job + left / 2) * ENTRIES + FIRST_BLOCK] <= blockIdx.x) job += left / 2;
  const int at = job * ENTRIES;
  const T* source = reinterpret_cast<const T*>(jobs.entries[at + SOURCE]);
  U* target = reinterpret_cast<U*>(jobs.entries[at + TARGET]);
  const Index size = jobs.entries[at + SIZE], rows = jobs.entries[at + ROWS], columns = jobs.entries[at + COLUMNS];
  const Index begin = (blockIdx.x - jobs.entries[at + FIRST_BLOCK]) * chunk, end = min(begin + chunk, size);
  if (rows == 1) {
    for (Index i = begin + WIDE * threadIdx.x; i <= end - 1; i += WIDE * blockDim.x)
      store_pack(target + i, size - i, load_pack<Acc<T>, WIDE>(source + i, size - i));
  } else {
    for (Index i = begin + threadIdx.x; i < end; i += blockDim.x) {
      const Index line = i / columns, row = line % rows;
      target[i] = U(Acc<T>(source[(line - row) * columns + i % columns * rows + row]));
    }
  }
}
