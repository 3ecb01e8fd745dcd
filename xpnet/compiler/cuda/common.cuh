// What every generated kernel starts with. THREADS and Index are defined before it.

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define EACH(i, count) UNROLL for (int i = 0; i < (count); ++i)
#ifdef CHECK_ACCESSES  // Tests define this, to hold each access to its own buffer.
#define CHECK(condition) if (!(condition)) __trap()
#else
#define CHECK(condition)
#endif

using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

// A kernel may start while the one before it still runs. It touches no memory until this returns.
INLINE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// W neighbouring elements, moved by one instruction.
template <class T, int W>
struct alignas(sizeof(T) * W < 16 ? sizeof(T) * W : 16) Vec {
  T lane[W];
  INLINE T& operator[](int j) { return lane[j]; }
  INLINE T operator[](int j) const { return lane[j]; }
};

template <int W, class T>
INLINE Vec<T, W> splat(T value) {
  Vec<T, W> result;
  EACH(j, W) result[j] = value;
  return result;
}

template <int W>
INLINE Vec<int, W> iota(Index first, Index step) {
  Vec<int, W> result;
  EACH(j, W) result[j] = int(first + j * step);
  return result;
}

// Elements `first` to `first + SIZE` of a buffer.
template <class T, u64 SIZE>
struct Array {
  T* data;
  Index first;

  template <int W>
  INLINE Vec<T, W>& at(Index i) const {
    CHECK(Index(i - first) + u64(W) <= SIZE && u64(data + (i - first)) % alignof(Vec<T, W>) == 0);
    return *reinterpret_cast<Vec<T, W>*>(data + (i - first));
  }

  template <int W>
  INLINE Vec<T, W> gather(Index i, Index step) const {
    Vec<T, W> result;
    EACH(j, W) result[j] = at<1>(i + j * step)[0];
    return result;
  }

  template <int W>
  INLINE void scatter(Index i, Index step, Vec<T, W> values) const {
    EACH(j, W) at<1>(i + j * step)[0] = values[j];
  }

  template <u64 LENGTH>
  INLINE Array<T, LENGTH> row(u64 number) const {
    CHECK((number + 1) * LENGTH <= SIZE);
    return {data + number * LENGTH, 0};
  }
};

template <class T>
INLINE T maximum(T a, T b) { return a > b || a != a ? a : b; }

template <class T>
INLINE T minimum(T a, T b) { return a < b || a != a ? a : b; }

template <class T>
INLINE T floor_divide(T a, T b) {
  if (b == 0) return 0;
  if (T(-1) < T(1) && b == T(-1)) return T(0 - u64(a));  // The lowest integer would overflow.
  return T(a / b - (a % b != 0 && (a < T(1)) != (b < T(1))));
}

// The first position from `low` to `high` at which `before` is false, or else `high`.
template <class Before>
INLINE Index search(Index low, Index high, Before before) {
  while (low < high) {
    const Index middle = low + (high - low) / 2;
    if (before(middle)) low = middle + 1; else high = middle;
  }
  return low;
}

// Reduce over groups of LANES threads that lie STEP apart, always in the same order. The whole
// block calls this, and the first thread of each group gets the result.
template <int LANES, int STEP, class T, int W, class Operation>
INLINE void combine(Vec<T, W>& total, char* shared, Operation operation) {
  constexpr int END = LANES * STEP, FAR = STEP > 32 ? STEP : 32;
  UNROLL for (int distance = STEP; distance < END && distance < 32; distance *= 2)
    EACH(j, W) total[j] = operation(total[j], T(__shfl_xor_sync(~0u, +total[j], distance)));
  if constexpr (END > FAR) {
    Vec<T, W>* totals = reinterpret_cast<Vec<T, W>*>(shared) + threadIdx.x;
    *totals = total;
    __syncthreads();
    if (threadIdx.x % END < STEP) {
      UNROLL for (int distance = FAR; distance < END; distance += FAR) {
        const Vec<T, W> other = totals[distance];
        EACH(j, W) total[j] = operation(total[j], other[j]);
      }
    }
    __syncthreads();
  }
}
