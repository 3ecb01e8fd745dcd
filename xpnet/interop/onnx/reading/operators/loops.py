"""Scan, as two steps with those of its body between them.

The first gives stand-ins for one position's tensors, and the second closes the loop. So the body's
operators are layers like any others, and whatever goes through a file's steps sees them too.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from xpnet.errors import ShapeError
from xpnet.graph.loops.body import Body
from xpnet.graph.tracer import node_of
from xpnet.interop.onnx.reading.tensors import Tensor, Unsupported, xp

START = "Scan.start"


@dataclasses.dataclass(eq=False)
class _Open(Tensor):
    """The tensor by which the first step hands the loop to the second."""

    body: Any = None
    reverse: bool = False


def _for_each(given: Sequence[int] | None, count: int, what: str) -> Sequence[int]:
    if given and len(given) != count:
        raise ShapeError(f"its {what} has {len(given)} entries, and needs {count}.")
    return given or [0] * count


def _start(
    *inputs: Tensor, num_scan_inputs: int, scan_input_axes: Any = None,
    scan_input_directions: Any = None,
) -> list[Tensor]:  # fmt: skip
    if not 0 < num_scan_inputs <= len(inputs):
        raise ShapeError(f"num_scan_inputs is {num_scan_inputs}, but it has {len(inputs)} inputs.")
    axes = _for_each(scan_input_axes, num_scan_inputs, "scan_input_axes")
    backwards = _for_each(scan_input_directions, num_scan_inputs, "scan_input_directions")
    states, given = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    xs = [xp.moveaxis(x.value, axis, 0) for x, axis in zip(given, axes, strict=True)]
    if len(lengths := {x.shape[0] for x in xs}) > 1:
        raise ShapeError(f"its sequences have different lengths: {sorted(lengths)}.")
    if 0 in lengths:
        raise Unsupported("a Scan without steps is not supported")
    body = Body(lengths.pop(), reverse := all(backwards), recompute=False)
    parts = [body.carry(x.value) for x in states]
    for x, back in zip(xs, backwards, strict=True):
        parts.append(body.slice(x if bool(back) == reverse else xp.flip(x, axis=0)))
    return [*map(Tensor.of, parts), _Open(None, (), body=body, reverse=reverse)]


def _end(
    loop: _Open, *outputs: Tensor, scan_output_axes: Any = None, scan_output_directions: Any = None
) -> list[Tensor]:
    nodes, count = [node_of(y.value) for y in outputs], len(loop.body.carries)
    old, new = ([(str(x.dtype), x.shape) for x in xs] for xs in (loop.body.carries, nodes[:count]))
    if old != new:
        raise ShapeError(f"its body takes the states {old}, and gives {new}.")
    axes = _for_each(scan_output_axes, len(nodes) - count, "scan_output_axes")
    backwards = _for_each(scan_output_directions, len(nodes) - count, "scan_output_directions")
    results, stacks = loop.body.close(nodes[:count], nodes[count:])
    for y, axis, back in zip(stacks, axes, backwards, strict=True):
        results.append(
            xp.moveaxis(y if bool(back) == loop.reverse else xp.flip(y, axis=0), 0, axis)
        )
    return list(map(Tensor.of, results))


OPERATORS: dict[str, Callable[..., Any]] = {START: _start, "Scan": _end}
