"""The threads that help with a native call. Each spends the call inside one ctypes function."""

import ctypes
import functools
import os
import queue
import sys
import threading
from pathlib import Path
from typing import Any

import numpy as np

from xpnet.compiler.cpu.driver import WORDS_PER_LINE, Control, driver_text
from xpnet.compiler.cpu.native import Library
from xpnet.compiler.cpu.stage import MAX_CHUNKS
from xpnet.compiler.cpu.target import Target

Words = np.ndarray[Any, np.dtype[np.int64]]

_CGROUP_QUOTA = Path("/sys/fs/cgroup/cpu.max")
_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)


def address(array: np.ndarray[Any, Any]) -> int:
    """Return where a contiguous array starts, several times faster than `.ctypes` if writable."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    except (TypeError, ValueError):
        return array.ctypes.data


def thread_count() -> int:
    """Return XPNET_THREADS, or else the cores this process may use, within OMP_NUM_THREADS."""
    if asked := os.environ.get("XPNET_THREADS"):
        if not (asked.strip().isdecimal() and int(asked) > 0):
            raise ValueError(f"XPNET_THREADS must be a positive whole number, not {asked!r}.")
        return min(int(asked), MAX_CHUNKS)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores or 1, (limit.isdecimal() and int(limit)) or MAX_CHUNKS, _quota(), MAX_CHUNKS)


def _quota() -> int:
    """Count the cores' worth of time that a Linux container is allowed."""
    try:
        allowed, period = map(int, _CGROUP_QUOTA.read_text().split())
    except (OSError, ValueError):  # No such file, or "max".
        return MAX_CHUNKS
    return max(1, allowed // period)


class _Pool:
    """Daemon threads, started when first needed. A forked child starts its own."""

    def __init__(self) -> None:
        self.jobs: queue.SimpleQueue[tuple[Any, Words, int]] = queue.SimpleQueue()
        self.size = 0

    def grow(self, size: int) -> None:
        while self.size < size:
            self.size += 1
            threading.Thread(target=self._serve, name="xpnet", daemon=True).start()

    def _serve(self) -> None:
        while True:
            # Holding `control` keeps it alive for a helper that arrives after the call has ended.
            function, control, thread = self.jobs.get()
            function(address(control), thread)


@functools.cache
def _pool(process: int) -> _Pool:
    return _Pool()


class Driver:
    """The driver's machine code, and the system functions that it waits with."""

    def __init__(self, target: Target) -> None:
        self._library = Library(driver_text(target), target)
        self._lead = _ENTRY(self._library.address("lead"))
        self._help = _ENTRY(self._library.address("help"))
        if sys.platform == "win32":
            functions, nap = (
                (ctypes.windll.kernel32.SwitchToThread, ctypes.windll.kernel32.Sleep),
                1,
            )
        else:
            functions, nap = (ctypes.CDLL(None).sched_yield, ctypes.CDLL(None).usleep), 100
        self._waiting = [*(ctypes.cast(f, ctypes.c_void_p).value or 0 for f in functions), nap]

    def control(self, stages: Words, moves: Words, scratch: np.ndarray[Any, Any]) -> Words:
        """Describe a program whose threads each have one row of `scratch`."""
        words = np.zeros(Control.CURSORS + len(scratch) * WORDS_PER_LINE, np.int64)
        words[Control.STAGES : Control.STOP] = [
            *(stages.ctypes.data, len(stages), moves.ctypes.data, len(moves)),
            *(len(scratch), scratch.ctypes.data, scratch.shape[1], *self._waiting),
        ]
        return words

    def run(self, template: Words, steps: int) -> None:
        """Run a program `steps` times over."""
        if (threads := template.item(Control.THREADS)) == 1:
            self._lead(address(template), steps)
            return
        control, pool = template.copy(), _pool(os.getpid())
        pool.grow(threads - 1)
        try:
            for thread in range(1, threads):
                pool.jobs.put((self._help, control, thread))
            self._lead(address(control), steps)
        finally:
            control[Control.STOP] = 1  # Ctrl-C may have come before the call.


driver = functools.cache(Driver)
