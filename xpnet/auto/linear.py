"""Linear models, which are hard to beat on small tables and on text, and take a moment to fit."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

PENALTIES = (3000.0, 300.0, 30.0, 3.0, 0.3, 0.03)
_STEPS = 50
_TOLERANCE = 1e-6  # The share of the loss that a step must gain for another to follow.

Floats = NDArray[np.floating[Any]]


class Line(NamedTuple):
    """Several linear models. The shapes are `(outputs, models, inputs)` and `(outputs, models)`."""

    kernel: Floats
    bias: Floats

    def __call__(self, x: Floats) -> Floats:
        """Return each model's outputs, with the shape `(outputs, models, rows)`."""
        return np.asarray(np.tensordot(self.kernel, x, (2, 1)) + self.bias[..., None])


def losses(z: Floats, y: NDArray[Any]) -> Floats:
    """Return each row's cross-entropy, or half its squared error. Outputs are on `z`'s first axis.

    `y` has an integer for each row if it holds classes, and otherwise a column for each output.
    """
    return np.asarray(_loss_of(y, len(z))(z)[0])


def path(
    x: Floats, y: NDArray[Any], outputs: int, weights: Floats, penalties: Sequence[float]
) -> Iterator[Line]:
    """Yield softmax or ridge regressions for each L2 penalty, one for each row of `weights`.

    All are fitted at once by conjugate gradients, starting from those of the penalty before.
    """
    mean, loss_of = x.mean(axis=0, dtype=np.float64).astype(x.dtype), _loss_of(y, outputs)
    x, weights = np.c_[x - mean, np.ones(len(x), x.dtype)], weights.astype(x.dtype)
    spread = weights @ x**2 * (0.15 if y.ndim == 1 else 1)
    found = np.zeros((outputs, len(weights), x.shape[1]), x.dtype)
    for penalty in penalties:
        decay = np.r_[np.full(x.shape[1] - 1, penalty), 0].astype(x.dtype)
        found = _descend(x, loss_of, weights, decay, spread + decay, found)
        yield Line(found[..., :-1], found[..., -1] - found[..., :-1] @ mean)


def _descend(
    x: Floats, loss_of: Any, weights: Floats, decay: Floats, diagonal: Floats, w: Floats
) -> Floats:
    """Take Polak and Ribière's directions, and along each Newton's step, halved if it fails."""

    def dot(a: Floats, b: Floats) -> Any:
        return np.vecdot(a, b).sum(axis=0)

    def at(z: Floats, w: Floats) -> tuple[Any, ...]:
        loss, *derivatives = loss_of(z)
        return np.vecdot(loss, weights) + dot(w, decay * w) / 2, *derivatives

    z, tiny = np.tensordot(w, x, (2, 1)), np.finfo(x.dtype).tiny
    loss, slopes, bend = at(z, w)
    direction, gradient, size = np.zeros_like(w), np.zeros_like(w), np.inf
    for _ in range(_STEPS):
        before, gradient = gradient, np.tensordot(slopes * weights, x, (2, 0)) + decay * w
        scaled = gradient / diagonal
        kept, size = (
            np.maximum(dot(scaled, gradient - before) / size, 0),
            dot(scaled, gradient) + tiny,
        )
        direction = kept[:, None].astype(x.dtype) * direction - scaled
        change = np.tensordot(direction, x, (2, 1))
        curvature = np.vecdot(bend(change), weights) + dot(direction, decay * direction)
        step, last = (-dot(gradient, direction) / (np.abs(curvature) + tiny))[:, None], loss
        for _ in range(_STEPS):
            loss, slopes, bend = at(z + step * change, w + step * direction)
            if not (worse := ~(loss <= last * (1 + 10 * _TOLERANCE) + tiny)).any():
                break
            step[worse] /= 2
        z, w = z + step * change, w + step * direction
        if (last - loss <= _TOLERANCE * loss).all():
            break
    return w


def _loss_of(y: NDArray[Any], outputs: int) -> Callable[[Floats], tuple[Any, ...]]:
    """Return a function that gives each row's loss, its gradient, and its bend along a change."""
    truth = (y == np.arange(outputs)[:, None] if y.ndim == 1 else y.T)[:, None]

    def squared_error(z: Floats) -> tuple[Any, ...]:
        errors = z - truth
        return (errors**2).sum(axis=0) / 2, errors, lambda change: (change**2).sum(axis=0)

    def crossentropy(z: Floats) -> tuple[Any, ...]:
        z = z - z.max(axis=0)
        total = (powers := np.exp(z)).sum(axis=0)
        shares = powers / total

        def variance(change: Floats) -> Any:
            return (shares * (change - (shares * change).sum(axis=0)) ** 2).sum(axis=0)

        return np.log(total) - (z * truth).sum(axis=0), shares - truth, variance

    return crossentropy if y.ndim == 1 else squared_error
