// Runs CUDA kernels on the host. Each thread is a fiber, and blocks run one after another.

#include <math.h>
#include <string.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define CHECK(condition) ((condition) ? void() : shim::fail("failed: " #condition))
#define SHARED(name) char* const name = shim::shared

// A kernel's argument, which becomes a pointer to whatever the kernel expects.
struct Word {
  unsigned long long bits;
  template <class T>
  operator T*() { return reinterpret_cast<T*>(bits); }
};

struct Dimension { unsigned x; };
extern Dimension threadIdx, blockIdx;

namespace shim {
extern char* shared;
[[noreturn]] void fail(const char* reason);
void barrier(int threads);
unsigned long long exchange(unsigned long long bits, int lane);
}  // namespace shim

inline void __syncthreads() { shim::barrier(256); }

template <class T>
T __shfl_sync(unsigned, T value, int lane) {
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = shim::exchange(bits, lane);
  memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ distance);
}

inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }

inline unsigned round_to_tf32(float value) {
  return (__builtin_bit_cast(unsigned, value) + 0x1000) & ~0x1FFFu;
}

// mma.m16n8k8, with the fragment layout of the PTX manual.
inline void add_product(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  static float left[8][16][8], right[8][8][8];
  const int warp = threadIdx.x / 32, group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
  for (int e = 0; e < 4; ++e)
    left[warp][group + (e & 1 ? 8 : 0)][member + (e & 2 ? 4 : 0)] = __int_as_float(a[e]);
  for (int e = 0; e < 2; ++e) right[warp][member + 4 * e][group] = __int_as_float(b[e]);
  shim::barrier(32);
  for (int e = 0; e < 4; ++e)
    for (int k = 0; k < 8; ++k)
      c[e] += left[warp][group + (e & 2 ? 8 : 0)][k] * right[warp][k][2 * member + (e & 1)];
  shim::barrier(32);
}
