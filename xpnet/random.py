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
from typing import Any, SupportsInt, TypeAlias

import array_api_compat as compat
import numpy as np

from xpnet import ops
from xpnet.backends import (
    NUMPY,
    Array,
    Backend,
    BackendLike,
    backend_of,
    dtype_of,
    get_backend,
    is_array,
    to_numpy,
)
from xpnet.errors import ShapeError
from xpnet.graph import recording
from xpnet.graph.creation import as_shape
from xpnet.graph.tracer import array_namespace
from xpnet.graph.variable import Variable, value_of
from xpnet.ops.arguments import as_dtype
from xpnet.ops.dispatch import as_array, floating, home
from xpnet.storage import rebuilding
from xpnet.storage.recorded import Recorded

__all__ = [
    "SeedGenerator",
    "Stream",
    "bernoulli",
    "beta",
    "binomial",
    "categorical",
    "dropout",
    "gamma",
    "normal",
    "randint",
    "seed",
    "shuffle",
    "truncated_normal",
    "uniform",
]

_TRIES = 7  # Each try at a gamma draw succeeds 19 times in 20, or more often.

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
            self.state.assign(_start_of(seed))

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Make the draws within the block come from this stream."""
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    def next(self) -> Array:
        """Return the key and the count of draws, and count one more. The pair serves as a seed."""
        with self.state.backend.scope(), _lock:
            state = self.state.value
            xp = array_namespace(state)
            self.state.assign(state + xp.arange(2, dtype=xp.int32, device=compat.device(state)))
        return state

    def bits(self, shape: tuple[int, ...]) -> Array:
        """Draw int32 values whose 32 bits are all random.

        Args:
            shape: The shape of the result, with fewer than 2**31 values.
        """
        with self.state.backend.scope():
            return _bits(self.next(), shape)


class SeedGenerator(Stream, Recorded):
    """A `seed=` that gives other values at each draw, also inside compiled steps.

    In an attribute of a layer or a model, it moves with the model and is saved with it.

    Args:
        seed: An integer that names the sequence. With `None` it follows from `xpnet.seed`.
        name: What errors and saved files call its state.

    Examples:
        >>> seeds = xpnet.random.SeedGenerator(1)
        >>> first, second = (xpnet.random.normal((), seed=seeds) for _ in range(2))
        >>> bool(first == second)
        False
    """

    def __init__(self, seed: int | None = None, name: str | None = None) -> None:
        if recording.current() is not None:
            raise TypeError(
                "A SeedGenerator that is made in traced code would start again at every step. "
                "Make it in `__init__` or `build`, and keep it in an attribute."
            )
        if isinstance(seed, bool) or not isinstance(seed, int | np.integer | None):
            raise ValueError(f"A SeedGenerator's seed is an integer or None, not {seed!r}.")
        super().__init__(seed)
        self.state.name = name or "seed_generator"


Seed: TypeAlias = int | SeedGenerator | Array | None
Lengths: TypeAlias = int | Sequence[int]


def _start_of(seed: SupportsInt) -> np.ndarray[Any, Any]:
    return np.array([int(seed) % 2**32, 0], np.uint32).view(np.int32)


def _bits(state: Array, shape: tuple[int, ...]) -> Array:
    if min(shape, default=0) < 0 or math.prod(shape) >= 2**31:
        raise ShapeError(f"A draw needs a shape that holds 0 to 2**31 - 1 values, not {shape}.")
    xp, key, count = array_namespace(state), state[:1], state[1:]
    inner = _mix(_mix(count) ^ key)
    outer = _mix(_mix(~key) + count)
    positions = xp.arange(math.prod(shape), dtype=xp.int32, device=compat.device(state))
    return _mix(_mix(xp.reshape(positions, shape) + inner[0]) ^ outer[0])


def _mix(x: Array) -> Array:
    """Scramble 32 bits one-to-one, with the constants of Chris Wellons's `lowbias32` hash."""
    x = (x ^ _shifted(x, 16)) * 0x7FEB352D
    x = (x ^ _shifted(x, 15)) * (0x846CA68B - 2**32)
    return x ^ _shifted(x, 16)


def _shifted(x: Array, bits: int) -> Array:
    """Shift right, filling with zeros. Not every backend has unsigned integers."""
    return (x >> bits) & ((1 << 32 - bits) - 1)


def _global_stream(backend: Backend) -> Stream:
    global _global_key
    with _lock:
        if backend not in _global_streams:
            if _global_key is None:
                _global_key = next_seed()
            _global_streams[backend] = Stream(_global_key, backend)
        return _global_streams[backend]


