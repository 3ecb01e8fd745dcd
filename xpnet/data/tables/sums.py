"""Finding the rows of a matrix that are sums of the rows next to them.

Among thousands of rows some are such sums by chance, as 1 + 2 is 3. So each sum is weighed in bits:
how unlikely an ordinary cell is to hit it, less the number of places in which it was looked for.
Subtotals that follow each other without a gap form a chain and add their bits. A chain counts only
if it has `PROOF` bits, and all chains together must add up at least half of the table.
"""

from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Rows: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]

PROOF = 14
"""The bits that a chain needs. They were chosen with `ci.benchmarks.totals`."""
LONE = 1e-9
"""The bits of a sum that proves nothing but may link a chain, as the subtotal of one row does."""
HEAD = 2000
"""A longer table is searched only if so many rows at one end, or a running sum, show a total."""
LEVELS = 6
"""How deeply subtotals may be nested."""
WAYS = (slice(None), slice(None, None, -1))
"""Downwards, and upwards for totals that head their rows."""


class Signs(NamedTuple):
    """What each row shows besides its numbers."""

    odd: Mask
    """It has a gap or a label where other rows have none."""
    worded: Mask
    """It has a word such as "total"."""

    def take(self, rows: Rows | slice) -> Self:
        return self._replace(odd=self.odd[rows], worded=self.worded[rows])


class Blocks(NamedTuple):
    """Runs of rows from `starts`, each with the row after it that may be its total."""

    starts: Rows
    rows: Rows
    bits: Floats

    def take(self, chosen: Mask) -> "Blocks":
        return Blocks(self.starts[chosen], self.rows[chosen], self.bits[chosen])

    def sizes(self) -> Rows:
        return self.rows - self.starts + 1


class Amounts:
    """A column of numbers, with its running sums."""

    def __init__(self, values: Floats) -> None:
        self.values = np.where((np.abs(values) > 1e-30) & (np.abs(values) < 1e30), values, 0)
        self.step = step_of(self.values[:HEAD])
        self.before = np.concatenate([[0], np.cumsum(self.values)])
        self.noise = 1e-15 * len(values) ** 0.5 * np.abs(self.before).max() + 1e-3 * self.step

    def error(self, starts: Rows | int, rows: Rows) -> Floats:
        """Return how far rows are from the sums from `starts`, or inf if it is not by rounding."""
        error = np.abs(self.before[rows] - self.before[starts] - self.values[rows])
        size = np.abs(self.values[rows])
        rounding = np.minimum(0.9 * self.step * np.sqrt(rows - starts + 1), size / 50)
        fits = (error <= rounding + self.noise) & (size > 0)
        return np.where(fits, np.where(error <= self.noise, 0, error), np.inf)

    def blocks(self, tried: Mask) -> Rows:
        """Return the starts and the ends of the runs of rows that add up to the next row."""
        rows = np.flatnonzero(tried & (self.values != 0))
        order = np.argsort(self.before, kind="stable")
        wanted = self.before[rows] - self.values[rows]
        at = np.searchsorted(self.before[order], wanted - self.noise)
        near = [order.take(at, mode="clip"), order.take(at - 1, mode="clip"), 0 * rows]
        pairs = np.stack([np.concatenate(near), np.tile(rows, 3)])
        pairs = pairs[:, pairs[0] < pairs[1]]
        return pairs[:, np.isfinite(self.error(*pairs))]

    def one_sign(self, starts: Rows, rows: Rows) -> Mask:
        """Tell whether the rows from each start are all positive or all negative, if not zero."""
        above, below = (count_within(way * self.values > 0, starts, rows) for way in (1, -1))
        return np.asarray(np.minimum(above, below) == 0)

    def bits(self, starts: Rows, rows: Rows) -> Floats:
        """Return how unlikely it is that rows are as near to their sums as they are."""
        values, bits, error = self.values, np.zeros(len(rows)), self.error(starts, rows)
        telling = np.isfinite(error) & (count_within(np.abs(values) > self.noise, starts, rows) > 1)
        starts, rows, error = starts[telling], rows[telling], error[telling]
        sizes, size = np.sort(np.abs(values[values != 0])), np.abs(values[rows])
        as_large = 1 - np.searchsorted(sizes, size / 2) / len(sizes)
        chance = as_large * (max(self.step, self.noise) + 6 * error) / size
        # Doses that double are sums too: 5, 5, 10, 10, 20.
        varied = count_within(np.diff(values) != 0, starts, rows - 1) > 0
        chance = np.where(varied, chance, np.maximum(chance, as_large / 2))
        # A design such as 10, 20, 30, 10, 20, 30 says the same thing many times.
        last_two = values[rows] + 1j * values[rows - 1]
        _, kind, repeats = np.unique(last_two, return_inverse=True, return_counts=True)
        # In 1, 2, 4, 8 and in 2, 3, 5, 8, every row is about a sum.
        run = values.take(rows - np.arange(4)[:, None], mode="clip")
        grows = np.isclose(run[1:3] ** 2, run[:2] * run[2:], rtol=0.05, atol=0).all(axis=0)
        bits[telling] = np.where(grows, 0, np.maximum(0, -np.log2(chance)) / repeats[kind])
        return bits


def count_within(mask: Mask, starts: Rows, ends: Rows) -> Rows:
    counts = np.concatenate([[0], np.cumsum(mask)])
    return np.asarray(counts[ends] - counts[starts])


def step_of(values: Floats) -> float:
    """Return the largest number of which all values are multiples, such as 0.01 or 500."""
    largest = np.abs(values).max()
    for scale in 10.0 ** np.arange(10):
        whole = np.rint(scaled := values * scale)
        if 0 < largest * scale < 1e15 and np.allclose(scaled, whole, rtol=1e-13, atol=0):
            return float(np.gcd.reduce(whole.astype(np.int64)) / scale)
    return float(np.median(np.abs(values)) * 1e-9)


