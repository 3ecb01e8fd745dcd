"""Seeds, and random draws that are the same on every backend and inside compiled steps.

A draw hashes its stream's key, the stream's count of draws and each element's position, in plain
int32 arithmetic. Nothing else is state, so no backend's own generator is involved.
"""

import contextlib
import contextvars
import math
import operator
import threading
from collections.abc import Iterator, Sequence

import array_api_compat as compat
import numpy as np

from xpnet.backends import Array, Backend, BackendLike, backend_of, get_backend
from xpnet.errors import ShapeError
from xpnet.graph import recording
from xpnet.graph.creation import as_shape
from xpnet.graph.tracer import array_namespace
from xpnet.graph.variable import Variable

__all__ = ["Stream", "bernoulli", "normal", "seed", "uniform"]

_lock = threading.Lock()
_seeds: "np.random.SeedSequence | None" = None
_active: contextvars.ContextVar["Stream | None"] = contextvars.ContextVar("stream", default=None)
_loose: dict[Backend, "Stream"] = {}  # For draws outside any model.
_loose_key: int | None = None


def seed(n: int) -> None:
    """Fix the initial weights, shuffling and dropout of the models made from now on."""
    global _seeds, _loose_key
    if isinstance(n, bool) or operator.index(n) < 0:
        raise ValueError(f"A seed is a non-negative integer, not {n!r}.")
    with _lock:
        _seeds = np.random.SeedSequence(n)
        _loose_key = int(_seeds.generate_state(1)[0])
        for stream in _loose.values():
            stream.restart(_loose_key)


def next_seed() -> int:
    """Return the next of the 32-bit seeds that follow from `seed`, or from the system's entropy."""
    global _seeds
    with _lock:
        _seeds = _seeds or np.random.SeedSequence()
        return int(_seeds.spawn(1)[0].generate_state(1)[0])


class Stream:
    """A sequence of draws. Every model owns one; `with stream.active():` draws from it."""

    def __init__(self, seed: int | None = None, backend: BackendLike = None) -> None:
        self.state = Variable(
            [0, 0], dtype="int32", trainable=False, name="random", backend=get_backend(backend)
        )
        self.restart(next_seed() if seed is None else seed)

    def restart(self, seed: int) -> None:
        """Go back to the first draw of the sequence that `seed` names."""
        with recording.recording(None):
            self.state.assign(np.array([seed % 2**32, 0], np.uint32).view(np.int32))

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Make the draws within the block come from this stream."""
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    def bits(self, shape: tuple[int, ...]) -> Array:
        """Draw int32 values whose 32 bits are all random."""
        if math.prod(shape) >= 2**31:
            raise ShapeError(f"One draw holds fewer than 2**31 values; {shape} has more.")
        with self.state.backend.scope():
            state = self.state.value
            xp, device = array_namespace(state), compat.device(state)
            key, count = state[:1], state[1:]
            self.state.assign(state + xp.arange(2, dtype=xp.int32, device=device))
            inner = _mix(_mix(count) ^ key)
            outer = _mix(_mix(~key) + count)
            positions = xp.arange(math.prod(shape), dtype=xp.int32, device=device)
            return _mix(_mix(xp.reshape(positions, shape) + inner[0]) ^ outer[0])


def _mix(x: Array) -> Array:
    """Scramble 32 bits one-to-one, with the constants of Chris Wellons's `lowbias32` hash."""
    x = (x ^ _shifted(x, 16)) * 0x7FEB352D
    x = (x ^ _shifted(x, 15)) * (0x846CA68B - 2**32)
    return x ^ _shifted(x, 16)


def _shifted(x: Array, bits: int) -> Array:
    """Shift right, filling with zeros. Not every backend has unsigned integers."""
    return (x >> bits) & ((1 << 32 - bits) - 1)


def _stream(like: Array) -> Stream:
    global _loose_key
    if stream := _active.get():
        return stream
    state = recording.current()
    backend = backend_of(like) if state is None else state.home()
    if backend not in _loose:
        if _loose_key is None:
            _loose_key = next_seed()
        _loose[backend] = Stream(_loose_key, backend)
    return _loose[backend]


def uniform(
    shape: int | Sequence[int], minval: float = 0.0, maxval: float = 1.0, *, like: Array = None
) -> Array:
    """Draw float32 values evenly from `[minval, maxval)`, on the backend of the array `like`."""
    bits = _stream(like).bits(as_shape(shape))
    xp = array_namespace(bits)
    unit = xp.astype(_shifted(bits, 8), xp.float32) * 2.0**-24
    return unit if (minval, maxval) == (0, 1) else minval + (maxval - minval) * unit


def normal(
    shape: int | Sequence[int], mean: float = 0.0, stddev: float = 1.0, *, like: Array = None
) -> Array:
    """Draw float32 values from a normal distribution, by the Box-Muller transform."""
    radius, turn = uniform(shape, like=like), uniform(shape, like=like)
    xp = array_namespace(radius)
    return mean + stddev * xp.sqrt(-2 * xp.log(1 - radius)) * xp.cos(2 * math.pi * turn)


def bernoulli(shape: int | Sequence[int], p: Array = 0.5, *, like: Array = None) -> Array:
    """Draw booleans that are true with probability `p`."""
    return uniform(shape, like=like) < p
