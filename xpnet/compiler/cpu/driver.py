"""The native loop that runs a program's stages, and lets other threads take chunks of them.

The leading thread runs every stage in order. For a stage of several chunks it gives each thread
a cursor over its own range of them; a thread that finishes its range takes from the others'.
So data tends to stay with one core, and a thread that is late or asleep holds nobody up. A cursor
packs (stage, end, next) into one word, so a single atomic addition claims a chunk, whenever it
happens to arrive.

Helpers watch one shared control block, and linger for a moment after a call, since waking a thread
takes longer than predicting one row. A call that finds that block taken runs alone on its own.
"""

import enum
import string

from xpnet.compiler.cpu.target import Target

WORDS_PER_LINE = 16  # Words that different threads write lie two cache lines apart.


class Control(enum.IntEnum):
    """The 64-bit words of a control block. A program's own has one thread and no cursors."""

    STAGES = 0  # Address of (function, words, chunks) for each stage.
    STAGE_COUNT = 1
    MOVES = 2  # Address of (address of a word, increment), applied after each step.
    MOVE_COUNT = 3
    SCRATCH = 4  # Address of thread 0's.
    SCRATCH_BYTES = 5  # For each thread.
    THREADS = 6
    YIELD = 7  # C function that lets another thread run.
    SLEEP = 8  # C function that sleeps for NAP.
    NAP = 9
    BUSY = 10  # In the shared block: the threads of the call that has taken it, or 0.
    SHARED = 11  # In a program's block: the address of the shared one, if it wants help.
    WANTED = 12  # In a program's block: the threads that it has work for.
    STEPS = 13  # In a program's block.
    DONE = WORDS_PER_LINE  # Chunks finished so far.
    CURSORS = 2 * WORDS_PER_LINE


_X86 = """
declare void @llvm.x86.sse.stmxcsr(ptr)
declare void @llvm.x86.sse.ldmxcsr(ptr)
declare void @llvm.x86.sse2.pause()

define internal i64 @get_mode() {
  %slot = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %slot)
  %mode = load i32, ptr %slot
  %wide = zext i32 %mode to i64
  ret i64 %wide
}

define internal void @set_mode(i64 %mode) {
  %slot = alloca i32
  %narrow = trunc i64 %mode to i32
  store i32 %narrow, ptr %slot
  call void @llvm.x86.sse.ldmxcsr(ptr %slot)
  ret void
}

define internal void @pause() {
  call void @llvm.x86.sse2.pause()
  ret void
}
"""

_ARM = """
declare i64 @llvm.aarch64.get.fpcr()
declare void @llvm.aarch64.set.fpcr(i64)
declare void @llvm.aarch64.hint(i32)

define internal i64 @get_mode() {
  %mode = call i64 @llvm.aarch64.get.fpcr()
  ret i64 %mode
}

define internal void @set_mode(i64 %mode) {
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret void
}

define internal void @pause() {
  call void @llvm.aarch64.hint(i32 1)
  ret void
}
"""

