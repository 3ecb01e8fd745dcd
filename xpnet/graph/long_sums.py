"""Keeping the digits of sums with many terms.

Once a float32 total is a million times as large as a term, adding that term loses nearly all of its
digits. So no engine adds much more than `LONGEST_RUN` terms one after another: it sums blocks, and
then the blocks' sums. That is about as accurate as a pairwise sum.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from xpnet.backends import Array

LONGEST_RUN = 256
DEEPEST_PRODUCT = 2**14
"""Engines block a matrix product's depth themselves, which keeps the digits up to this depth."""
_FOLD = 32  # The pieces of a long axis that are added to each other at a time.


def blocked_sum(xp: Any, x: Array, axes: Iterable[int]) -> Array:
    """Sum over `axes`, which are kept. NumPy would add up a leading axis one row after another."""
    for axis in axes:
        before = (slice(None),) * axis
        while (length := x.shape[axis]) > LONGEST_RUN:
            whole = length - length % _FOLD
            shape = (*x.shape[:axis], _FOLD, length // _FOLD, *x.shape[axis + 1 :])
            sums = xp.sum(xp.reshape(x[*before, :whole, ...], shape), axis=axis, dtype=x.dtype)
            x = xp.concat([sums, x[*before, whole:, ...]], axis=axis) if whole < length else sums
        x = xp.sum(x, axis=axis, keepdims=True, dtype=x.dtype)
    return x


def is_deep(left: Sequence[int], right: Sequence[int]) -> bool:
    """Tell whether a library's product of these shapes needs blocks. With a vector it has none."""
    return left[-1] > (DEEPEST_PRODUCT if min(left[-2], right[-1]) > 1 else 4 * LONGEST_RUN)


def blocked_product(xp: Any, left: Array, right: Array) -> Array:
    """Return `left @ right` for stacks of matrices, with a product for each block of depth."""
    if not is_deep(left.shape, right.shape):
        return left @ right
    (rows, depth), columns, rank = left.shape[-2:], right.shape[-1], max(left.ndim, right.ndim)
    if rows == columns == 1:
        return blocked_sum(xp, left * right.mT, [rank - 1])
    # Deeper blocks keep the products of a large result smaller than the operands.
    blocks = math.ceil(depth / min(max(4 * LONGEST_RUN, 16 * min(rows, columns)), DEEPEST_PRODUCT))
    each, whole = depth // blocks, depth - depth % blocks
    lefts = xp.moveaxis(xp.reshape(left[..., :whole], (*left.shape[:-1], blocks, each)), -2, -3)
    rights = xp.reshape(right[..., :whole, :], (*right.shape[:-2], blocks, each, columns))
    total = xp.squeeze(blocked_sum(xp, lefts @ rights, [rank - 2]), axis=rank - 2)
    if whole == depth:
        return total
    return total + blocked_product(xp, left[..., whole:], right[..., whole:, :])
