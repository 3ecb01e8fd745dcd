// One block's tile of a float32 matrix product. Convolutions differ only in how their operands
// are located, so no patch is ever written to global memory.

// Where an operand's element is. One that is not `real` lies in the padding and reads as zero.
struct Place {
  Index offset;
  bool real;
};

using Four = Vec<float, 4>;

template <int W>
INLINE void start_copy(float* target, const float* source, bool real) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(
                   u32(__cvta_generic_to_shared(target))),
               "l"(source), "n"(4 * W), "r"(real ? 4 * W : 0));
#else
  using Chunk = Vec<float, W>;
  *reinterpret_cast<Chunk*>(target) = real ? *reinterpret_cast<const Chunk*>(source) : Chunk{};
#endif
}

INLINE void close_copy_group() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;");
#endif
}

template <int UNFINISHED>
INLINE void await_copy_groups() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(UNFINISHED) : "memory");
#endif
  __syncthreads();
}

// ROWS by DEPTH elements of an operand with LENGTH rows, in shared memory. They keep the order
// they have in global memory: with ALONG_K, a row's terms are neighbours. W are copied at a time.
template <Index LENGTH, int ROWS_, int DEPTH_, bool ALONG_K_, int W>
struct Panel {
  static constexpr int ROWS = ROWS_, DEPTH = DEPTH_;
  static constexpr bool ALONG_K = ALONG_K_;
  // The padding spreads neighbouring lines over the memory banks.
  static constexpr int LINE = ALONG_K ? DEPTH : ROWS, PITCH = LINE + (ALONG_K ? 4 : 8);
  static constexpr int SIZE = ROWS * DEPTH / LINE * PITCH;

  static INLINE int at(int row, int k) { return ALONG_K ? row * PITCH + k : k * PITCH + row; }

  template <Index K, class Source, class Locate>
  static INLINE void fill(float* panel, Source source, Locate locate, Index top, Index k_first) {
    constexpr u32 ACROSS = LINE / W, LINES = ROWS * DEPTH / LINE, AT_ONCE = THREADS / ACROSS;
    const u32 along = threadIdx.x % ACROSS * W;
    EACH(turn, (LINES + AT_ONCE - 1) / AT_ONCE) {
      const u32 line = threadIdx.x / ACROSS + turn * AT_ONCE;
      if (LINES < AT_ONCE && line >= LINES) break;
      const Index i = top + (ALONG_K ? line : along), k = k_first + (ALONG_K ? along : line);
      const Place place = locate(i, k);
      const bool real = place.real & (LENGTH % ROWS == 0 | i < LENGTH) & (K % DEPTH == 0 | k < K);
      start_copy<W>(panel + line * PITCH + along,
                    source.template at<W>(real ? place.offset : 0).lane, real);
    }
  }

  // Threads share the rows in bands of `4 * threads`. This is a thread's `i`th row in a band.
  static INLINE int owned(int thread, int threads, int i) {
    return ALONG_K ? thread + i * threads : 4 * thread + i;
  }

  // Read terms `k` to `k + 4` of a thread's four rows in a band, as `values[row][term]`.
  static INLINE void read(const float* panel, int thread, int threads, int band, int k,
                          float (&values)[4][4]) {
    EACH(i, 4) {
      const int row = 4 * threads * band + owned(thread, threads, ALONG_K ? i : 0);
      const Four four = *reinterpret_cast<const Four*>(panel + at(row, ALONG_K ? k : k + i));
      EACH(j, 4) (ALONG_K ? values[i][j] : values[j][i]) = four[j];
    }
  }
};

// Each thread sums TM by TN results. If that leaves threads over, SLICES groups share the terms.
template <class A, class B, int TM, int TN>
struct Float32Sums {
  static constexpr int DOWN = A::ROWS / TM, ACROSS = B::ROWS / TN;
  static constexpr int SLICES = THREADS / (DOWN * ACROSS), BANDS = TM / 4;
  float sums[TM][TN] = {};
  // Shared memory is fastest if, in both panels, pairs of threads read the same address.
  const int y = threadIdx.x / (2 * ACROSS) % (DOWN / 2) * 2 + threadIdx.x % 2;
  const int x = threadIdx.x / 2 % ACROSS, slice = threadIdx.x / (DOWN * ACROSS) % SLICES;

