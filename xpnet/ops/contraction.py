"""Einstein summation, as transposes, sums and matrix products of the Array API."""

import collections
import math
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace

Label: TypeAlias = str | int
"""A letter, or for an axis of the ellipsis its negative position there."""

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Labelled(NamedTuple):
    array: Array
    labels: list[Label]


def einsum(equation: str, /, *operands: Array) -> Array:
    """Multiply arrays and sum over axes, as `numpy.einsum` does. Products go from left to right.

    Args:
        equation: A letter for each axis of each operand, and after `->` those of the result, as in
            "bij,bjk->bik". `...` stands for any further axes. Without `->`, the result has the
            letters that occur once, in alphabetical order.
        *operands: Real or traced arrays. An axis of length 1 is broadcast.
    """
    xp = array_namespace(*operands)
    inputs, output = _parsed(equation, [tuple(x.shape) for x in operands])
    dtype = xp.result_type(*operands)
    first, *others = (
        _diagonal(xp, _Labelled(xp.astype(x, dtype, copy=False), labels))
        for x, labels in zip(operands, inputs, strict=True)
    )
    for number, other in enumerate(others):
        later = (label for each in others[number + 1 :] for label in each.labels)
        first = _product(xp, first, other, {*output, *later})
    return _arranged(xp, _summed(xp, first, output), output)


def _parsed(
    equation: str, shapes: Sequence[tuple[int, ...]]
) -> tuple[list[list[Label]], list[Label]]:
    """Return the labels of each operand's axes and of the result's, if they suit the shapes."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(shapes):
        raise ShapeError(f"{equation!r} describes {len(terms)} arrays, not {len(shapes)}.")

    def labels_of(term: str, unnamed: int) -> list[Label]:
        if not (match := _TERM.fullmatch(term)):
            raise ValueError(f"{term!r} in {equation!r} must be letters, with at most one `...`.")
        return [*match[1], *range(-unnamed if match[2] else 0, 0), *match[3]]

    inputs: list[list[Label]] = []
    lengths = collections.defaultdict(list)
    for term, shape in zip(terms, shapes, strict=True):
        inputs.append(labels := labels_of(term, len(shape) - len(term.replace("...", ""))))
        if len(labels) != len(shape):
            raise ShapeError(f"{term!r} in {equation!r} does not name the axes of shape {shape}.")
        for label, length in zip(labels, shape, strict=True):
            lengths[label].append(length)
    for label, found in lengths.items():
        if len({n for n in found if n != 1}) > 1:
            name = repr(label) if isinstance(label, str) else "an axis of `...`"
            raise ShapeError(f"In {equation!r}, {name} has the lengths {found}, which differ.")
    if not arrow:
        once = (key for key, found in lengths.items() if isinstance(key, str) and len(found) == 1)
        right = "..." + "".join(sorted(once))
    output = labels_of(right, sum(isinstance(label, int) for label in lengths))
    if len(set(output)) < len(output) or not set(output) <= set(lengths):
        raise ValueError(f"After the arrow of {equation!r}, use the operands' letters, each once.")
    return inputs, output


def _arranged(xp: Any, x: _Labelled, labels: Sequence[Label]) -> Array:
    return xp.permute_dims(x.array, tuple(map(x.labels.index, labels)))


def _diagonal(xp: Any, x: _Labelled) -> _Labelled:
    """Leave one axis for each label that an operand has several times."""
    for label in x.labels:
        if len(pair := [a for a, each in enumerate(x.labels) if each == label][:2]) == 2:
            rest = [a for a in range(len(x.labels)) if a not in pair]
            *shape, rows, columns = (moved := xp.permute_dims(x.array, (*rest, *pair))).shape
            if rows != columns:
                raise ShapeError(f"A diagonal needs equal lengths, not {rows} and {columns}.")
            flat = xp.reshape(moved, (*shape, rows * columns))
            x = _Labelled(flat[..., :: rows + 1], [*(x.labels[a] for a in rest), label])
    return x


def _summed(xp: Any, x: _Labelled, kept: Collection[Label]) -> _Labelled:
    axes = tuple(axis for axis, label in enumerate(x.labels) if label not in kept)
    total = xp.sum(x.array, axis=axes, dtype=x.array.dtype) if axes else x.array
    return _Labelled(total, [label for label in x.labels if label in kept])


def _product(xp: Any, a: _Labelled, b: _Labelled, kept: set[Label]) -> _Labelled:
    """Multiply two operands as stacks of matrices, summing over the labels that are not `kept`."""
    left, right = (dict(zip(x.labels, x.array.shape, strict=True)) for x in (a, b))
    # Where one side would be broadcast, each can be summed alone.
    inner = [key for key in left if key not in kept and left[key] == right.get(key)]
    a, b = (_summed(xp, x, {*kept, *inner}) for x in (a, b))
    stack = [key for key in a.labels if key in kept and key in right]
    rows, columns = ([key for key in x.labels if key not in (*stack, *inner)] for x in (a, b))

    def matrices(x: _Labelled, lengths: dict[Label, int], *sides: list[Label]) -> Array:
        shape = [lengths[key] for key in stack] + [
            math.prod(map(lengths.__getitem__, s)) for s in sides
        ]
        return xp.reshape(_arranged(xp, x, [*stack, *sides[0], *sides[1]]), tuple(shape))

    multiply = xp.matmul if inner else xp.multiply
    y = multiply(matrices(a, left, rows, inner), matrices(b, right, inner, columns))
    shape = (*y.shape[:-2], *(left[key] for key in rows), *(right[key] for key in columns))
    return _Labelled(xp.reshape(y, shape), [*stack, *rows, *columns])
