// The scheduler behind shim.h.

#include "shim.h"

#include <setjmp.h>
#include <ucontext.h>

Dimension threadIdx, blockIdx;

namespace shim {

constexpr int THREADS = 256, WARP = 32, STACK = 1 << 18, SHARED_BYTES = 1 << 16, POISON = 0xFF;

struct Thread {
  jmp_buf context;
  int awaited;  // The size of the group it waits for, or 0.
  bool done;
};

alignas(16) static char memory[2 * SHARED_BYTES], stacks[THREADS][STACK];
char* shared = memory;
static Thread threads[THREADS];
static jmp_buf scheduler;
static const char* failure;
static void (*kernel)(const unsigned long long*);
static const unsigned long long* arguments;

static void pause() {
  if (!_setjmp(threads[threadIdx.x].context)) _longjmp(scheduler, 1);
}

static void resume(int thread) {
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) _longjmp(threads[thread].context, 1);
}

static void fiber() {
  for (;;) {
    pause();
    kernel(arguments);
    threads[threadIdx.x].done = true;
  }
}

static void start(int thread) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[thread], 0, STACK};
  makecontext(&context, fiber, 0);
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) setcontext(&context);
}

void fail(const char* reason) {
  failure = reason;
  _longjmp(scheduler, 1);
}

void barrier(int count) {
  threads[threadIdx.x].awaited = count;
  pause();
}

unsigned long long exchange(unsigned long long bits, int lane) {
  static unsigned long long slots[THREADS];
  slots[threadIdx.x] = bits;
  barrier(WARP);
  bits = slots[threadIdx.x / WARP * WARP + lane];
  barrier(WARP);
  return bits;
}

// Let `count` threads go on if all of them wait for each other.
static bool release(int first, int count) {
  for (int t = first; t < first + count; ++t)
    if (threads[t].awaited != count) return false;
  for (int t = first; t < first + count; ++t) threads[t].awaited = 0;
  return true;
}

// Each warp runs as far as it can, so that a missing barrier shows in one order or the other.
static void run_block(bool backwards) {
  for (Thread& thread : threads) thread.awaited = thread.done = 0;
  do {
    for (int warp = 0; warp < THREADS; warp += WARP) {
      do {
        for (int t = warp; t < warp + WARP && !failure; ++t) {
          const int thread = backwards ? THREADS - 1 - t : t;
          if (!threads[thread].done) resume(thread);
        }
      } while (!failure && release(backwards ? THREADS - WARP - warp : warp, WARP));
    }
  } while (!failure && release(0, THREADS));
  for (Thread& thread : threads)
    if (!thread.done && !failure) failure = "some threads wait at a barrier that others skip";
}

// Return why the launch failed, or null.
extern "C" const char* launch(void (*function)(const unsigned long long*),
                              const unsigned long long* values, int blocks, int shared_bytes,
                              bool backwards) {
  static bool started = false;
  if (!started || failure)
    for (int t = 0; t < THREADS; ++t) start(t);
  started = true, failure = nullptr, kernel = function, arguments = values;
  memset(memory, POISON, sizeof memory);
  for (int block = 0; block < blocks && !failure; ++block) {
    blockIdx.x = backwards ? blocks - 1 - block : block;
    memset(memory, POISON, shared_bytes);
    run_block(backwards);
  }
  for (int i = shared_bytes; i < 2 * SHARED_BYTES && !failure; ++i)
    if (memory[i] != char(POISON)) failure = "a write lies past the block's shared memory";
  return failure;
}

}  // namespace shim
