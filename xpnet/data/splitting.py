"""Holding rows out."""

from typing import Any

import numpy as np

from xpnet._base.arguments import number
from xpnet._base.tracebacks import warn
from xpnet.backends.cupy_arrays import off_the_gpu
from xpnet.data.windows import apart_from
from xpnet.errors import DataError
from xpnet.graph.program import Rows

_LONG_RUN = 10  # In lengths of a window.


def split_rows(
    count: int, fraction: float, *, seed: int = 0, strata: Any = None, tail: bool = False
) -> tuple[Rows, Rows]:
    """Choose rows to train on and rows to hold out.

    Args:
        count: The number of rows.
        fraction: The share to hold out, below 1. It must leave at least one row on each side.
        seed: Fixes the random choice.
        strata: A label for each row. Each label then keeps its share of the rows, and at least one
            training row.
        tail: Hold out the last rows, which suits data ordered by time. `seed` and `strata` then
            have no effect.

    Returns:
        Two sorted arrays of row numbers: those to train on, and those held out.

    Examples:
        >>> training, held = xpnet.data.split_rows(5, 0.4, tail=True)
        >>> training.tolist(), held.tolist()
        ([0, 1, 2], [3, 4])
    """
    wanted = round(count * number(fraction, "validation_split", below=1))
    held = np.zeros(count, bool)
    if tail:
        held[count - wanted :] = True
    else:
        order = np.random.default_rng(seed).permutation(count)
        if strata is not None:
            order = order[_stratified(np.asarray(off_the_gpu(strata))[order], wanted)]
        held[order[:wanted]] = True
    if held.all() or not held.any():
        raise DataError(
            f"Holding out {fraction:g} of {count} rows leaves no rows to "
            f"{'train on' if held.any() else 'validate on'}. Use more data or another fraction."
        )
    return np.flatnonzero(~held), np.flatnonzero(held)


def split_windows(order: Rows, reach: int, fraction: float, strata: Any) -> tuple[Rows, Rows]:
    """Hold out the last windows in `order`, and train on none that overlaps those.

    Each class gives its own last windows if the classes come in long runs, as recordings sorted by
    class do, or if a class would otherwise not be trained on and that costs under half of the rows.
    """
    kept, held = split_rows(count := len(order), fraction, tail=True)
    kept = apart_from(kept, held, reach)
    if strata is not None:
        labels = np.asarray(off_the_gpu(strata))[order]
        lasts = count - 1 - _stratified(labels[::-1], len(held))[: len(held)]
        others = apart_from(np.arange(count), lasts, reach)
        long_runs = (1 + np.count_nonzero(labels[1:] != labels[:-1])) * _LONG_RUN * reach < count
        more_classes = len(np.unique(labels[others])) > len(np.unique(labels[kept]))
        if len(lasts) and (long_runs or (more_classes and 2 * len(others) > len(kept))):
            kept, held = others, lasts
    if not len(kept):
        kept = np.setdiff1d(np.arange(count), held)
        warn(
            f"The {count} rows are windows that each overlap the next {reach}, so all that are "
            "trained on overlap held-out ones, whose scores are too hopeful. Use a longer series "
            "or shorter windows."
        )
    return np.sort(order[kept]), np.sort(order[held])


def split_groups(first: Rows, fraction: float, seed: int, strata: Any) -> tuple[Rows, Rows]:
    """Split at random, with each row on the side of the row that `first` gives for it."""
    firsts = np.unique(first)
    if not 0 < round(len(firsts) * number(fraction, "fraction", below=1)) < len(firsts):
        return split_rows(len(first), fraction, seed=seed, strata=strata)  # Too few to divide.
    labels = None if strata is None else np.asarray(strata)[firsts]
    held = np.isin(first, firsts[split_rows(len(firsts), fraction, seed=seed, strata=labels)[1]])
    return np.flatnonzero(~held), np.flatnonzero(held)


def _stratified(labels: Any, wanted: int) -> Rows:
    """Return the positions of up to `wanted` labels, sharing them out by largest remainder."""
    order = np.argsort(labels, kind="stable")
    ordered = labels[order]
    starts = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1]])
    sizes = np.diff(np.r_[starts, len(labels)])
    shares, remainders = np.divmod(sizes * wanted, len(labels))
    spare = np.flatnonzero(shares < sizes - 1)
    shares[spare[np.argsort(-remainders[spare], kind="stable")][: wanted - shares.sum()]] += 1
    return np.asarray(order[np.arange(len(labels)) < np.repeat(starts + shares, sizes)])
