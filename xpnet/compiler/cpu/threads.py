"""The threads that help with a native call. Each works inside one ctypes function."""

import ctypes
import functools
import os
import queue
import sys
import threading
from typing import Any

import numpy as np

from xpnet._base import cores
from xpnet.backends.base import aligned_empty
from xpnet.compiler.cpu.code_cache import load_module
from xpnet.compiler.cpu.driver import WORDS_PER_LINE, Control, driver_text
from xpnet.compiler.cpu.native import Library, check_execution
from xpnet.compiler.cpu.stage import MAX_CHUNKS
from xpnet.compiler.cpu.target import Target, target_at

Words = np.ndarray[Any, np.dtype[np.int64]]

_LEAD = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_HELP = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)

_NAP_MICROSECONDS = 100
# On Windows, Sleep lasts until the clock's next tick, every 15.6 ms. This timer does not.
_WINDOWS_USLEEP = """
declare ptr @CreateWaitableTimerExW(ptr, ptr, i32, i32)
declare i32 @SetWaitableTimer(ptr, ptr, i32, ptr, ptr, i32)
declare i32 @WaitForSingleObject(ptr, i32)
declare i32 @CloseHandle(ptr)

define void @usleep(i32 %microseconds) nounwind {
  %due = alloca i64
  %wide = zext i32 %microseconds to i64
  %from_now = mul i64 %wide, -10
  store i64 %from_now, ptr %due
  ; CREATE_WAITABLE_TIMER_HIGH_RESOLUTION, and SYNCHRONIZE | TIMER_MODIFY_STATE.
  %timer = call ptr @CreateWaitableTimerExW(ptr null, ptr null, i32 2, i32 u0x100002)
  call i32 @SetWaitableTimer(ptr %timer, ptr %due, i32 0, ptr null, ptr null, i32 0)
  call i32 @WaitForSingleObject(ptr %timer, i32 100)
  call i32 @CloseHandle(ptr %timer)
  ret void
}
"""


def address(array: np.ndarray[Any, Any]) -> int:
    """Return where a contiguous array starts, several times faster than `.ctypes` if writable."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    except (TypeError, ValueError):
        return array.ctypes.data


def thread_count() -> int:
    """Count the threads that may share a step."""
    return min(cores.thread_count(), MAX_CHUNKS)


def check_host() -> None:
    """Raise unless this machine can make and load the driver, which every program needs."""
    check_execution()
    _driver(target_at(""))


@functools.cache
def _driver(target: Target) -> Library:
    return load_module(driver_text(target) + _WINDOWS_USLEEP * (sys.platform == "win32"), target)


class Team:
    """The driver's machine code, and up to `size - 1` daemon threads, started when first needed."""

    def __init__(self, target: Target, size: int) -> None:
        self.size = size
        self._library = _driver(target)
        self.lead = _LEAD(self._library.address("lead"))
        self.run_lane = self._library.address("run_lane")
        self._help = _HELP(self._library.address("help"))
        self._shared = aligned_empty((Control.CURSORS + size * WORDS_PER_LINE,), np.int64)
        self._disband()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._disband)

    def _disband(self) -> None:
        if sys.platform == "win32":
            functions = ctypes.windll.kernel32.SwitchToThread, self._library.address("usleep")
        else:
            system = ctypes.CDLL(None)
            functions = system.sched_yield, system.usleep
        waiting = (ctypes.cast(function, ctypes.c_void_p).value for function in functions)
        self._shared[:] = 0
        self._shared[Control.THREADS : Control.BUSY] = [1, *waiting, _NAP_MICROSECONDS]
        self._bells: dict[int, queue.SimpleQueue[None]] = {}
        self._asleep = dict.fromkeys(range(1, self.size), True)

    def control(self, stages: Words, moves: Words, scratch_bytes: int, threads: int) -> Words:
        """Describe a program to `lead`, all but where its scratch memory is."""
        words = np.zeros(Control.DONE, np.int64)
        words[: Control.YIELD] = [
            *(stages.ctypes.data, len(stages), moves.ctypes.data, len(moves)),
            *(0, scratch_bytes, 1),
        ]
        words[Control.SHARED : Control.STEPS + 1] = self._shared.ctypes.data, threads, 1
        return words

    def wake(self, threads: int) -> None:
        """Have the helpers of a call with so many threads look for work."""
        for number in range(1, threads) if self._asleep else ():
            if number in self._asleep:
                if number not in self._bells:
                    self._start(number)
                self._bells[number].put(None)

    def _start(self, number: int) -> None:
        bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        if self._bells.setdefault(number, bell) is bell:  # Another caller may have been first.
            try:
                threading.Thread(None, self._serve, "xpnet", (number, bell), daemon=True).start()
            except RuntimeError:  # Python is exiting, or at its limit. The others do this share.
                self._asleep.pop(number, None)

    def _serve(self, number: int, bell: queue.SimpleQueue[None]) -> None:
        while True:
            # A call may have begun while this thread waited for the interpreter's lock.
            if self._shared[Control.BUSY] <= number:
                bell.get()
            self._asleep.pop(number, None)
            while not bell.empty():
                bell.get()
            self._help(address(self._shared), number)
            self._asleep[number] = True


team = functools.cache(Team)