_PORTABLE = """
define internal i64 @word(ptr %words, i64 %n) alwaysinline {
  %at = getelementptr i64, ptr %words, i64 %n
  %value = load atomic i64, ptr %at acquire, align 8
  ret i64 %value
}

define internal ptr @pointer(ptr %words, i64 %n) alwaysinline {
  %value = call i64 @word(ptr %words, i64 %n)
  %pointer = inttoptr i64 %value to ptr
  ret ptr %pointer
}

define internal ptr @stage(ptr %control, i64 %number) alwaysinline {
  %stages = call ptr @pointer(ptr %control, i64 $STAGES)
  %stage = getelementptr [3 x i64], ptr %stages, i64 %number
  ret ptr %stage
}

define internal ptr @cursor(ptr %control, i64 %thread) alwaysinline {
  %cursor = getelementptr [$LINE x i64], ptr %control, i64 %thread, i64 $CURSORS
  ret ptr %cursor
}

; Treat subnormal floats as zero in this thread, and return the mode to restore.
define internal i64 @flush_subnormals() {
  %old = call i64 @get_mode()
  %new = or i64 %old, $FLUSH
  call void @set_mode(i64 %new)
  ret i64 %old
}

define internal void @run_chunk(ptr %control, i64 %number, i64 %chunk, i64 %me) alwaysinline {
  %stage = call ptr @stage(ptr %control, i64 %number)
  %function = call ptr @pointer(ptr %stage, i64 0)
  %table = call ptr @pointer(ptr %stage, i64 1)
  %base = call ptr @pointer(ptr %control, i64 $SCRATCH)
  %bytes = call i64 @word(ptr %control, i64 $SCRATCH_BYTES)
  %offset = mul i64 %bytes, %me
  %scratch = getelementptr i8, ptr %base, i64 %offset
  call void %function(ptr %table, i64 %chunk, ptr %scratch)
  ret void
}

define internal i1 @has_chunk(i64 %cursor) alwaysinline {
  %next = and i64 %cursor, 65535
  %high = lshr i64 %cursor, 16
  %end = and i64 %high, 65535
  %has = icmp ult i64 %next, %end
  ret i1 %has
}

; Run chunks until no cursor has any, starting with this thread's own. Return how many ran.
define internal i64 @work(ptr %control, i64 %me) {
entry:
  %threads = call i64 @word(ptr %control, i64 $THREADS)
  %wanted = icmp ult i64 %me, %threads
  br i1 %wanted, label %look, label %end
look:
  %tried = phi i64 [0, %entry], [%tried, %claim], [%tried, %run], [%tried.1, %move]
  %ran = phi i64 [0, %entry], [%ran, %claim], [%ran.1, %run], [%ran, %move]
  %turn = add i64 %me, %tried
  %owner = urem i64 %turn, %threads
  %cursor = call ptr @cursor(ptr %control, i64 %owner)
  %seen = call i64 @word(ptr %cursor, i64 0)
  %promising = call i1 @has_chunk(i64 %seen)
  br i1 %promising, label %claim, label %move
claim:
  %claimed = atomicrmw add ptr %cursor, i64 1 acq_rel
  %won = call i1 @has_chunk(i64 %claimed)
  br i1 %won, label %run, label %look
run:
  %number = lshr i64 %claimed, 32
  %chunk = and i64 %claimed, 65535
  call void @run_chunk(ptr %control, i64 %number, i64 %chunk, i64 %me)
  %ran.1 = add i64 %ran, 1
  br label %look
move:
  %tried.1 = add i64 %tried, 1
  %more = icmp ult i64 %tried.1, %threads
  br i1 %more, label %look, label %report
report:
  %idle = icmp eq i64 %ran, 0
  br i1 %idle, label %end, label %count
count:
  %done = getelementptr i64, ptr %control, i64 $DONE
  %before = atomicrmw add ptr %done, i64 %ran release
  br label %end
end:
  %total = phi i64 [0, %entry], [%ran, %report], [%ran, %count]
  ret i64 %total
}

; Spin briefly, then offer the core to others, then sleep.
define internal void @wait(ptr %control, i64 %times) {
  %early = icmp ult i64 %times, 256
  br i1 %early, label %spin, label %later
spin:
  call void @pause()
  ret void
later:
  %soon = icmp ult i64 %times, 4096
  br i1 %soon, label %offer, label %sleep
offer:
  %yield = call ptr @pointer(ptr %control, i64 $YIELD)
  call void %yield()
  ret void
sleep:
  %function = call ptr @pointer(ptr %control, i64 $SLEEP)
  %nap = call i64 @word(ptr %control, i64 $NAP)
  %narrow = trunc i64 %nap to i32
  call void %function(i32 %narrow)
  ret void
}

define void @help(ptr %control, i64 %me) {
entry:
  %mode = call i64 @flush_subnormals()
  br label %try
try:
  %times = phi i64 [0, %entry], [0, %try], [%times.1, %rest]
  %ran = call i64 @work(ptr %control, i64 %me)
  %idle = icmp eq i64 %ran, 0
  br i1 %idle, label %rest, label %try
rest:
  call void @wait(ptr %control, i64 %times)
  %times.1 = add i64 %times, 1
  %busy = call i64 @word(ptr %control, i64 $BUSY)
  %running = icmp ugt i64 %busy, %me
  %lingering = icmp ult i64 %times, 2048
  %needed = or i1 %running, %lingering
  br i1 %needed, label %try, label %end
end:
  call void @set_mode(i64 %mode)
  ret void
}

define internal void @run_stage(ptr %control, i64 %number) {
entry:
  %stage = call ptr @stage(ptr %control, i64 %number)
  %chunks = call i64 @word(ptr %stage, i64 2)
  %threads = call i64 @word(ptr %control, i64 $THREADS)
  %single = icmp eq i64 %chunks, 1
  %lonely = icmp eq i64 %threads, 1
  %serial = or i1 %single, %lonely
  br i1 %serial, label %alone, label %together
alone:
  %chunk = phi i64 [0, %entry], [%chunk.1, %alone]
  call void @run_chunk(ptr %control, i64 %number, i64 %chunk, i64 0)
  %chunk.1 = add i64 %chunk, 1
  %left = icmp ult i64 %chunk.1, %chunks
  br i1 %left, label %alone, label %end
together:
  %before = call i64 @word(ptr %control, i64 $DONE)
  %goal = add i64 %before, %chunks
  %tag = shl i64 %number, 32
  br label %deal
deal:
  %thread = phi i64 [0, %together], [%thread.1, %deal]
  %start = phi i64 [0, %together], [%stop, %deal]
  %thread.1 = add i64 %thread, 1
  %scaled = mul i64 %thread.1, %chunks
  %stop = udiv i64 %scaled, %threads
  %limit = shl i64 %stop, 16
  %range = or i64 %limit, %start
  %packed = or i64 %tag, %range
  %cursor = call ptr @cursor(ptr %control, i64 %thread)
  store atomic i64 %packed, ptr %cursor release, align 8
  %more = icmp ult i64 %thread.1, %threads
  br i1 %more, label %deal, label %join
join:
  %ran = call i64 @work(ptr %control, i64 0)
  br label %check
check:
  %times = phi i64 [0, %join], [%times.1, %rest]
  %done = call i64 @word(ptr %control, i64 $DONE)
  %finished = icmp eq i64 %done, %goal
  br i1 %finished, label %end, label %rest
rest:
  call void @wait(ptr %control, i64 %times)
  %times.1 = add i64 %times, 1
  br label %check
end:
  ret void
}

define internal void @run_step(ptr %control) {
entry:
  %stages = call i64 @word(ptr %control, i64 $STAGE_COUNT)
  %moves = call ptr @pointer(ptr %control, i64 $MOVES)
  %move_count = call i64 @word(ptr %control, i64 $MOVE_COUNT)
  br label %next_stage
next_stage:
  %number = phi i64 [0, %entry], [%number.1, %run]
  %unfinished = icmp ult i64 %number, %stages
  br i1 %unfinished, label %run, label %next_move
run:
  call void @run_stage(ptr %control, i64 %number)
  %number.1 = add i64 %number, 1
  br label %next_stage
next_move:
  %n = phi i64 [0, %next_stage], [%n.1, %advance]
  %unmoved = icmp ult i64 %n, %move_count
  br i1 %unmoved, label %advance, label %end
advance:
  %move = getelementptr [2 x i64], ptr %moves, i64 %n
  %slot = call ptr @pointer(ptr %move, i64 0)
  %increment = call i64 @word(ptr %move, i64 1)
  %old = load i64, ptr %slot
  %new = add i64 %old, %increment
  store i64 %new, ptr %slot
  %n.1 = add i64 %n, 1
  br label %next_move
end:
  ret void
}

define internal void @run_steps(ptr %control, i64 %steps) {
entry:
  %mode = call i64 @flush_subnormals()
  br label %step
step:
  %n = phi i64 [0, %entry], [%n.1, %step]
  call void @run_step(ptr %control)
  %n.1 = add i64 %n, 1
  %more = icmp ult i64 %n.1, %steps
  br i1 %more, label %step, label %end
end:
  call void @set_mode(i64 %mode)
  ret void
}

; A stage whose chunks are whole programs, given by their own control blocks.
define void @run_lane(ptr %lanes, i64 %chunk, ptr %scratch) {
  %own = call ptr @pointer(ptr %lanes, i64 %chunk)
  %steps = call i64 @word(ptr %own, i64 $STEPS)
  call void @run_steps(ptr %own, i64 %steps)
  ret void
}

; Run one or more steps, with the helpers if they are wanted and free.
define void @lead(ptr %own) {
entry:
  %steps = call i64 @word(ptr %own, i64 $STEPS)
  %threads = call i64 @word(ptr %own, i64 $WANTED)
  %small = icmp eq i64 %threads, 1
  br i1 %small, label %alone, label %ask
ask:
  %shared = call ptr @pointer(ptr %own, i64 $SHARED)
  %busy = getelementptr i64, ptr %shared, i64 $BUSY
  %answer = cmpxchg ptr %busy, i64 0, i64 %threads acq_rel acquire
  %free = extractvalue {i64, i1} %answer, 1
  br i1 %free, label %together, label %alone
alone:
  call void @run_steps(ptr %own, i64 %steps)
  ret void
together:
  %program = load [$THREADS x i64], ptr %own
  store [$THREADS x i64] %program, ptr %shared
  %count = getelementptr i64, ptr %shared, i64 $THREADS
  store atomic i64 %threads, ptr %count release, align 8
  call void @run_steps(ptr %shared, i64 %steps)
  store atomic i64 0, ptr %busy release, align 8
  ret void
}
"""


def driver_text(target: Target) -> str:
    """Return the module that defines `lead(control)` and `help(control, thread)`."""
    names = {word.name: word.value for word in Control}
    flush = 0x8040 if target.is_x86 else 1 << 24
    portable = string.Template(_PORTABLE).substitute(names, LINE=WORDS_PER_LINE, FLUSH=flush)
    return (_X86 if target.is_x86 else _ARM) + portable