  INLINE void add(const float* left, const float* right) {
    EACH(turn, A::DEPTH / (4 * SLICES)) {
      const int k = 4 * (turn * SLICES + slice);
      float a[TM / 4][4][4], b[4][4];
      EACH(band, TM / 4) A::read(left, y, DOWN, band, k, a[band]);
      EACH(band, TN / 4) {
        B::read(right, x, ACROSS, band, k, b);
        EACH(term, 4) EACH(i, TM) EACH(j, 4) {
          float& sum = sums[i][4 * band + j];
          sum = fmaf(a[i / 4][i % 4][term], b[j][term], sum);
        }
      }
    }
  }

  // Write one band of the tile's rows, as `results[slice][row][column]`.
  INLINE void write(float* results, int pitch, int band) const {
    EACH(i, 4) EACH(group, TN / 4) {
      float* line = results + (slice * 4 * DOWN + A::owned(y, DOWN, i)) * pitch;
      line += 4 * ACROSS * group;
      Four four;
      EACH(j, 4) four[j] = sums[4 * band + i][4 * group + j];
      if (B::ALONG_K) EACH(j, 4) line[B::owned(x, ACROSS, j)] = four[j];
      else *reinterpret_cast<Four*>(line + 4 * x) = four;
    }
  }
};

// Sum `turns` panels' worth of terms from `k_first` on, for the tile at row `top` and column
// `side`. `finish(m, n, values)` gets each W neighbouring results that lie inside M by N.
template <Index M, Index N, Index K, class A, class B, class Sums, int STAGES, int W, class Left,
          class LocateLeft, class Right, class LocateRight, class Finish>
INLINE void multiply(char* shared, Index top, Index side, Index k_first, Index turns, Left left,
                     LocateLeft locate_left, Right right, LocateRight locate_right, Finish finish) {
  float* const memory = reinterpret_cast<float*>(shared);
  constexpr int STAGE = A::SIZE + B::SIZE;
  const auto fetch = [&](Index turn, int stage) {
    if (turn < turns) {
      const Index k = k_first + turn * A::DEPTH;
      A::template fill<K>(memory + stage * STAGE, left, locate_left, top, k);
      B::template fill<K>(memory + stage * STAGE + A::SIZE, right, locate_right, side, k);
    }
    close_copy_group();
  };

  Sums sums;
  _Pragma("unroll 1") for (int stage = 0; stage < STAGES - 1; ++stage) fetch(stage, stage);
  int stage = 0;
  _Pragma("unroll 1") for (Index turn = 0; turn < turns; ++turn) {
    await_copy_groups<STAGES - 2>();
    fetch(turn + STAGES - 1, (stage ? stage : STAGES) - 1);
    sums.add(memory + stage * STAGE, memory + stage * STAGE + A::SIZE);
    stage = stage + 1 < STAGES ? stage + 1 : 0;
  }

  // Results pass through shared memory, where slices meet and neighbours go to neighbours.
  constexpr u32 BAND = A::ROWS / Sums::BANDS, PITCH = B::ROWS + 4;
  EACH(band, Sums::BANDS) {
    __syncthreads();
    sums.write(memory, PITCH, band);
    __syncthreads();
    _Pragma("unroll 1") for (u32 e = threadIdx.x * W; e < BAND * B::ROWS; e += THREADS * W) {
      const u32 row = e / B::ROWS, column = e % B::ROWS;
      const Index m = top + band * BAND + row, n = side + column;
      if (m >= M || n >= N) continue;
      const auto* parts = reinterpret_cast<const Vec<float, W>*>(memory + row * PITCH + column);
      Vec<float, W> total = parts[0];
      EACH(slice, Sums::SLICES - 1) {
        const Vec<float, W> part = parts[(slice + 1) * BAND * PITCH / W];
        EACH(j, W) total[j] += part[j];
      }
      finish(m, n, total);
    }
  }
}
