"""The emulated computer: its GPUs, their memory, and the streams that order their work.

Queued work runs as late as CUDA allows, when something waits for it. Code that forgets to wait
therefore reads stale memory every time, and not once in a thousand runs.
"""

import collections
import ctypes
import enum
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from emulator import native

Work = Callable[[], object]

_LONGEST_QUEUE = 1024  # Past about this, a real stream makes the host wait too.


class Status(enum.IntEnum):
    """Error codes that the runtime and the driver share."""

    InvalidValue = 1
    MemoryAllocation = 2
    InsufficientDriver = 35
    DevicesUnavailable = 46
    NoDevice = 100
    InvalidDevice = 101
    InvalidResourceHandle = 400
    NotReady = 600
    IllegalAddress = 700
    NotSupported = 801
    StreamCaptureUnsupported = 900
    Unknown = 999


class CudaError(Exception):
    """Becomes the status that a CUDA function returns."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Card(NamedTuple):
    """What a model of GPU has. `shared_bytes` is the most that one block can ask for."""

    capability: int
    processors: int
    shared_bytes: int
    memory_bytes: int


CARDS = {
    card.capability: card
    for card in (
        Card(120, 170, 99 * 2**10, 32 * 2**30),
        Card(90, 132, 227 * 2**10, 80 * 2**30),
        Card(86, 28, 99 * 2**10, 12 * 2**30),
        Card(75, 14, 64 * 2**10, 4 * 2**30),
        Card(61, 10, 48 * 2**10, 6 * 2**30),
        Card(37, 13, 48 * 2**10, 12 * 2**30),
    )
}


class Allocation(NamedTuple):
    """Memory on GPU `device`, or pinned on the host if that is `None`."""

    start: int
    size: int
    device: int | None


@dataclass(eq=False)
class Stream:
    """A queue of work. While `captured` is a list, work goes there instead."""

    device: int
    blocking: bool
    pending: collections.deque[Work] = field(default_factory=collections.deque)
    started: int = 0
    captured: list[Work] | None = None

    def mark(self) -> "Mark":
        return Mark(self, self.started + len(self.pending))


class Mark(NamedTuple):
    """The point that a stream reaches after so many pieces of work."""

    stream: Stream
    position: int

    @property
    def reached(self) -> bool:
        return self.stream.started >= self.position

    def reach(self) -> None:
        while not self.reached:
            self.stream.started += 1
            self.stream.pending.popleft()()


class Computer:
    """GPUs of the given compute capabilities. Tests read its attributes, and may set them."""

    def __init__(self, capabilities: Sequence[int]) -> None:
        self.cards = [CARDS[capability] for capability in capabilities]
        self.switched_on = False
        """Until this is set, CUDA finds no GPU."""
        self.driver_version = 13000
        self.counts: collections.Counter[str] = collections.Counter()
        """How often the host asked for a launch, a replay, a wait and so on."""
        self.contexts: set[int] = set()
        """The GPUs on which this process has a context, which takes hundreds of megabytes."""
        self.taken: set[int] = set()
        """The GPUs that another process has to itself."""
        self.fault: str | None = None
        """Why a kernel failed. As on a GPU, all later calls then fail too."""
        self.runs_early: Callable[[Stream], bool] = lambda stream: False
        self.lock = threading.RLock()
        self._thread = threading.local()
        self._allocations: dict[int, Allocation] = {}
        self._default_streams = [Stream(device, False) for device in range(len(self.cards))]
        self._streams: dict[int, Stream] = {}

    # ---- Devices

    @property
    def device(self) -> int:
        """The calling thread's current GPU."""
        return getattr(self._thread, "device", 0)

    def select(self, device: int) -> None:
        self._thread.device = self._open(device)

    def context(self) -> int:
        """Return the current GPU, for a call that opens a context there."""
        return self._open(self.device)

    def _open(self, device: int) -> int:
        self.card(device)
        if device in self.taken:
            raise CudaError(Status.DevicesUnavailable, "the GPU is busy or unavailable")
        self.contexts.add(device)
        return device

    def card(self, device: int) -> Card:
        if not 0 <= device < len(self.cards):
            raise CudaError(Status.InvalidDevice, f"there is no GPU {device}")
        return self.cards[device]

    def raise_any_fault(self) -> None:
        if self.fault:
            raise CudaError(Status.IllegalAddress, self.fault)

    # ---- Memory

    def free_bytes(self, device: int) -> int:
        used = sum(each.size for each in self._allocations.values() if each.device == device)
        return self.card(device).memory_bytes - used

    def allocate(self, size: int, device: int | None) -> int:
        size += -size % 512
        fits = device is None or size <= self.free_bytes(device)
        start: int = native.machine().allocate(size) if fits else 0
        if not start:
            raise CudaError(Status.MemoryAllocation, "out of memory")
        self._allocations[start] = Allocation(start, size, device)
        return start

    def release(self, start: int) -> None:
        allocation = self._allocations.pop(start)
        for device in range(len(self.cards)) if allocation.device is None else [allocation.device]:
            self.finish_device(device)
        native.machine().release(start, allocation.size)

    def allocation(self, address: int, size: int = 1) -> Allocation | None:
        """Return the allocation that holds an address. Ordinary host memory has none."""
        for each in self._allocations.values():
            if each.start <= address < each.start + each.size:
                if address + size > each.start + each.size:
                    raise CudaError(Status.InvalidValue, "a range passes its allocation's end")
                return each
        return None

    def copy(self, target: int, source: int, size: int, stream: Stream) -> None:
        """Queue a copy. Host memory that is not pinned is read or written before this returns."""
        if not self.allocation(source, size):
            data = ctypes.string_at(source, size)
            self.queue(stream, lambda: ctypes.memmove(target, data, size))
        else:
            self.queue(stream, lambda: ctypes.memmove(target, source, size))
        if not self.allocation(target, size):
            self.finish(stream)

    # ---- Streams

    def new_stream(self, blocking: bool) -> int:
        stream = Stream(self.context(), blocking)
        self._streams[id(stream)] = stream
        return id(stream)

    def destroy_stream(self, handle: int) -> None:
        self._streams.pop(handle).mark().reach()

    def stream(self, handle: int) -> Stream:
        """Return a stream. The handles 0 and 1 stand for the current GPU's default one."""
        return self._default_streams[self.context()] if handle < 2 else self._streams[handle]

    def queue(self, stream: Stream, work: Work) -> None:
        if stream.captured is not None:
            stream.captured.append(work)
            return
        stream.pending.extend(other.mark().reach for other in self._peers(stream) if other.pending)
        stream.pending.append(work)
        if self.runs_early(stream) or len(stream.pending) > _LONGEST_QUEUE:
            stream.mark().reach()

    def finish(self, stream: Stream) -> None:
        if stream.captured is not None:
            raise CudaError(Status.StreamCaptureUnsupported, "a wait during a capture")
        self.queue(stream, lambda: None)
        stream.mark().reach()
        self.raise_any_fault()

    def finish_device(self, device: int) -> None:
        for stream in (self._default_streams[device], *self._streams.values()):
            if stream.device == device:
                stream.mark().reach()

    def _peers(self, stream: Stream) -> list[Stream]:
        """A GPU's default stream and its blocking streams wait for each other."""
        default = self._default_streams[stream.device]
        if stream is not default:
            return [default] * stream.blocking
        return [s for s in self._streams.values() if s.blocking and s.device == stream.device]