class _Draws:
    """The arrays of one shape that a call of a random function draws, and where it computes.

    That is beside `like`, or else a parameter on a GPU, or else the layer that is running.
    """

    def __init__(self, shape: Lengths, seed: Seed, like: Array, *parameters: Any) -> None:
        self.shape, self.count, trace = as_shape(shape), 0, recording.current()
        if trace:
            self.backend = trace.home()
        else:
            on_gpu = filter(compat.is_cupy_array, map(value_of, parameters))
            like = next(on_gpu, None) if like is None else value_of(like)
            stream = _active.get()
            usual = stream.state.backend if stream else home.get()
            self.backend = usual if like is None else backend_of(like)
        self.xp = array_namespace(self.array(0))
        if seed is None:
            seed = _active.get() or _global_stream(self.backend)
        elif isinstance(seed, Stream):
            if trace and self.backend is not NUMPY:  # One that no layer holds has stayed behind.
                with recording.recording(None):
                    seed.state.move(self.backend)
        elif isinstance(seed, int | np.integer):
            seed = self.array(_start_of(seed), "int32")
        elif is_array(seed) and tuple(seed.shape) == (2,):
            # Neighbouring pairs from `next` must not share the draws that follow them.
            with self.backend.scope():
                pair = self.array(seed, "int32")
                seed = _mix(pair ^ _mix(self.xp.flip(pair) + self.array([1, 2], "int32")))
        else:
            raise ValueError(f"seed is an integer, a SeedGenerator or None, not {seed!r}.")
        self.seed = seed

    def array(self, value: Any, dtype: Any = "float32") -> Array:
        dtype = as_dtype(dtype)
        if recording.current():
            return array_namespace().asarray(value, dtype=dtype)
        return self.backend.asarray(value_of(value), dtype)

    def bits(self) -> Array:
        if isinstance(self.seed, Stream):
            return self.array(self.seed.bits(self.shape), "int32")
        self.count += 1
        return _bits(self.seed + self.array([0, self.count - 1], "int32"), self.shape)

    def unit(self) -> Array:
        """Draw from the 2**24 evenly spaced float32 values in `[0, 1)`."""
        return self.array(_shifted(self.bits(), 8)) * 2.0**-24

    def normal(self) -> Array:
        """Draw by the Box-Muller transform."""
        xp, radius, turn = self.xp, self.unit(), self.unit()
        return xp.sqrt(-2 * xp.log(1 - radius)) * xp.cos(2 * math.pi * turn)

    def log_gamma(self, alpha: Array) -> Array:
        """Draw by Marsaglia and Tsang's method (2000). A logarithm cannot underflow."""
        xp = self.xp
        d = xp.where(alpha < 1, alpha + 1, alpha) - 1 / 3
        found = self.array(0)
        for _ in range(_TRIES):
            x = self.normal()
            step = x / xp.sqrt(9 * d)
            valid = step > -1
            log_v = 3 * xp.log1p(xp.where(valid, step, self.array(0)))
            fits = xp.log(1 - self.unit()) < x * x / 2 + d * (log_v - xp.expm1(log_v))
            found = xp.where(valid & fits, log_v, found)
        smaller = xp.where(alpha < 1, xp.log(1 - self.unit()) / alpha, self.array(0))
        return xp.log(d) + found + smaller

    def beta(self, a: Array, b: Array) -> Array:
        return 1 / (1 + self.xp.exp(self.log_gamma(b) - self.log_gamma(a)))

    def floats(self, x: Array, dtype: Any) -> Array:
        if dtype is not None and as_dtype(dtype).kind != "f":
            raise ValueError(f"dtype must be a float, not {dtype}. For integers, use randint.")
        return self.array(x, dtype or "float32")


@contextlib.contextmanager
def _drawing(shape: Lengths, seed: Seed, like: Array, *parameters: Any) -> Iterator[_Draws]:
    draws = _Draws(shape, seed, like, *parameters)
    with contextlib.nullcontext() if recording.current() else draws.backend.scope():
        yield draws


def _require(name: str, value: Any, low: Any, high: float = math.inf) -> None:
    """Check a number. An array's values are not known while tracing."""
    known = all(isinstance(number, int | float) for number in (value, low))
    if known and not low <= value <= high:
        raise ValueError(f"{name} must be from {low} to {high}, not {value}.")


