"""Keeping the digits of sums with many terms.

Once a float32 total is a million times as large as a term, adding that term loses nearly all of its
digits. So no engine adds much more than `LONGEST_RUN` terms one after another: it sums blocks, and
then the blocks' sums. That is about as accurate as a pairwise sum.
"""

import math
from collections.abc import Iterable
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


def blocked_product(xp: Any, left: Array, right: Array) -> Array:
    """Return `left @ right` for operands of equal rank, with a product for each block of depth."""
    *batch, rows, depth = left.shape
    columns = right.shape[-1]
    if depth <= DEEPEST_PRODUCT:
        return left @ right
    if rows == columns == 1:
        return blocked_sum(xp, left * right.mT, [len(batch) + 1])
    # Deeper blocks keep the products of a large result smaller than the operands.
    blocks = math.ceil(depth / min(max(4 * LONGEST_RUN, 16 * min(rows, columns)), DEEPEST_PRODUCT))
    each, whole = depth // blocks, depth - depth % blocks
    lefts = xp.moveaxis(xp.reshape(left[..., :whole], (*batch, rows, blocks, each)), -2, -3)
    rights = xp.reshape(right[..., :whole, :], (*batch, blocks, each, columns))
    total = xp.squeeze(blocked_sum(xp, lefts @ rights, [len(batch)]), axis=len(batch))
    if whole == depth:
        return total
    return total + blocked_product(xp, left[..., whole:], right[..., whole:, :])
