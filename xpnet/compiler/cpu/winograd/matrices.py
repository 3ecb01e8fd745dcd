"""The transforms along one axis, from polynomial interpolation (Toom and Cook)."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xpnet.compiler.cpu.vectors import Vector

Matrix = np.ndarray[Any, np.dtype[np.float64]]

# By the patch's size; infinity is one more. Near-reciprocal pairs round less than 1 and 2 do, and
# these are exact in binary. Errors multiply across axes, so 8 serves only along one.
POINTS = {
    1: (),
    4: (0, 1, -1),
    5: (0, 1, -1, 0.5),
    6: (0, 0.625, -0.625, 1.5, -1.5),
    8: (0, 0.5, -0.5, 1, -1, 2, -2),
}


class Transforms(NamedTuple):
    """Sliding `w` over the patch `x` gives `result @ ((patch @ x) * (kernel @ w))`."""

    patch: Matrix
    kernel: Matrix
    result: Matrix


@functools.cache
def transforms(size: int, taps: int) -> Transforms:
    """Return the matrices for patches of `size`, which give `size - taps + 1` results."""
    points = np.array(POINTS[size], np.float64)

    def evaluating(terms: int) -> Matrix:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    patch, scales = np.zeros((size, size)), np.ones((size, 1))
    for n in range(size):
        others = points[np.arange(size - 1) != n]
        patch[n, : len(others) + 1] = np.atleast_1d(np.poly(others))[::-1]
        scales[n] = np.prod(points[n] - others) if n < size - 1 else 1
    return Transforms(patch, evaluating(taps) / scales, evaluating(size - taps + 1).T)


def multiply(matrix: Matrix, vectors: Sequence[Vector]) -> list[Vector]:
    """Write `matrix @ vectors`. The rows of opposite points share their even and odd terms."""

    @functools.cache
    def total(*terms: tuple[int, float]) -> Vector:
        *rest, (n, factor) = terms
        term = vectors[n] if factor == 1 else vectors[n] * factor
        return total(*rest) + term if rest else term

    rows = []
    for row in matrix.tolist():
        terms = sorted(((n, f) for n, f in enumerate(row) if f), key=lambda term: term[1] != 1)
        even, odd = ([term for term in terms if term[0] % 2 == parity] for parity in (0, 1))
        if not (even and odd):
            rows.append(total(*terms))
        elif max(odd)[1] > 0:
            rows.append(total(*even) + total(*odd))
        else:
            rows.append(total(*even) - total(*((n, -factor) for n, factor in odd)))
    return rows