def uniform(
    shape: Lengths,
    minval: Any = 0.0,
    maxval: Any = 1.0,
    dtype: Any = None,
    seed: Seed = None,
    *,
    like: Array = None,
) -> Array:
    """Draw floats evenly from `[minval, maxval)`.

    Args:
        shape: The shape of the result.
        minval: The lower bound: a number, or an array that broadcasts to `shape`.
        maxval: The upper bound, given likewise. It is never drawn, unless it equals `minval`.
        dtype: "float32" by default. Values are drawn in float32, and then cast.
        seed: With `None` or a `SeedGenerator`, each call gives new values. With an integer, each
            call gives the same.
        like: An array whose backend and device the result takes.
    """
    _require("maxval", maxval, minval)
    with _drawing(shape, seed, like, minval, maxval) as draws:
        low, high = draws.array(minval), draws.array(maxval)
        drawn = low + (high - low) * draws.unit()  # Rounding can reach maxval.
        return draws.floats(draws.xp.where(drawn >= high, low, drawn), dtype)


def normal(
    shape: Lengths,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = None,
    seed: Seed = None,
    *,
    like: Array = None,
) -> Array:
    """Draw floats from a normal distribution.

    Args:
        shape: The shape of the result.
        mean: The mean: a number, or an array that broadcasts to `shape`.
        stddev: The standard deviation, given likewise.
        dtype: As for `uniform`.
        seed: As for `uniform`.
        like: An array whose backend and device the result takes.
    """
    _require("stddev", stddev, 0)
    with _drawing(shape, seed, like, mean, stddev) as draws:
        return draws.floats(draws.array(mean) + draws.array(stddev) * draws.normal(), dtype)


def truncated_normal(
    shape: Lengths, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Seed = None
) -> Array:
    """Draw floats from the part of a normal distribution within two `stddev` of its mean.

    Args:
        shape: The shape of the result.
        mean: The mean: a number, or an array that broadcasts to `shape`.
        stddev: The standard deviation before the tails are cut, given likewise.
        dtype: As for `uniform`.
        seed: As for `uniform`.
    """
    _require("stddev", stddev, 0)
    with _drawing(shape, seed, None, mean, stddev) as draws:
        share = (2 * draws.unit() - 1) * math.erf(math.sqrt(2))
        standard = draws.xp.clip(math.sqrt(2) * ops.erfinv(share), -2.0, 2.0)
        return draws.floats(draws.array(mean) + draws.array(stddev) * standard, dtype)


def bernoulli(shape: Lengths, p: Any = 0.5, *, seed: Seed = None, like: Array = None) -> Array:
    """Draw booleans that are true with probability `p`.

    Args:
        shape: The shape of the result.
        p: A number from 0 to 1, or an array of them that broadcasts to `shape`.
        seed: As for `uniform`.
        like: An array whose backend and device the result takes.
    """
    _require("p", p, 0, 1)
    with _drawing(shape, seed, like, p) as draws:
        return draws.unit() < draws.array(p)


def randint(
    shape: Lengths, minval: Any, maxval: Any, dtype: Any = "int32", seed: Seed = None
) -> Array:
    """Draw integers evenly from `minval` up to, but not including, `maxval`.

    Args:
        shape: The shape of the result.
        minval: The least value: an integer, or an array that broadcasts to `shape`.
        maxval: One more than the greatest, given likewise.
        dtype: A type of integer.
        seed: As for `uniform`.
    """
    if as_dtype(dtype).kind not in "iu":
        raise ValueError(f"dtype must be an integer type, not {dtype}. For floats, use uniform.")
    limits = np.iinfo(as_dtype(dtype))
    _require("minval", minval, limits.min, limits.max)
    _require("maxval", maxval, minval + 1, limits.max + 1)
    with _drawing(shape, seed, None, minval, maxval) as draws:
        # With 62 bits, the remainder favours no value by an amount that could be measured.
        high, low = (draws.array(_shifted(draws.bits(), 1), "int64") for _ in range(2))
        start, stop = draws.array(minval, "int64"), draws.array(maxval, "int64")
        return draws.array(start + (high << 31 | low) % (stop - start), dtype)


def categorical(logits: Array, num_samples: int, dtype: Any = "int32", seed: Seed = None) -> Array:
    """Draw class indices of shape `(rows, num_samples)`, with the chances `softmax(logits)`.

    Args:
        logits: An array of shape `(rows, classes)`.
        num_samples: How many classes to draw for each row, with replacement.
        dtype: A type of integer.
        seed: As for `uniform`.
    """
    if (logits := floating(logits)).ndim != 2:
        raise ShapeError(f"logits must have shape (rows, classes), not {tuple(logits.shape)}.")
    with _drawing((logits.shape[0], num_samples), seed, logits) as draws:
        xp, classes = draws.xp, logits.shape[1]
        totals = xp.cumulative_sum(ops.softmax(logits), axis=1)
        wanted = (1 - draws.array(draws.unit(), dtype_of(totals))) * totals[:, -1:]
        # A binary search needs no array of rows by samples by classes.
        passed = xp.zeros_like(wanted, dtype=xp.int32)
        for bit in reversed(range((classes - 1).bit_length())):
            further = xp.clip(passed + 2**bit, max=classes - 1)
            below = xp.take_along_axis(totals, xp.clip(further - 1, min=0), axis=1) < wanted
            passed = xp.where(below, further, passed)
        return draws.array(passed, dtype)


