"""Seeds, and random draws that are the same on every backend and inside compiled steps.

A draw hashes its stream's key, the stream's count of draws and each element's position, in plain
int32 arithmetic. Nothing else is state, so no backend's own generator is involved.
"""

import contextlib
import contextvars
import copy
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import array_api_compat as compat
import numpy as np

from xpnet.backends import Array, Backend, BackendLike, backend_of, get_backend
from xpnet.backends.cupy_arrays import gpu_of
from xpnet.errors import ShapeError
from xpnet.graph import recording
from xpnet.graph.creation import as_shape
from xpnet.graph.tracer import array_namespace
from xpnet.graph.variable import Variable
from xpnet.storage import rebuilding

__all__ = ["Stream", "bernoulli", "normal", "seed", "uniform"]

_lock = threading.RLock()
_seeds: "np.random.SeedSequence | None" = None
_active: contextvars.ContextVar["Stream | None"] = contextvars.ContextVar("stream", default=None)
active_stream = _active.get
_global_streams: dict[Backend, "Stream"] = {}  # For draws outside any model.
_global_key: int | None = None
_given_seed: int | None = None


def seed(n: int) -> None:
    """Fix the initial weights, shuffling and dropout of the models made from now on.

    Args:
        n: A non-negative integer.

    Examples:
        >>> xpnet.seed(0)
        >>> first = xpnet.random.uniform(3)
        >>> xpnet.seed(0)
        >>> bool((xpnet.random.uniform(3) == first).all())
        True
    """
    global _seeds, _global_key, _given_seed
    if isinstance(n, bool) or not isinstance(n, int | np.integer) or n < 0:
        raise ValueError(f"A seed is a non-negative integer, not {n!r}.")
    if rebuilding.current():
        return
    with _lock:
        _seeds, _given_seed = np.random.SeedSequence(n), int(n)
        _global_key = int(_seeds.generate_state(1)[0])
        for stream in _global_streams.values():
            stream.restart(_global_key)


def given_seed() -> int | None:
    """Return the argument of the last `seed`, if there was one."""
    return _given_seed


def next_seed() -> int:
    """Return the next of the 32-bit seeds that follow from `seed`, or from the system's entropy."""
    global _seeds
    if rebuilding.current():
        return 0  # The file has whatever came of the seed.
    with _lock:
        _seeds = _seeds or np.random.SeedSequence()
        return int(_seeds.spawn(1)[0].generate_state(1)[0])


@contextlib.contextmanager
def preserve_state() -> Iterator[None]:
    """After the block, seeds and draws outside models go on from where they were before it."""
    global _seeds, _global_key
    with _lock:
        seeds, key = copy.deepcopy(_seeds), _global_key
        states = {backend: stream.state.numpy() for backend, stream in _global_streams.items()}
    try:
        yield
    finally:
        with _lock:
            _seeds, _global_key = seeds, key
            for backend in _global_streams.keys() - states.keys():
                del _global_streams[backend]
            for backend, state in states.items():
                _global_streams[backend].state.assign(state)


@contextlib.contextmanager
def seeded(n: int) -> Iterator[None]:
    """Run a block as after `seed(n)`, and leave the caller's own seed as it was."""
    global _given_seed
    before = _given_seed
    with preserve_state():
        try:
            seed(n)
            yield
        finally:
            _given_seed = before


class Stream:
    """A sequence of draws. Every model owns one; `with stream.active():` draws from it.

    Args:
        seed: An integer that names the sequence. With `None` it follows from `xpnet.seed`.
        backend: Where the stream keeps its state and draws. `None` means the default backend.
    """

    def __init__(self, seed: int | None = None, backend: BackendLike = None) -> None:
        self.state = Variable(
            [0, 0], dtype="int32", trainable=False, name="random", backend=get_backend(backend)
        )
        self.restart(next_seed() if seed is None else seed)

    def restart(self, seed: int) -> None:
        """Go back to the first draw of the sequence that `seed` names.

        Args:
            seed: An integer, of which the lowest 32 bits count.
        """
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
        """Draw int32 values whose 32 bits are all random.

        Args:
            shape: The shape of the result, with fewer than 2**31 values.
        """
        if min(shape, default=0) < 0 or math.prod(shape) >= 2**31:
            raise ShapeError(f"A draw needs a shape that holds 0 to 2**31 - 1 values, not {shape}.")
        with self.state.backend.scope():
            with _lock:
                state = self.state.value
                xp, device = array_namespace(state), compat.device(state)
                self.state.assign(state + xp.arange(2, dtype=xp.int32, device=device))
            key, count = state[:1], state[1:]
            inner = _mix(_mix(count) ^ key)
            outer = _mix(_mix(~key) + count)
            if (trace := recording.current()) and trace.numbering:
                positions = trace.numbering(shape)
            else:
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


