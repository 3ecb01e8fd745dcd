// What translated PTX calls. Registers hold bits; `f32` and `from_f32` reinterpret them.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef unsigned __int128 u128;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef __int128 s128;

#define INLINE static inline __attribute__((always_inline))

// The thread that is running, named as PTX's special registers are.
extern u32 tid[3], ntid[3], ctaid[3], nctaid[3], laneid;
extern u8 shared_memory[];
extern u32 shared_bytes;

enum shuffle { SHUFFLE_UP, SHUFFLE_DOWN, SHUFFLE_BFLY, SHUFFLE_IDX };
enum rounding { ROUND_RZ, ROUND_RM, ROUND_RP };

__attribute__((noreturn)) void fault(const char* reason);
void sync_block(void);
void sync_warp(u32 mask);
u32 shuffle(enum shuffle mode, u32 value, u32 lane, u32 bounds, u32 mask, u8* in_range);
u32 ballot(int vote, u32 mask);
void mma_tf32(u32 c[4], const u32 a[4], const u32 b[2]);
void copy_async(u32 target, u64 source, u32 size, u32 source_size);
void commit_copies(void);
void await_copies(int unfinished_groups);
float directed_fma_f32(enum rounding mode, float a, float b, float c);
double directed_fma_f64(enum rounding mode, double a, double b, double c);
float directed_cvt_f32(enum rounding mode, long double value);
double directed_cvt_f64(enum rounding mode, long double value);

#define FLOAT_TYPE(name, real, bits)                                                     \
  INLINE real name(bits x) { return (union { bits from; real to; }){x}.to; }             \
  INLINE bits from_##name(real x) { return (union { real from; bits to; }){x}.to; }
FLOAT_TYPE(f16, _Float16, u16)
FLOAT_TYPE(f32, float, u32)
FLOAT_TYPE(f64, double, u64)

INLINE u32 flush_subnormal(u32 x) { return x & 0x7F800000 ? x : x & 0x80000000; }

INLINE u32 round_to_tf32(u32 x) { return ~x & 0x7F800000 ? (x + 0x1000) & ~0x1FFFu : x; }

// An address outside every allocation is caught by its page fault.
INLINE void* global_address(u64 address, u32 size) {
  if (__builtin_expect(address % size, 0)) fault("a misaligned address");
  return (void*)address;
}

INLINE void* shared_address(u32 address, u32 size) {
  if (__builtin_expect(address % size || (u64)address + size > shared_bytes, 0))
    fault("an address that is misaligned or past the block's shared memory");
  return shared_memory + address;
}

INLINE u32 permute_bytes(u32 a, u32 b, u32 selectors) {
  u32 result = 0;
  for (int i = 0; i < 4; ++i) {
    const u32 selector = selectors >> 4 * i & 15;
    const s8 byte = ((u64)b << 32 | a) >> 8 * (selector & 7);
    result |= (u32)(u8)(selector & 8 ? byte >> 7 : byte) << 8 * i;
  }
  return result;
}

INLINE u64 low_bits(u32 count) { return count > 63 ? ~0ull : (1ull << count) - 1; }

INLINE u64 insert_bits(u64 field, u64 into, u8 start, u8 count) {
  if (start > 63) return into;
  const u64 mask = low_bits(count) << start;
  return (into & ~mask) | (field << start & mask);
}

// `from` is 128 bits wide so that its sign, if it has one, fills the bits above it.
INLINE u64 extract_bits(s128 from, u8 start, u8 count, int is_signed) {
  const u64 field = from >> (start > 127 ? 127 : start) & low_bits(count);
  const int negative = is_signed && count && count < 64 && field >> (count - 1);
  return negative ? field | ~low_bits(count) : field;
}

INLINE u64 reverse_bits(u64 x, int width) {
  u64 result = 0;
  for (int i = 0; i < width; ++i) result = result << 1 | (x >> i & 1);
  return result;
}
