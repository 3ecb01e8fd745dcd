// Runs a kernel's blocks one after another, and each block's threads as fibers.

#include "machine.h"

#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

enum { WARP = 32, MOST_THREADS = 1024, MOST_COPIES = 256, STACK_BYTES = 1 << 17 };
enum { POISON = 0xFF };  // Makes a NaN of every float.

typedef void (*Kernel)(void** arguments);

typedef struct {
  void* target;
  const void* source;
  u32 size, source_size;
  int group;
} Copy;

typedef struct {
  jmp_buf context;
  enum { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, DONE } state;
  u32 index[3];
  u32 mask;        // The lanes that it waits for.
  u32 offered[6];  // What other lanes read during a shuffle, a vote or a product.
  int copies, group;
} Thread;

u32 tid[3], ntid[3], ctaid[3], nctaid[3], laneid, shared_bytes;
u8 shared_memory[256 * 1024] __attribute__((aligned(1024)));

static Thread threads[MOST_THREADS], *running;
static Copy copies[MOST_THREADS][MOST_COPIES];
// Stacks a power of two apart would all compete for the same lines of the cache.
static char stacks[MOST_THREADS][STACK_BYTES + 192] __attribute__((aligned(64)));
static int thread_count, fibers_made, backwards;
static jmp_buf scheduler, abandon;
static const char* failure;
static Kernel kernel;
static void** arguments;
static pthread_t launcher;
static struct sigaction earlier_handler;

// ---- Memory

static u64 whole_pages(u64 size) { return (size + getpagesize() - 1) & -(u64)getpagesize(); }

// The memory ends at a page that may not be touched.
void* allocate(u64 size) {
  const u64 length = whole_pages(size);
  char* start = mmap(0, length + getpagesize(), PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return 0;
  mprotect(start + length, getpagesize(), PROT_NONE);
  return start + length - size;
}

void release(char* memory, u64 size) {
  munmap(memory + size - whole_pages(size), whole_pages(size) + getpagesize());
}

void fault(const char* reason) {
  failure = reason;
  _longjmp(abandon, 1);
}

static void on_page_fault(int number) {
  if (pthread_equal(pthread_self(), launcher)) fault("an address outside every allocation");
  sigaction(number, &earlier_handler, 0);  // Another thread's fault is not a kernel's.
}

// ---- Fibers

static void enter(Thread* thread) {
  running = thread;
  laneid = (thread - threads) % WARP;
  memcpy(tid, thread->index, sizeof tid);
}

static void suspend(int state) {
  running->state = state;
  if (!_setjmp(running->context)) _longjmp(scheduler, 1);
}

static void resume(Thread* thread) {
  enter(thread);
  if (!_setjmp(scheduler)) _longjmp(thread->context, 1);
}

static void fiber(void) {
  for (;;) {
    suspend(DONE);
    kernel(arguments);
  }
}

static void make_fiber(int number) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = (stack_t){.ss_sp = stacks[number], .ss_size = STACK_BYTES};
  makecontext(&context, fiber, 0);
  running = &threads[number];
  if (!_setjmp(scheduler)) setcontext(&context);
}

// ---- Scheduling

static int in_order(int i, int count) { return backwards ? count - 1 - i : i; }

// Run a warp as far as it can go, so that a missing block barrier shows in one order or the other.
static void run_warp(Thread* lanes, int count) {
  for (int again = 1; again;) {
    u32 awaited = 0;  // The lanes that a warp barrier would still have to wait for.
    for (int i = 0; i < count; ++i) {
      const int lane = in_order(i, count);
      if (lanes[lane].state == READY) resume(&lanes[lane]);
      awaited |= (u32)(lanes[lane].state == AT_BLOCK_BARRIER) << lane;
    }
    again = 0;
    for (int lane = 0; lane < count; ++lane) {
      if (lanes[lane].state != AT_WARP_BARRIER) continue;
      if (lanes[lane].mask & awaited) fault("lanes of one warp wait at different barriers");
      lanes[lane].state = READY;
      again = 1;
    }
  }
}

static void run_block_as_fibers(void) {
  const int warps = (thread_count + WARP - 1) / WARP;
  for (int t = 0; t < thread_count; ++t) threads[t].copies = threads[t].group = 0;
  for (int waiting = thread_count; waiting;) {
    if (waiting < thread_count) fault("some threads wait at a barrier that others skip");
    for (int t = 0; t < thread_count; ++t) threads[t].state = READY;
    for (int i = 0; i < warps; ++i) {
      const int first = in_order(i, warps) * WARP;
      run_warp(&threads[first], thread_count - first < WARP ? thread_count - first : WARP);
    }
    waiting = 0;
    for (int t = 0; t < thread_count; ++t) waiting += threads[t].state == AT_BLOCK_BARRIER;
  }
}

static void run_block_as_a_loop(void) {
  for (int i = 0; i < thread_count; ++i) {
    enter(&threads[in_order(i, thread_count)]);
    kernel(arguments);
  }
}

static void split(u64 number, const u32 lengths[3], u32 index[3]) {
  for (int axis = 0; axis < 3; number /= lengths[axis++]) index[axis] = number % lengths[axis];
}