def dropout(
    inputs: Array, rate: Any, noise_shape: Sequence[int | None] | None = None, seed: Seed = None
) -> Array:
    """Zero each element with probability `rate`, and divide the rest by `1 - rate`.

    Args:
        inputs: An array.
        rate: The probability of zeroing, from 0 to 1.
        noise_shape: Has a 1 for each axis that shares one draw, and `None` for the others.
        seed: As for `uniform`.
    """
    _require("rate", rate, 0, 1)
    x = floating(inputs)
    if len(noise_shape or ()) > x.ndim:
        raise ShapeError(f"noise_shape={noise_shape} has more axes than shape {tuple(x.shape)}.")
    lengths = zip(reversed(noise_shape or x.shape), reversed(x.shape), strict=False)
    shape = [length if n is None else n for n, length in lengths][::-1]
    with _drawing(shape, seed, x) as draws:
        xp, share = draws.xp, 1 - draws.array(rate)
        scale = draws.array(1 / xp.where(share > 0, share, xp.ones_like(share)), dtype_of(x))
        return xp.where(draws.unit() < share, x * scale, xp.zeros_like(x))


def shuffle(x: Array, axis: int = 0, seed: Seed = None) -> Array:
    """Return `x` with its slices along one axis in a random order.

    Args:
        x: An array.
        axis: The axis to shuffle.
        seed: As for `uniform`.
    """
    x = as_array(x)
    with _drawing(x.shape[axis], seed, x) as draws:
        return draws.xp.take(x, draws.xp.argsort(draws.bits(), stable=True), axis=axis)


def gamma(shape: Lengths, alpha: Any, dtype: Any = None, seed: Seed = None) -> Array:
    """Draw floats from a gamma distribution of scale 1.

    Args:
        shape: The shape of the result.
        alpha: The distribution's mean: a positive number, or an array that broadcasts to `shape`.
        dtype: As for `uniform`.
        seed: As for `uniform`.
    """
    _require("alpha", alpha, 1e-30)
    with _drawing(shape, seed, None, alpha) as draws:
        return draws.floats(draws.xp.exp(draws.log_gamma(draws.array(alpha))), dtype)


def beta(shape: Lengths, alpha: Any, beta: Any, dtype: Any = None, seed: Seed = None) -> Array:
    """Draw floats from a beta distribution, whose mean is `alpha / (alpha + beta)`.

    Args:
        shape: The shape of the result.
        alpha: A positive number, or an array that broadcasts to `shape`.
        beta: Another, given likewise.
        dtype: As for `uniform`.
        seed: As for `uniform`.
    """
    _require("alpha", alpha, 1e-30)
    _require("beta", beta, 1e-30)
    with _drawing(shape, seed, None, alpha, beta) as draws:
        return draws.floats(draws.beta(draws.array(alpha), draws.array(beta)), dtype)


def binomial(
    shape: Lengths, counts: Any, probabilities: Any, dtype: Any = None, seed: Seed = None
) -> Array:
    """Draw how many of `counts` trials succeed.

    Args:
        shape: The shape of the result.
        counts: The number of trials, or an array that broadcasts to `shape`. It cannot be traced.
        probabilities: The chance that a trial succeeds: a number, or such an array.
        dtype: "float32" by default.
        seed: As for `uniform`.
    """
    _require("counts", counts, 0, 2**24)
    _require("probabilities", probabilities, 0, 1)
    with _drawing(shape, seed, None, counts, probabilities) as draws:
        xp, left, p = draws.xp, draws.array(counts), draws.array(probabilities)
        successes = xp.broadcast_to(draws.array(0), draws.shape)
        # A trial succeeds if its uniform draw is below p. Their median settles half of them.
        for _ in range(int(to_numpy(counts).max(initial=1)).bit_length() - 1):
            half = xp.ceil(left / 2)
            median = draws.beta(xp.clip(half, min=1.0), left + 1 - half)
            below = median < p
            successes = xp.where(below, successes + half, successes)
            left = xp.where(below, left - half, xp.clip(half - 1, min=0.0))
            p = xp.where(below, (p - median) / (1 - median), p / median)
        last = xp.where(draws.unit() < p, left, xp.zeros_like(left))
        return draws.array(successes + last, dtype or "float32")
