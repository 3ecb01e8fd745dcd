"""Finding out which lengths a file takes, and whether its first axis is a batch of rows."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.nodes import DType, Graph
from xpnet.graph.row_mixing import TRIAL_ROWS, constants_differ, find_mixing, others_matter
from xpnet.graph.tracing import Spec, trace_once
from xpnet.interop.onnx.reading.unbatching import RowsMeet, Unbatching
from xpnet.layers.symbols import OpenShape

Run: TypeAlias = Callable[[Sequence[Array]], list[Array]]
_LENGTHS = (16, 64, 384, 4, 1536, 98304)  # For the other free axes. The first that fits is used.


def why_not_rows(run: Run, rows: Sequence[tuple[OpenShape, DType]], batch: int | None) -> str:
    """Say why inputs must be run whole, or return "" if they can be split into any batches.

    `run` traces the file as it is written. `rows` has each input's shape after the first axis, and
    its dtype. `batch` is the length that the file gives that axis, if it gives one.
    """
    count, problems = batch or TRIAL_ROWS[0], []
    for length in _LENGTHS if any(None in shape for shape, _ in rows) else (0,):
        specs = [Spec((1, *(n or length for n in shape)), dtype) for shape, dtype in rows]
        try:
            return _judged(run, specs, count, free=not batch)
        except ShapeError as error:
            problems.append(error)
    return f"it does not take a batch of {count} rows ({str(problems[0]).rstrip('.')})"


def _judged(run: Run, row: Sequence[Spec], count: int, free: bool) -> str:
    @functools.cache
    def graph_for(rows: int) -> Graph:
        specs = [Spec((rows, *shape[1:]), dtype) for shape, dtype in row]
        return trace_once(lambda *batch: run(batch), specs).graph

    def follow(*arrays: Array) -> None:
        single = Unbatching(count, check=True)
        for output in run(list(map(single.stand_in, arrays))):
            single.row(output)

    if any(y.shape[:1] != (count,) for y in graph_for(count).outputs):
        return "its outputs do not have a row for each row of its inputs"
    doubt = ""
    try:
        if count > 1:
            trace_once(follow, row)
    except RowsMeet as error:
        doubt = f"its operator {error.operator!r} does not treat each row on its own"
        if not error.doubtful:
            return doubt
        if not free:
            return (
                f"its operator {error.operator!r} works with indices that may lead to other rows, "
                "which an export with a free batch size, or a batch of 1, would settle"
            )
    if not free:
        return ""
    graphs = list(map(graph_for, TRIAL_ROWS))
    if not (doubt or constants_differ(*graphs)):
        return ""
    found = find_mixing(graphs)
    if found.counting or (doubt and found.combining) or others_matter(graph_for(3), graph_for(5)):
        return doubt or "it computes with the length of the first axis"
    return ""


def with_baked_length(
    run: Run, inputs: Sequence[tuple[OpenShape, DType]], lengths: Sequence[int]
) -> list[OpenShape] | None:
    """Fix an axis that the file calls free, but that works for just one of these `lengths`.

    TorchScript writes the example's number of tokens into PyTorch's attention layers.
    """
    free = {axis for shape, _ in inputs for axis, n in enumerate(shape) if n is None}
    for length, axis in itertools.product(lengths, sorted(free)):
        shapes = [
            tuple(n or (length if a == axis else None) for a, n in enumerate(shape))
            for shape, _ in inputs
        ]
        specs = [
            Spec(tuple(n or _LENGTHS[0] for n in shape), dtype)
            for shape, (_, dtype) in zip(shapes, inputs, strict=True)
        ]
        with contextlib.suppress(ShapeError):
            trace_once(lambda *arrays: run(arrays), specs)
            return shapes
    return None
