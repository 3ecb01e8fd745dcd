"""Weighing the networks against a linear model, by what each predicts for rows it has not seen."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xpnet.auto import linear
from xpnet.auto.linear import Floats, Line

_SHARES = np.linspace(1, 0, 11)
_SCALES = 2 ** np.linspace(-1, 0.5, 7)
_FOLDS = 4
# Validation sees single members, and their average is better. So it gets this much of the rest.
_BONUS = 0.35


class Blend(NamedTuple):
    """The factors of the networks' average and of the linear model, for each output."""

    networks: Floats
    line: Floats


def best_line(
    x: Floats, y: NDArray[Any], outputs: int, weights: Floats, folds: NDArray[np.bool_]
) -> tuple[float, Line, Floats]:
    """Return the penalty that validates best, its models, and their outputs for validation rows.

    Those have the shape `(outputs, rows)`, and are 0 for other rows. Folds are joined, for speed.
    """
    folds = folds[np.unique(folds.argmax(axis=1), return_index=True)[1]]  # Members may share one.
    folds = np.array([some.any(axis=0) for some in np.array_split(folds, min(_FOLDS, len(folds)))])
    best: tuple[Any, ...] = (np.inf,)
    lines = linear.path(x, y, outputs, weights * ~folds, linear.PENALTIES)
    for penalty, line in zip(linear.PENALTIES, lines, strict=True):
        z = (line(x) * folds).sum(axis=1)
        loss = linear.losses(z[:, None], y)[0] @ (weights * folds.any(axis=0))
        if loss < best[0]:
            best = loss, penalty, line, z
        elif loss > 1.01 * best[0]:
            break
    return best[1], best[2], best[3]


def best_blend(networks: Floats, line: Floats | None, y: NDArray[Any], weights: Floats) -> Blend:
    """Return the factors with the least loss, given outputs of the shape `(outputs, rows)`.

    Each target of a regression gets its own pair, which adds up to 1. Logits share a pair, whose
    sum also makes the probabilities as sure as they deserve to be.
    """
    shares, line = (_SHARES[:1], networks) if line is None else (_SHARES, line)

    def best(factors: Floats, a: Floats, b: Floats, y: NDArray[Any]) -> float:
        """Find the factor of `a` in `factor * a + b`."""
        z = factors[:, None].astype(a.dtype) * a[:, None] + b[:, None]
        return float(factors[(linear.losses(z, y) @ weights).argmin()])

    share: Any
    scale: Any
    if y.ndim == 1:
        share = best(shares, networks - line, line, y)
        mixed = share * networks + (1 - share) * line
        scale = np.full(len(mixed), best(_SCALES, mixed, np.zeros_like(mixed), y))
    else:
        each = zip(networks[:, None], line[:, None], y.T[..., None], strict=True)
        share, scale = np.array([best(shares, a - b, b, target) for a, b, target in each]), 1.0
    rest = (1 - share) * np.where(share, 1 - _BONUS, 1)
    return Blend((1 - rest) * scale, rest * scale)