def _current_stream(like: Array) -> Stream:
    global _global_key
    if stream := _active.get():
        return stream
    state = recording.current()
    backend = backend_of(like) if state is None else state.home()
    with _lock:
        if backend not in _global_streams:
            if _global_key is None:
                _global_key = next_seed()
            _global_streams[backend] = Stream(_global_key, backend)
        return _global_streams[backend]


def _unit(shape: int | Sequence[int], like: Array) -> Array:
    """Draw from the 2**24 evenly spaced float32 values in `[0, 1)`."""
    bits = _current_stream(like).bits(as_shape(shape))
    if like is not None and recording.current() is None:
        bits = backend_of(like).asarray(bits)
    xp = array_namespace(bits)
    with gpu_of(bits):
        return xp.astype(_shifted(bits, 8), xp.float32) * 2.0**-24


def _reference_array(like: Array, *parameters: Any) -> Array:
    """Return the array whose backend a draw takes: `like`, or else a parameter on a GPU."""
    return next(filter(compat.is_cupy_array, parameters), None) if like is None else like


def _float32(value: Any, like: Array) -> Array:
    return array_namespace(like).asarray(value, dtype=like.dtype, device=compat.device(like))


def _require(name: str, value: Any, low: Any, high: float = math.inf) -> None:
    """Check a number. An array's values are not known while tracing."""
    known = all(isinstance(number, int | float) for number in (value, low))
    if known and not low <= value <= high:
        raise ValueError(f"{name} must be from {low} to {high}, not {value}.")


def uniform(
    shape: int | Sequence[int], minval: Any = 0.0, maxval: Any = 1.0, *, like: Array = None
) -> Array:
    """Draw float32 values evenly from `[minval, maxval)`.

    Args:
        shape: The shape of the result.
        minval: The lower bound: a number, or an array that broadcasts to `shape`.
        maxval: The upper bound, given likewise. It is never drawn, unless it equals `minval`.
        like: An array whose backend and device the result takes.
    """
    _require("maxval", maxval, minval)
    unit = _unit(shape, _reference_array(like, minval, maxval))
    with gpu_of(unit):
        low, high = _float32(minval, unit), _float32(maxval, unit)
        drawn = low + (high - low) * unit
        return array_namespace(unit).where(drawn >= high, low, drawn)  # Rounding can reach maxval.


def normal(
    shape: int | Sequence[int], mean: Any = 0.0, stddev: Any = 1.0, *, like: Array = None
) -> Array:
    """Draw float32 values from a normal distribution, by the Box-Muller transform.

    Args:
        shape: The shape of the result.
        mean: The mean: a number, or an array that broadcasts to `shape`.
        stddev: The standard deviation, given likewise.
        like: An array whose backend and device the result takes.
    """
    _require("stddev", stddev, 0)
    like = _reference_array(like, mean, stddev)
    radius, turn = _unit(shape, like), _unit(shape, like)
    xp = array_namespace(radius)
    with gpu_of(radius):
        standard = xp.sqrt(-2 * xp.log(1 - radius)) * xp.cos(2 * math.pi * turn)
        return _float32(mean, standard) + _float32(stddev, standard) * standard


def bernoulli(shape: int | Sequence[int], p: Any = 0.5, *, like: Array = None) -> Array:
    """Draw booleans that are true with probability `p`.

    Args:
        shape: The shape of the result.
        p: A number from 0 to 1, or an array of them that broadcasts to `shape`.
        like: An array whose backend and device the result takes.
    """
    _require("p", p, 0, 1)
    unit = _unit(shape, _reference_array(like, p))
    with gpu_of(unit):
        return unit < _float32(p, unit)
