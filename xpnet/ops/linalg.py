"""Linear equations, determinants and factorisations.

Equations are solved by elimination in array code, which has a gradient and compiles. Its graph
grows with the matrix, so it suits small ones. The other factorisations need real arrays.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from xpnet._base.porting import missing_from
from xpnet.backends import Array, dtype_of
from xpnet.errors import ShapeError
from xpnet.ops.arguments import Floats, counting, op, promote, xp
from xpnet.ops.creation import cast, eye
from xpnet.ops.elementwise import where
from xpnet.ops.indexing import take_along_axis
from xpnet.ops.products import matmul, norm
from xpnet.ops.reductions import argmax, prod, sum
from xpnet.ops.shaping import concatenate, stack, tril, triu

__all__ = [
    "cholesky",
    "det",
    "eigh",
    "inv",
    "logdet",
    "lstsq",
    "matrix_power",
    "matrix_rank",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
]

if not TYPE_CHECKING:
    __getattr__ = missing_from(globals())


def _order(x: Array) -> int:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ShapeError(f"Square matrices are needed, not an array of shape {tuple(x.shape)}.")
    return int(x.shape[-1])


def _eliminated(a: Array, b: Array) -> tuple[Array, Array]:
    """Solve `a @ x = b` by Gauss-Jordan elimination with partial pivoting.

    Return `x`, and the pivots, with signs such that their product is the determinant.
    """
    order, pivots = _order(a), []
    stacks = xp.broadcast_arrays(a[..., :1, :1], b[..., :1, :1])[0].shape[:-2]
    rest = concatenate([xp.broadcast_to(x, (*stacks, *x.shape[-2:])) for x in (a, b)], -1)
    rows = counting(order, 0, 2)
    for step in range(order):
        best = argmax(xp.abs(rest[..., step:, :1]), -2, True) + step
        chosen = take_along_axis(rest, best, -2)
        rest = where(rows == best, rest[..., step : step + 1, :], rest)
        pivot = chosen[..., :1]
        pivots.append(where(best == step, pivot, -pivot)[..., 0, 0])
        scaled = chosen[..., 1:] / where(pivot == 0, 1, pivot)
        rest = where(rows == step, scaled, rest[..., 1:] - rest[..., :1] * scaled)
    signed = stack(pivots, -1)
    return where(xp.any(signed == 0, axis=-1)[..., None, None], math.nan, rest), signed


@op
def solve(a: Floats, b: Floats) -> Array:
    """Return `x` such that `a @ x = b`. A singular matrix gives NaN."""
    a, b = promote(a, b)
    if b.ndim == a.ndim - 1 or b.ndim == 1:
        return solve(a, b[..., None])[..., 0]
    return _eliminated(a, b)[0]


@op
def solve_triangular(a: Floats, b: Floats, lower: bool = False) -> Array:
    """Return `x` such that `a @ x = b`, reading only one triangle of `a`.

    Args:
        lower: Whether that is the lower one.
    """
    return solve(tril(a) if lower else triu(a), b)


@op
def inv(x: Floats) -> Array:
    """Return the inverses of matrices. A singular one gives NaN."""
    return _eliminated(x, eye(_order(x), dtype=dtype_of(x)))[0]


@op
def det(x: Floats) -> Array:
    """Return the determinants of matrices."""
    return prod(_eliminated(x, x[..., :1])[1], -1)


@op
def slogdet(x: Floats) -> tuple[Array, Array]:
    """Return the sign of each determinant, and the logarithm of its absolute value."""
    pivots = _eliminated(x, x[..., :1])[1]
    return prod(xp.sign(pivots), -1), sum(xp.log(xp.abs(pivots)), -1)


@op
def logdet(x: Floats) -> Array:
    """Return the logarithms of the determinants of positive definite matrices."""
    return slogdet(x)[1]


@op
def cholesky(x: Floats, upper: bool = False) -> Array:
    """Return the lower triangular `L` such that `L @ L.T = x`, or NaN where there is none.

    Args:
        upper: Whether to return `L.T`.
    """
    rest, columns, order = (x + x.mT) / 2, [], _order(x)
    for step in range(order):
        column = rest[..., step] / xp.sqrt(rest[..., step, step : step + 1])
        columns.append(column := where(counting(order) >= step, column, 0))
        rest = rest - column[..., None] * column[..., None, :]
    return stack(columns, -2 if upper else -1)


@op
def matrix_power(x: Array, n: int) -> Array:
    """Multiply matrices by themselves.

    Args:
        n: How many factors. Below 0, the inverse is multiplied.
    """
    if n < 0:
        return matrix_power(inv(x), -n)
    if n < 2:
        return x if n else xp.broadcast_to(eye(_order(x), dtype=dtype_of(x)), x.shape)
    even = matrix_power(matmul(x, x), n // 2)
    return matmul(even, x) if n % 2 else even


@op
def svd(x: Floats, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """Return the singular value decomposition `(u, s, vh)` of real arrays.

    Args:
        full_matrices: Whether `u` and `vh` are square.
        compute_uv: If false, only `s` is returned.
    """
    if not compute_uv:
        return xp.linalg.svdvals(x)
    return tuple(xp.linalg.svd(x, full_matrices=full_matrices))


@op
def qr(x: Floats, mode: str = "reduced") -> tuple[Array, ...]:
    """Return the QR decomposition of real arrays.

    Args:
        mode: "reduced", or "complete" for a square Q.
    """
    return tuple(xp.linalg.qr(x, mode=mode))


@op
def eigh(x: Floats) -> tuple[Array, ...]:
    """Return the ascending eigenvalues and the eigenvectors of real, symmetric arrays."""
    return tuple(xp.linalg.eigh(x))


@op
def pinv(x: Floats, rcond: float | None = None) -> Array:
    """Return the pseudo-inverse of real arrays."""
    least = max(x.shape[-2:]) * float(xp.finfo(x.dtype).eps)
    return xp.linalg.pinv(x, rtol=least if rcond is None else rcond)


@op
def lstsq(a: Floats, b: Floats, rcond: float | None = None) -> Array:
    """Return the shortest `x` that brings `a @ x` closest to `b`, for a real array `a`."""
    return matmul(pinv(a, rcond), b)


@op
def matrix_rank(x: Floats, tol: float | None = None) -> Array:
    """Count the singular values of real arrays that are not 0.

    Args:
        tol: Values up to this count as 0. By default it follows from the dtype's precision.
    """
    if tol is None:
        return cast(xp.linalg.matrix_rank(x), "int32")
    return sum(xp.linalg.svdvals(x) > tol, -1)
