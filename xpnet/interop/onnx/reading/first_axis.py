"""Finding out which lengths a file takes, and whether its first axis is a batch of rows."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.nodes import DType
from xpnet.graph.tracing import Spec, trace_once
from xpnet.interop.onnx.reading.unbatching import RowsMeet, Unbatching, alike_values
from xpnet.layers.symbols import OpenShape

Run: TypeAlias = Callable[[bool, Sequence[Array]], list[Array]]
"""Traces the file as it is written, given `keep_rows` and the inputs."""
Ports: TypeAlias = Sequence[tuple[OpenShape, DType]]
"""Each input's whole shape, and its dtype."""

_LENGTHS = (16, 64, 384, 4, 1536, 98304)  # For the other free axes. The first that fits is used.
_ROWS = 53  # A prime, so that no other length is mistaken for a free first axis.
_MANY_ROWS = (4099, 307)  # The first is used that keeps computed arrays within `_AFFORDABLE`.
_AFFORDABLE = 2**20
_NO_ROWS = "its outputs do not have a row for each row of its inputs"


class FirstAxis(NamedTuple):
    whole: str
    """Why inputs must be run whole, or "" if they can be split into any batches."""
    keep_rows: bool = False
    """Whether a batch of 1 stays only if a Squeeze of all axes of length 1 spares it."""


def judge(run: Run, inputs: Ports, multiple: int = 0) -> FirstAxis:
    """Decide whether a file's first axis is a batch. Its free lengths are of this `multiple`."""
    sizes = {shape[:1] for shape, _ in inputs}
    if () in sizes or len(sizes) > 1:
        return FirstAxis("its inputs do not have the same number of rows")
    ((batch,),), lengths = sizes, (multiple,) if multiple else _LENGTHS
    whole = _why_not_rows(lambda arrays: run(not batch, arrays), inputs, lengths)
    if whole and batch == 1 and not _why_not_rows(lambda xs: run(True, xs), inputs, lengths):
        return FirstAxis("", keep_rows=True)
    return FirstAxis(whole)


def _why_not_rows(run: Callable[..., Any], inputs: Ports, lengths: Sequence[int]) -> str:
    batch, problems = inputs[0][0][0], []
    for length in lengths if any(None in shape[1:] for shape, _ in inputs) else (0,):
        row = [Spec((1, *(n or length for n in shape[1:])), dtype) for shape, dtype in inputs]
        try:
            return _why_not_fixed(run, row, batch) if batch else _why_not_free(run, row)
        except ShapeError as error:
            problems.append(error)
    return f"it does not take a batch of {batch or _ROWS} rows ({str(problems[0]).rstrip('.')})"


def _follow(
    run: Callable[..., Any], row: Sequence[Spec], count: int, free: bool
) -> Unbatching | None:
    """Return the `Unbatching` that has followed so many rows, or `None` if an output lacks them."""
    single, found = Unbatching(count, check=True, trials=free), []

    def follow(*arrays: Array) -> None:
        outputs = run(list(map(single.stand_in, arrays)))
        if all(y.shape[:1] == (count,) for y in outputs):
            found.append(single)
            for output in outputs if count > 1 else ():
                single.row(output)

    trace_once(follow, row)
    return found[0] if found else None


def _why_not_fixed(run: Callable[..., Any], row: Sequence[Spec], count: int) -> str:
    try:
        return "" if _follow(run, row, count, free=False) else _NO_ROWS
    except RowsMeet as error:
        if not (error.doubtful or error.by_constant):
            return f"its operator {error.operator!r} does not treat each row on its own"
        what = "works with indices that may lead to other rows"
        what = what if error.doubtful else "has a constant or a weight for each row"
        return (
            f"its operator {error.operator!r} {what}. If the rows are separate, export it with a "
            "batch of 1, or a free batch size"
        )


def _why_not_free(run: Callable[..., Any], row: Sequence[Spec]) -> str:
    """Follow some rows, then few and many. What is done to one row must be the same each time."""
    try:
        if not (some := _follow(run, row, _ROWS, free=True)):
            return _NO_ROWS
    except RowsMeet as error:
        return f"its operator {error.operator!r} does not treat each row on its own"
    many = [n for n in _MANY_ROWS if some.largest // _ROWS * n <= _AFFORDABLE]
    for count in (3, *many[:1]):
        try:
            other = _follow(run, row, count, free=True)
        except RowsMeet as error:
            return f"its operator {error.operator!r} does not treat each of {count} rows on its own"
        except ShapeError as error:
            return f"it does not take a batch of {count} rows ({str(error).rstrip('.')})"
        if not other:
            return _NO_ROWS
        if not all(itertools.starmap(_same, itertools.zip_longest(some.recipe, other.recipe))):
            return "it computes with the length of the first axis"
    return ""


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return a.shape == b.shape and alike_values(a, b)
    return type(a) is type(b) and bool(a == b)


def multiple_for(run: Run, inputs: Ports, lengths: Sequence[int]) -> int:
    """Find the least of `lengths` whose multiples fit the free axes, as for patches. Else 0."""

    def fits(length: int) -> bool:
        return _fits(run, [(tuple(n or length for n in shape), dtype) for shape, dtype in inputs])

    # Each halving of an image, before it is cut into windows, doubles the multiple.
    candidates = sorted({n * factor for n in lengths for factor in (1, 32) if n > 1})
    return next((n for n in candidates if fits(n) and fits(2 * n)), 0)


def with_baked_length(run: Run, inputs: Ports, lengths: Sequence[int]) -> list[OpenShape] | None:
    """Fix an axis that the file calls free, but that works for just one of these `lengths`.

    TorchScript writes the example's number of tokens into PyTorch's attention layers.
    """
    free = {axis for shape, _ in inputs for axis, n in enumerate(shape) if n is None}
    for length, axis in itertools.product(lengths, sorted(free)):
        shapes = [
            tuple(n or (length if a == axis else None) for a, n in enumerate(shape))
            for shape, _ in inputs
        ]
        if _fits(run, [(shape, dtype) for shape, (_, dtype) in zip(shapes, inputs, strict=True)]):
            return shapes
    return None


def _fits(run: Run, inputs: Ports) -> bool:
    specs = [Spec(tuple(n or _LENGTHS[0] for n in shape), dtype) for shape, dtype in inputs]
    try:
        trace_once(lambda *arrays: run(True, arrays), specs)
    except ShapeError:
        return False
    return True