// `shape` is the grid's three lengths and then a block's. Only threads that `cooperate` need
// fibers. Return why the launch failed, or null.
const char* launch(Kernel function, void** values, const u32 shape[6], u32 shared, int cooperate,
                   int reversed) {
  kernel = function, arguments = values, shared_bytes = shared, backwards = reversed;
  memcpy(nctaid, shape, sizeof nctaid);
  memcpy(ntid, shape + 3, sizeof ntid);
  thread_count = ntid[0] * ntid[1] * ntid[2];
  for (int t = 0; t < thread_count; ++t) split(t, ntid, threads[t].index);
  while (cooperate && fibers_made < thread_count) make_fiber(fibers_made++);

  launcher = pthread_self(), failure = 0;
  const struct sigaction handler = {.sa_handler = on_page_fault, .sa_flags = SA_NODEFER};
  sigaction(SIGSEGV, &handler, &earlier_handler);
  if (_setjmp(abandon)) {
    fibers_made = 0;  // They stopped in the middle of the kernel.
  } else {
    const u64 blocks = (u64)nctaid[0] * nctaid[1] * nctaid[2];
    for (u64 block = 0; block < blocks; ++block) {
      split(backwards ? blocks - 1 - block : block, nctaid, ctaid);
      memset(shared_memory, POISON, shared_bytes);
      cooperate ? run_block_as_fibers() : run_block_as_a_loop();
    }
  }
  sigaction(SIGSEGV, &earlier_handler, 0);
  return failure;
}

// ---- Instructions that involve other threads

void sync_block(void) { suspend(AT_BLOCK_BARRIER); }

void sync_warp(u32 mask) {
  running->mask = mask;
  suspend(AT_WARP_BARRIER);
}

static const u32* offered_by(u32 lane) { return (running - laneid + lane)->offered; }

u32 shuffle(enum shuffle mode, u32 value, u32 lane, u32 bounds, u32 mask, u8* in_range) {
  const int own = laneid, other = lane % WARP, segment = bounds >> 8 & 31;
  const int limit = (own & segment) | (bounds & 31 & ~segment);
  const int sources[] = {[SHUFFLE_UP] = own - other,
                         [SHUFFLE_DOWN] = own + other,
                         [SHUFFLE_BFLY] = own ^ other,
                         [SHUFFLE_IDX] = (own & segment) | (other & ~segment)};
  *in_range = mode == SHUFFLE_UP ? sources[mode] >= limit : sources[mode] <= limit;
  running->offered[0] = value;
  sync_warp(mask);
  value = offered_by(*in_range ? sources[mode] : own)[0];
  sync_warp(mask);
  return value;
}

u32 ballot(int vote, u32 mask) {
  running->offered[0] = vote;
  sync_warp(mask);
  u32 votes = 0;
  for (Thread* other = running - laneid; other < running - laneid + WARP; ++other) {
    if (other < threads + thread_count && other->state != DONE && other->offered[0])
      votes |= 1u << (other - threads) % WARP;
  }
  sync_warp(mask);
  return votes & mask;
}

// mma.m16n8k8, with the layout of fragments that the PTX manual gives for TF32.
void mma_tf32(u32 c[4], const u32 a[4], const u32 b[2]) {
  memcpy(running->offered, a, 4 * sizeof *a);
  memcpy(running->offered + 4, b, 2 * sizeof *b);
  sync_warp(~0u);
  for (int e = 0; e < 4; ++e) {
    const int row = laneid / 4, column = laneid % 4 * 2 + e % 2;
    double sum = f32(c[e]);
    for (int k = 0; k < 8; ++k) {
      const u32 left = offered_by(4 * row + k % 4)[e / 2 + k / 4 * 2];
      const u32 right = offered_by(4 * column + k % 4)[4 + k / 4];
      sum += (double)f32(left & ~0x1FFFu) * f32(right & ~0x1FFFu);
    }
    c[e] = from_f32(sum);
  }
  sync_warp(~0u);
}

// ---- Asynchronous copies. Each spoils its target at once, and lands as late as it may.

void copy_async(u32 target, u64 source, u32 size, u32 source_size) {
  if (running->copies == MOST_COPIES) fault("more copies in flight than the emulator holds");
  const Copy copy = {shared_address(target, size), global_address(source, size), size, source_size,
                     running->group};
  memset(copy.target, POISON, size);
  copies[running - threads][running->copies++] = copy;
}

void commit_copies(void) { ++running->group; }

void await_copies(int unfinished_groups) {
  Copy* const pending = copies[running - threads];
  int kept = 0;
  for (int i = 0; i < running->copies; ++i) {
    const Copy copy = pending[i];
    if (copy.group >= running->group - unfinished_groups) {
      pending[kept++] = copy;
    } else {
      memset(copy.target, 0, copy.size);
      memcpy(copy.target, copy.source, copy.source_size);
    }
  }
  running->copies = kept;
}

// ---- Rounding other than to the nearest

static const int ROUNDINGS[] = {
    [ROUND_RZ] = FE_TOWARDZERO, [ROUND_RM] = FE_DOWNWARD, [ROUND_RP] = FE_UPWARD};

// `volatile` keeps the arithmetic between the two changes of mode.
#define DIRECTED(type, expression)       \
  fesetround(ROUNDINGS[mode]);           \
  const volatile type result = expression; \
  fesetround(FE_TONEAREST);              \
  return result

float directed_fma_f32(enum rounding mode, volatile float a, float b, float c) {
  DIRECTED(float, fmaf(a, b, c));
}

double directed_fma_f64(enum rounding mode, volatile double a, double b, double c) {
  DIRECTED(double, fma(a, b, c));
}

float directed_cvt_f32(enum rounding mode, volatile long double value) { DIRECTED(float, value); }

double directed_cvt_f64(enum rounding mode, volatile long double value) { DIRECTED(double, value); }