def find_totals(columns: list[Floats], signs: Signs) -> Mask:
    """Tell which rows are sums of those just above them, or of those just below."""
    totals = np.zeros(len(signs.odd), bool)
    for level in range(LEVELS):  # Without the subtotals, the next level is a sum of plain rows.
        left, found = np.flatnonzero(~totals), []
        for way in WAYS:
            rows = left[way] if level else way  # A slice saves a copy.
            proof = PROOF / 2 if level else PROOF
            blocks = proven([column[rows] for column in columns], signs.take(rows), proof)
            found.append((blocks.bits.sum(), left[way][blocks.rows]))
        bits, best = max(found, key=lambda each: each[0])
        if not bits:
            break
        totals[best] = True
    return totals


def suspects(columns: list[Floats], signs: Signs) -> Mask:
    """Choose the rows that are worth trying, which in a long table are mostly none."""
    every = np.ones(len(signs.odd), bool)
    if len(every) <= HEAD:
        return every
    head = weighed_blocks([c[:HEAD] for c in columns], signs.take(slice(HEAD)), every[:HEAD])
    chains = best_chains(head, PROOF / 2, HEAD)
    if 0 in chains.starts or signs.worded[chains.rows].any() or chains.sizes().sum() > HEAD / 4:
        return every
    # The first total, if there is any, adds up thousands of rows.
    sums = ~every
    for column in columns:
        limit = 2 * np.nan_to_num(np.abs(column[:HEAD])).max()
        rows = np.append(np.flatnonzero((column > limit) | (column < -limit)), len(every) - 1)
        rows = rows[(rows >= HEAD) & np.isfinite(column[rows])]
        above = np.cumsum(np.add.reduceat(np.where(np.isfinite(column), column, 0), [0, *rows]))
        near = rows[np.abs(above[:-1] - column[rows]) <= np.abs(column[rows]) / 50]
        if len(near):
            sums[near] |= np.isfinite(Amounts(column).error(0, near))
    return every if sums[:-1].any() else sums


def weigh(columns: list[Amounts], signs: Signs, starts: Rows, rows: Rows) -> Floats:
    """Return the bits that speak for each row being the total of the rows from its start."""
    odd, worded = signs.odd[rows], signs.worded[rows]
    is_end = (starts == 0) & (rows == len(signs.odd) - 1)
    expected = odd | worded | (is_end & (rows > 2))
    # Changes from row to row add up to other changes, so a sum across signs proves little alone.
    each = np.sort(
        [c.bits(starts, rows) * (expected | c.one_sign(starts, rows)) for c in columns], 0
    )
    each[1:][np.diff(each, axis=0) < 1e-6] = 0  # A column in two units counts once.
    bits = each.sum(axis=0)
    hits = np.sum([np.isfinite(column.error(starts, rows)) for column in columns], axis=0)
    misses = np.sum([column.values[rows] != 0 for column in columns], axis=0) - hits
    looks = np.where(worded, PROOF, np.where(odd, np.minimum(bits, 6), -2 * np.minimum(misses, 4)))
    # The last row is where a total is expected. Any other is one of many that were tried.
    tried = len(columns) * np.where(is_end, 1, rows - starts)
    weights = np.where((bits > 0) & (expected | (hits >= misses)), bits + looks - np.log2(tried), 0)
    return np.asarray(np.maximum(weights, LONE * (misses <= hits * (odd | worded))))


def weighed_blocks(columns: list[Floats], signs: Signs, tried: Mask) -> Blocks:
    count, amounts = len(signs.odd), list(map(Amounts, columns))
    pairs = np.concatenate([column.blocks(tried) for column in amounts], axis=1)
    rows, starts = np.divmod(np.unique(pairs[1] * count + pairs[0]), count)
    blocks = Blocks(starts, rows, weigh(amounts, signs, starts, rows))
    return blocks.take(blocks.bits > 0)


def proven(columns: list[Floats], signs: Signs, proof: float) -> Blocks:
    """Return chains that add up half of the table, or else the totals that convince alone."""
    if not (tried := suspects(columns, signs)).any():
        return Blocks(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))
    count, blocks = len(signs.odd), weighed_blocks(columns, signs, tried)
    chains = best_chains(blocks, proof, count)
    if 2 * chains.sizes().sum() >= count and 3 * (chains.bits > LONE).sum() >= len(chains.bits):
        return chains
    alone = (2 * blocks.sizes() >= count) | signs.worded[blocks.rows]
    return best_chains(blocks.take(alone), proof, count)


def best_chains(blocks: Blocks, proof: float, count: int) -> Blocks:
    """Choose the blocks that do not overlap and have most bits, when each chain costs `proof`."""
    costs = proof + np.log2(count) * (blocks.starts > 0)
    above = np.searchsorted(blocks.rows, blocks.starts)  # How many end above each one's start.
    # A choice is its bits and its last block, and `previous` leads back through its other blocks.
    best, ending_at, previous = [(0.0, -1)], dict[int, tuple[float, int]](), []
    every = zip(*(each.tolist() for each in (*blocks, costs, above)), strict=True)
    for block, (start, row, weight, cost, earlier) in enumerate(every):
        opened = (best[earlier][0] - cost, best[earlier][1])
        bits, last = max(opened, ending_at.get(start - 1, opened))
        previous.append(last)
        choice = (bits + weight, block)
        ending_at[row] = max(choice, ending_at.get(row, choice))
        best.append(max(best[-1], choice))
    chosen, block = np.zeros(len(previous), bool), best[-1][1]
    while block >= 0:
        chosen[block], block = True, previous[block]
    return blocks.take(chosen)
