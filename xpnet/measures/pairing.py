"""The shapes in which a user's loss or metric gets its targets and outputs.

Targets arrive as they were given. But `(n,)` beside `(n, 1)` silently broadcasts to `(n, n)`, so
the code is first tried on a prime number of rows, where that shows. If it works only on *fitted*
targets, which have the output's shape or, as class indices, lack its last axis, it gets those.
"""

import contextvars
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from xpnet.backends import NUMPY, Array, dtype_of
from xpnet.errors import ShapeError
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.nodes import Graph, Node, ancestors
from xpnet.graph.primitives import Primitive, Shape
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import Spec, trace_once

_PRIMES = (53, 59, 61, 67, 71, 73, 79, 83)


class Pairing(NamedTuple):
    """The shapes of one row of the targets, and of the output."""

    true: Shape
    pred: Shape


def holds_indices(targets: Shape, output: Shape) -> bool:
    """Tell whether targets have the shape of one class index for each vector of the output."""
    leading = tuple(output[:-1])
    return len(output) > 1 and output[-1] > 1 and tuple(targets) in (leading, (*leading, 1))


def same_but_for_last_axis(a: Shape, b: Shape) -> bool:
    """Tell whether two shapes are equal, but for a last axis of length 1."""
    return tuple(a) in (tuple(b), (*b, 1)) or (*a, 1) == tuple(b)


def common_shape(a: Shape, b: Shape) -> Shape:
    """Of two shapes that are the same but for a last axis of 1, pick the one that Keras does."""
    shorter, longer = sorted((tuple(a), tuple(b)), key=len)
    return longer if len(shorter) == 1 else shorter


def in_safe_dtype(y_true: Array, y_pred: Array) -> Array:
    """Return the targets in the dtype that a user's `call` gets them in."""
    xp, dtype = array_namespace(y_pred), dtype_of(y_true)
    if same_but_for_last_axis(y_true.shape, y_pred.shape) or dtype.kind == "f":
        return xp.astype(y_true, xp.float32, copy=False)
    return xp.astype(y_true, xp.int32) if dtype.itemsize < 4 else y_true  # In uint8, 0 - 1 is 255.


def paired(
    call: Callable[[Array, Array], Array],
    name: str,
    y_true: Array,
    y_pred: Array,
    same_rank: bool,
    known: dict[object, Pairing],
) -> tuple[Array, Array]:
    """Shape the arguments for a user's `call`. Its choices so far are `known`.

    With `same_rank`, arrays that differ only by a last axis of 1 get the same shape.
    """
    xp, dtype = array_namespace(y_pred), dtype_of(y_true)
    if not (y_true.ndim and y_pred.ndim) or y_true.shape[0] != y_pred.shape[0]:
        return y_true, y_pred
    given = fitted = Pairing(tuple(y_true.shape[1:]), tuple(y_pred.shape[1:]))
    if same_but_for_last_axis(y_true.shape, y_pred.shape):
        fitted = Pairing(given.pred, given.pred)
        if same_rank:
            given = Pairing(*[common_shape(y_true.shape, y_pred.shape)[1:]] * 2)
    elif dtype.kind != "f" and holds_indices(y_true.shape, y_pred.shape):
        fitted = Pairing(given.pred[:-1], given.pred)
    if (chosen := known.get(key := (given, fitted, dtype))) is None:
        # No layer, trace or collector that is under way may notice the trials.
        if chosen := contextvars.Context().run(_choose, call, name, *key):
            known[key] = chosen
        else:
            chosen = contextvars.Context().run(_for_one_size, call, name, *key, y_pred.shape[0])
    rows = y_pred.shape[0]
    return xp.reshape(y_true, (rows, *chosen.true)), xp.reshape(y_pred, (rows, *chosen.pred))


def one_hots(call: Callable[[Array, Array], Array], output: Shape) -> bool:
    """Tell whether a user's code compares integer targets with the number of each output unit."""
    for true in (output[:-1], (*output[:-1], 1)):
        pairing = Pairing(true, output)
        trial = contextvars.Context().run(_Trial, call, pairing, np.dtype("int32"), _PRIMES[0])
        for node in itertools.chain(*trial.broadcasts):
            if node.shape == output[-1:] and any(x.op is Primitive.IOTA for x in ancestors([node])):
                return True
    return False


class _Trial:
    """A user's code, traced on some number of rows. `graph` is `None` if that failed."""

    def __init__(
        self, call: Callable[..., Array], pairing: Pairing, dtype: np.dtype[np.generic], rows: int
    ) -> None:
        self.graph: Graph | None = None
        self._specs = [
            Spec((rows, *pairing.true), dtype),
            Spec((rows, *pairing.pred), np.dtype("f")),
        ]
        self.broadcasts: list[Sequence[Node]] = []

        def watched(y_true: Array, y_pred: Array) -> Array:
            y_true.state.broadcasts = self.broadcasts
            return call(y_true, y_pred)

        try:
            self.graph = trace_once(watched, self._specs).graph
        except Exception:  # The real call will raise too, unless the code needs real arrays.
            return
        self.crossing = next(
            filter(None, (_crossing(each, rows) for each in self.broadcasts)), None
        )

    @property
    def is_sound(self) -> bool:
        return self.graph is not None and not self.crossing

    def values(self, y_true: Array, y_pred: Array) -> Array:
        """Run it on the last rows. Return the mean for each, or the one number that it gives."""
        assert self.graph is not None
        run = Interpreter(Graph(self.graph.inputs, self.graph.outputs, {}), NUMPY)
        rows = self._specs[0].shape[0]
        pairs = zip((y_true, y_pred), self._specs, strict=True)
        with np.errstate(all="ignore"):
            (found,) = run(*(x[-rows:].reshape(spec.shape).astype(spec.dtype) for x, spec in pairs))
            return found.reshape(rows if found.shape[:1] == (rows,) else 1, -1).mean(axis=1)


