"""Limiting gradients."""

from collections.abc import Sequence

from xpnet.backends import Array
from xpnet.graph.tracer import array_namespace

LEAST_NORM = 1e-12
"""Below this limit, the squares that decide whether to clip could underflow."""

_SHRINK = 2.0**-80  # Billions of the largest float32, times this and squared, have a finite sum.


def clip_by_global_norm(gradients: Sequence[Array], limit: float) -> list[Array]:
    """Scale all gradients by one factor, so that their joint Euclidean norm is at most `limit`."""
    xp = array_namespace(*gradients)

    def norm(arrays: Sequence[Array]) -> Array:
        return xp.sqrt(sum(xp.astype(xp.sum(each * each), xp.float32) for each in arrays))

    # Squares overflow from 2e19, just when clipping matters most. Those are measured shrunken.
    plain, shrunken = norm(gradients), norm([gradient * _SHRINK for gradient in gradients])
    huge = xp.isinf(plain)
    unit = xp.where(huge, xp.full_like(plain, _SHRINK), xp.ones_like(plain))
    factor = limit / xp.maximum(xp.where(huge, shrunken, plain), limit * unit)
    return [gradient * unit * factor for gradient in gradients]
