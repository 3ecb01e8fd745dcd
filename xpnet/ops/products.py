"""Products of vectors and matrices, and the norms and distances that are made of them."""

from __future__ import annotations

from typing import Any

from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.creation import as_shape
from xpnet.ops import contraction
from xpnet.ops.arguments import Axes, Floats, Operand, op, promote, xp
from xpnet.ops.elementwise import clip
from xpnet.ops.reductions import mean, sum
from xpnet.ops.shaping import diagonal, moveaxis, ravel, reshape


@op
def matmul(x1: Operand, x2: Operand) -> Array:
    """Return `x1 @ x2`."""
    return xp.matmul(x1, x2)


@op
def einsum(subscripts: str, *operands: Operand, **kwargs: Any) -> Array:
    """Multiply arrays and sum over axes. Products go from left to right.

    Args:
        subscripts: A letter for each axis of each operand, and after `->` those of the result, as
            in "bij,bjk->bik". `...` stands for any further axes.
        *operands: Arrays.
        **kwargs: `optimize` is accepted, and has no effect.

    Examples:
        >>> xpnet.ops.einsum("ij,j->i", [[1, 2], [3, 4]], [1, 10]).tolist()
        [21, 43]
    """
    if unknown := kwargs.keys() - {"optimize"}:
        raise TypeError(f"einsum has no argument {min(unknown)!r}.")
    return contraction.einsum(subscripts, *operands)


@op
def tensordot(x1: Operand, x2: Operand, axes: int | tuple[Any, Any] = 2) -> Array:
    """Multiply two arrays and sum over pairs of their axes.

    Args:
        axes: A number of last axes of `x1` and first axes of `x2`, or a pair with the axes of each.
    """
    if isinstance(axes, int) and not 0 <= axes <= min(x1.ndim, x2.ndim):
        raise ShapeError(f"Shapes {tuple(x1.shape)} and {tuple(x2.shape)} have no {axes} axes.")
    return xp.tensordot(x1, x2, axes=axes if isinstance(axes, int) else tuple(map(as_shape, axes)))


@op
def dot(x1: Operand, x2: Operand) -> Array:
    """Sum the products over the last axis of `x1` and the next-to-last, or only, axis of `x2`."""
    return tensordot(x1, x2, (-1, max(x2.ndim - 2, 0))) if x1.ndim and x2.ndim else x1 * x2


@op
def inner(x1: Operand, x2: Operand) -> Array:
    """Sum the products over the last axis of both arrays."""
    return tensordot(x1, x2, (-1, -1)) if x1.ndim and x2.ndim else x1 * x2


@op
def vdot(x1: Operand, x2: Operand) -> Array:
    """Sum the products of all elements."""
    return matmul(ravel(x1), ravel(x2))


@op
def outer(x1: Operand, x2: Operand) -> Array:
    """Return the matrix of each element of `x1` times each element of `x2`."""
    return ravel(x1)[:, None] * ravel(x2)


@op
def kron(x1: Operand, x2: Operand) -> Array:
    """Return the Kronecker product: a copy of `x2` for each element of `x1`, times that."""
    rank = max(x1.ndim, x2.ndim)
    left, right = ((1,) * (rank - x.ndim) + tuple(x.shape) for x in (x1, x2))
    spread = reshape(x1, [n for m in left for n in (m, 1)])
    spread = spread * reshape(x2, [n for m in right for n in (1, m)])
    return reshape(spread, [m * n for m, n in zip(left, right, strict=True)])


@op
def cross(
    x1: Operand,
    x2: Operand,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Array:
    """Return the cross product of vectors of length 3.

    Args:
        axisa: The axis of the vectors in `x1`.
        axisb: That in `x2`.
        axisc: That in the result.
        axis: All three at once.
    """
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    pair = xp.broadcast_arrays(moveaxis(x1, axisa, -1), moveaxis(x2, axisb, -1))
    return moveaxis(xp.linalg.cross(*pair), -1, axisc)


@op
def trace(x: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """Return the sum of `diagonal`."""
    return sum(diagonal(x, offset, axis1, axis2), -1)


@op
def norm(
    x: Floats, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False
) -> Array:
    """Return the norm of vectors, for one axis, or of matrices, for two.

    Args:
        ord: Which norm, as for `numpy.linalg.norm`. By default it is the root of summed squares.
    """
    axes = tuple(range(x.ndim)) if axis is None else (axis,) if isinstance(axis, int) else axis
    if ord is None or (len(axes) == 1 and not isinstance(ord, str)):
        return xp.linalg.vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ShapeError(f"ord={ord!r} does not go with the {len(axes)} axes {axes}. Pass axis=.")
    y = xp.linalg.matrix_norm(moveaxis(x, axes, (-2, -1)), ord=ord, keepdims=keepdims)
    return moveaxis(y, (-2, -1), axes) if keepdims else y


@op
def cdist(x: Floats, y: Floats) -> Array:
    """Return the Euclidean distance from each row of `x` to each row of `y`."""
    x, y = promote(x, y)
    return norm(x[..., :, None, :] - y[..., None, :, :], axis=-1)


@op
def cov(x: Floats) -> Array:
    """Return the covariances between the rows of `x`, dividing by one less than their length."""
    centred = x - mean(x, -1, True)
    return inner(centred, centred) / (x.shape[-1] - 1)


@op
def corrcoef(x: Floats) -> Array:
    """Return Pearson's correlations between the rows of `x`."""
    centred = x - mean(x, -1, True)
    unit = centred / norm(centred, axis=-1, keepdims=True)
    return clip(inner(unit, unit), -1, 1)