def _crossing(nodes: Sequence[Node], rows: int) -> tuple[Shape, Shape] | None:
    """Return the shapes of two operands if the rows of one would run across those of the other.

    Targets may be compared with targets in that way, and outputs with outputs.
    """
    by_row = sorted((x for x in nodes if x.shape[:1] == (rows,)), key=lambda x: len(x.shape))
    if len(by_row) < 2 or not (gap := len(by_row[-1].shape) - len(by_row[0].shape)):
        return None
    low, high = by_row[0], by_row[-1]
    sources = [{x for x in ancestors([end]) if x.op is Primitive.INPUT} for end in (low, high)]
    return (low.shape, high.shape) if high.shape[gap] == 1 and sources[0] != sources[1] else None


def _choose(
    call: Callable[..., Array],
    name: str,
    given: Pairing,
    fitted: Pairing,
    dtype: np.dtype[np.generic],
) -> Pairing | None:
    rows, fewer = [n for n in _PRIMES if n not in (*given.true, *given.pred)][1::-1]
    first = _Trial(call, given, dtype, rows)
    other = first if fitted == given else _Trial(call, fitted, dtype, rows)
    either = first is not other and first.is_sound and other.is_sound
    if either and _differ(first, other, _Trial(call, fitted, dtype, fewer), fitted, dtype, rows):
        raise ShapeError(
            f"{name!r} gives one result for targets of shape {_with_n(given.true)}, as Keras "
            f"passes them, and another for {_with_n(fitted.true)}. Say which you mean in its "
            f"first line: y_true = ops.reshape(y_true, {(-1, *given.true)}) or "
            f"y_true = ops.reshape(y_true, {(-1, *fitted.true)})"
            + ("." if given.pred == fitted.pred else ", and likewise for y_pred.")
        )
    if first.is_sound or other.is_sound:
        return given if first.is_sound else fitted
    for trial in (first, other):
        if trial.graph is not None and trial.crossing:
            low, high = (_with_n(shape[1:]) for shape in trial.crossing)
            raise ShapeError(
                f"{name!r} combines arrays of shapes {low} and {high}, which pairs each of the n "
                f"rows with every other. Its targets have shape {_with_n(given.true)} and the "
                f"output {_with_n(given.pred)}. To go row by row, give both the same axes, as in "
                "a[:, None] or b[:, 0]. To compare all pairs, write a[None, :]."
            )
    return None


def _differ(
    given: _Trial,
    fitted: _Trial,
    fewer: _Trial,
    pairing: Pairing,
    dtype: np.dtype[np.generic],
    rows: int,
) -> bool:
    """Tell whether the code goes row by row on fitted targets, and gives other values there."""
    graphs = [trial.graph for trial in (given, fitted, fewer)]
    if any(g is None or len(g.outputs) != 1 or g.variables() for g in graphs):
        return False
    random = np.random.default_rng(0)
    y_pred = random.uniform(0.1, 0.9, (rows, *pairing.pred))
    y_true = random.integers(
        2 if dtype.kind == "f" else pairing.pred[-1], size=(rows, *pairing.true)
    )
    y_true[0], y_true[1 : rows // 2] = 0, 1  # It shows if all rows get the first one's target.
    new, old, part = (trial.values(y_true, y_pred) for trial in (given, fitted, fewer))

    def close(a: Array, b: Array) -> bool:
        return np.allclose(a, b, rtol=1e-4, atol=1e-6, equal_nan=True)

    return len(old) == rows and close(old[-len(part) :], part) and not close(new, old)


def _for_one_size(
    call: Callable[..., Array],
    name: str,
    given: Pairing,
    fitted: Pairing,
    dtype: np.dtype[np.generic],
    rows: int,
) -> Pairing:
    """Choose for code that takes only some numbers of rows, or only real arrays."""
    trial = _Trial(call, given, dtype, rows := int(rows))
    by_chance = len(given.true) < len(given.pred) and rows > 1 and rows in given.pred
    if by_chance and trial.graph is not None:
        raise ShapeError(
            f"{name!r} works on targets of shape {_with_n(given.true)} and outputs of shape "
            f"{_with_n(given.pred)} only because n is {rows}. Give targets the output's "
            "shape, or use y_true[..., None] or xpnet.ops.one_hot in it."
        )
    return given if trial.is_sound else fitted


def _with_n(shape: Shape) -> str:
    return str(("n", *shape)).replace("'", "")
