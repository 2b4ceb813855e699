// For kernels that work on many arrays, through a table that kernels/tables.py describes. A block takes one
// chunk of one row, and a thread takes a pack of WIDE elements at a time.

using Address = unsigned long long;

// The table has `rows` of `width` entries, and a chunk has up to `length` elements. Gradients lie elsewhere
// in every step, so one column may come here, where it needs no upload. CUDA allows 4 KB of arguments.
struct Layout {
  Index entries[448];
  __device__ Index rows() const { return entries[0]; }
  __device__ Index width() const { return entries[1]; }
  __device__ Index length() const { return entries[2]; }
  __device__ Index moving_column() const { return entries[3]; }  // or -1
  __device__ Address moving(Index row) const { return moving_column() == -1 ? 0 : entries[4 + row]; }
};

struct Chunk {
  const Address* entries;  // those after the row's first chunk and size
  Index row = 0, size, begin, end;  // the chunk is from `begin` to `end` of arrays of `size`
  Index moving_column;
  Address moving;

  __device__ Chunk(const Address* table, const Layout& layout) {
    // The last row that starts no later than this block's chunk.
    for (Index count = layout.rows(); count != 1; count -= count / 2)
      if (table[(row + count / 2) * layout.width()] <= blockIdx.x) row += count / 2;
    const Address* own = table + row * layout.width();
    entries = own + 2;
    begin = (Index(blockIdx.x) - Index(own[0])) * layout.length();
    size = Index(own[1]);
    end = min(begin + layout.length(), size);
    moving_column = layout.moving_column();
    moving = layout.moving(row);
  }

  template <typename T>
  __device__ T* array(int column) const {
    return reinterpret_cast<T*>(column == moving_column ? moving : entries[column]);
  }

  // Calls `visit(i)` with the start of each of this thread's packs.
  template <typename Visit>
  __device__ void each_pack(Visit visit) const {
    for (Index i = begin + WIDE * threadIdx.x; i < end; i += WIDE * blockDim.x) visit(i);
  }

  // The pack at `i` of a column's array of T. Zeros stand in past its end, and for an array that is null.
  template <typename T>
  __device__ Pack<Acc<T>, WIDE> load(int column, Index i) const {
    if (!array<T>(column)) return {};
    return load_pack<Acc<T>, WIDE>(array<T>(column) + i, size - i);
  }

  template <typename T>
  __device__ void store(int column, Index i, const Pack<Acc<T>, WIDE>& values) const {
    if (array<T>(column)) store_pack(array<T>(column) + i, size - i, values);
  }
};

// A running Euclidean norm that cannot leave the range. A double holds the square of any float.
template <typename A>
struct RunningNorm {
  __device__ static double term(A x) { return double(x) * double(x); }
  __device__ double operator()(double a, double b) const { return a + b; }
  __device__ static double value(double total) { return sqrt(total); }
};

template <>
struct RunningNorm<double> {
  __device__ static double term(double x) { return fabs(x); }
  __device__ double operator()(double a, double b) const { return hypot(a, b); }
  __device__ static double value(double total) { return total; }
};
