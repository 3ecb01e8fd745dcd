// The tensor cores' counterpart of Float32Sums in tiles.cuh. It needs sm_80 or later.

INLINE u32 round_to_tf32(float value) {
  u32 bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

// A warp adds the product of a 16 by 8 and an 8 by 8 matrix to `c`.
INLINE void add_product(float (&c)[4], const u32 (&a)[4], const u32 (&b)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// A warp sums FM by FN fragments of 16 by 8 results, which makes TM * TN for each thread.
template <class A, class B, int TM, int TN>
struct Tf32Sums {
  static constexpr int FN = B::ROWS < 32 ? B::ROWS / 8 : 4, FM = TM * TN / (4 * FN);
  static constexpr int DOWN = A::ROWS / (16 * FM), ACROSS = B::ROWS / (8 * FN);
  static constexpr int SLICES = THREADS / (32 * DOWN * ACROSS), BANDS = TM / 4;
  float sums[FM][FN][4] = {};
  const int group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
  const int x = threadIdx.x / 32 % ACROSS, y = threadIdx.x / (32 * ACROSS) % DOWN;
  const int slice = threadIdx.x / (32 * ACROSS * DOWN) % SLICES;

  INLINE void add(const float* left, const float* right) {
    EACH(turn, A::DEPTH / (8 * SLICES)) {
      const int k = 8 * (turn * SLICES + slice) + member;
      u32 a[4], b[FN][2];
      EACH(j, FN) EACH(e, 2)
        b[j][e] = round_to_tf32(right[B::at(8 * (x * FN + j) + group, k + 4 * e)]);
      EACH(i, FM) {
        const int row = 16 * (i * DOWN + y) + group;
        EACH(e, 4) a[e] = round_to_tf32(left[A::at(row + e % 2 * 8, k + e / 2 * 4)]);
        EACH(j, FN) add_product(sums[i][j], a, b[j]);
      }
    }
  }

  INLINE void write(float* results, int pitch, int band) const {
    EACH(i, FM / BANDS) EACH(j, FN) EACH(e, 4) {
      const int row = slice * (A::ROWS / BANDS) + 16 * (i * DOWN + y) + group + e / 2 * 8;
      results[row * pitch + 8 * (x * FN + j) + 2 * member + e % 2] = sums[band * FM / BANDS + i][j][e];
    }
  }
};
