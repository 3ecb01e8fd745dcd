"""Everything that needs a GPU: loading kernels, capturing graphs, and ordering streams."""

import contextlib
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy

from xpnet._base.cores import core_count
from xpnet.backends import Array
from xpnet.backends.gpu import CupyBackend
from xpnet.compiler.cuda import cublas, driver
from xpnet.compiler.cuda.code import THREADS
from xpnet.compiler.cuda.exchange import Exchange
from xpnet.compiler.cuda.plan import Launch, Wave, unrolled
from xpnet.compiler.cuda.streaming import stream_batches
from xpnet.compiler.cuda.switches import Switches
from xpnet.compiler.cuda.tasks import GpuTarget
from xpnet.compiler.kernels import Buffer

# The fuser may compute a value twice, and the two must be equal, so only products fuse a
# multiplication with an addition.
OPTIONS = ("--std=c++17", "--fmad=false")

_WORDS = 16
_NAMES = [f"w{i}" for i in range(_WORDS)]
WRITE_WORDS = f"""
using u64 = unsigned long long;
extern "C" __global__ void write_words(u64* target, u64 {", u64 ".join(_NAMES)}) {{
  const u64 words[] = {{{", ".join(_NAMES)}}};
  for (int i = 0; i < {_WORDS}; ++i) target[i] = words[i];
}}
"""


class Device:
    """One program's use of a GPU. Its methods are called within `turn`."""

    stream_batches = staticmethod(stream_batches)

    def __init__(self, backend: CupyBackend) -> None:
        self._backend = backend
        self._lock = threading.Lock()
        self._kernels: dict[Wave, Any] = {}
        self._matmuls: dict[Launch, cublas.Matmul] = {}
        self.target = GpuTarget.of(backend.capability, backend.processors, backend.tf32)
        self._graphs, overlap = Switches.read()
        self._overlaps = (
            overlap and backend.capability >= 90 and cupy.cuda.runtime.driverGetVersion() >= 12030
        )
        with backend.scope():
            self._writer = cupy.RawKernel(WRITE_WORDS, "write_words").kernel
            self._finished = cupy.cuda.Event(disable_timing=True)
        self._memory: list[Array] = []
        # CuPy's pool would hand the memory out again while another stream still works in it.
        weakref.finalize(self, _release, os.getpid(), self._finished, self._memory).atexit = False

    @contextlib.contextmanager
    def turn(self, wait: bool = False) -> Iterator[None]:
        """Queue work on the caller's stream, after the program's earlier work on any stream."""
        with self._lock, self._backend.scope():
            stream = cupy.cuda.get_current_stream()
            stream.wait_event(self._finished)
            try:
                yield
            finally:
                self._finished.record(stream)
                if wait:
                    self._finished.synchronize()

    def keep(self, arrays: Sequence[Array]) -> None:
        """Hold on to memory that captured graphs refer to."""
        self._memory += arrays

    def address(self, array: Array) -> int:
        """Return where an array starts, or 0 unless it is contiguous and on this device."""
        usable = self._backend.owns(array) and array.flags.c_contiguous
        return int(array.data.ptr) if usable else 0

    def new_frame(self, words: int) -> Array:
        return cupy.empty(words + _WORDS, "uint64")

    def write_frame(self, frame: Array, words: Sequence[int]) -> None:
        """Queue the writing of `words`. As a kernel's arguments they need no host memory."""
        stream = cupy.cuda.get_current_stream().ptr
        for first in range(0, len(words), _WORDS):
            arguments = [frame.data.ptr + 8 * first, *words[first : first + _WORDS], *[0] * _WORDS]
            driver.launch(
                self._writer.ptr, arguments[: 1 + _WORDS], blocks=1, threads=1, stream=stream
            )

    def load(self, launches: Sequence[Launch]) -> None:
        """Compile the kernels, or find them in CuPy's cache, and plan the library's calls."""
        waves = {each: each.source for each in launches if isinstance(each, Wave)}
        sources = list(dict.fromkeys(waves.values()))
        pool = ThreadPoolExecutor(core_count())
        try:
            kernels = dict(zip(sources, pool.map(self._compile, sources), strict=True))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C does not wait for the rest.
        self._kernels.update((wave, kernels[source]) for wave, source in waves.items())
        for each in launches:
            if isinstance(each, cublas.LibraryProduct):
                self._matmuls[each] = cublas.Matmul(each)
                self._matmuls[each].prepare(self._backend.device.id)

    def _compile(self, source: str) -> Any:
        self._backend.device.use()  # For good, since this thread is the pool's.
        cupy.cuda.runtime.free(0)  # Gives a new thread the device's context.
        kernel = cupy.RawKernel(source, "wave", OPTIONS)
        kernel.max_dynamic_shared_size_bytes = self.target.shared_bytes
        return kernel.kernel

    def launch(
        self, launches: Sequence[Launch], addresses: Mapping[Buffer, int], frame: Array, steps: int
    ) -> None:
        """Queue so many steps on the current stream, one launch after another."""
        stream, after_wave = cupy.cuda.get_current_stream().ptr, False
        queue = ((step, *pair) for step in range(steps) for pair in unrolled(launches, addresses))
        for step, each, places in queue:
            if isinstance(each, Wave):
                driver.launch(
                    self._kernels[each].ptr,
                    [frame.data.ptr, step, *(places[buffer] for buffer in each.buffers)],
                    blocks=each.blocks,
                    threads=THREADS,
                    stream=stream,
                    shared_bytes=each.shared_bytes,
                    early=self._overlaps and after_wave,
                )
            elif isinstance(each, Exchange):
                each.launch(self._backend, places, stream)
            else:
                self._matmuls[each].launch(places, stream)
            after_wave = isinstance(each, Wave)

    def capture(self, launch: Callable[[], None]) -> Callable[[], None]:
        """Return a function that queues what `launch` does, as one graph if those are in use."""
        if not self._graphs:
            return launch
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                launch()
            finally:
                graph = stream.end_capture()
        replay: Callable[[], None] = graph.launch
        return replay

    def time(self, pieces: Sequence[Callable[[], None]]) -> list[float]:
        """Queue each piece of work, and return the seconds from one's end to the next one's."""
        events = [cupy.cuda.Event() for _ in range(len(pieces) + 1)]
        events[0].record()
        for piece, event in zip(pieces, events[1:], strict=True):
            piece()
            event.record()
        events[-1].synchronize()
        return [cupy.cuda.get_elapsed_time(*pair) / 1000 for pair in itertools.pairwise(events)]


def _release(process: int, finished: Any, memory: list[Array]) -> None:
    if process == os.getpid():  # A forked child cannot call CUDA.
        finished.synchronize()
    memory.clear()
