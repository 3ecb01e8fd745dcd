"""Choosing how a float32 product is cut into tiles, from its shape alone."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from xpnet.compiler.cuda.code import THREADS
from xpnet.compiler.cuda.products import Factor, Product
from xpnet.compiler.cuda.tasks import GpuTarget
from xpnet.compiler.rounding import ceil_div, power_above

_MOST_STAGES = 4
_MOST_TERMS = 2048  # In one thread's float32 total, which more would rob of digits.


class BlockTiling(NamedTuple):
    """A block computes `m` by `n` results, `k` terms a turn, and a thread `thread_m` by `thread_n`.

    `splits` blocks share a tile's terms, and a later task adds up their sums. The panels of
    `stages` turns are in shared memory at once.
    """

    m: int
    n: int
    k: int
    thread_m: int
    thread_n: int
    splits: int = 1
    tf32: bool = False
    stages: int = 2

    @property
    def slices(self) -> int:
        """The groups of threads that share each turn's terms."""
        return THREADS * self.thread_m * self.thread_n // (self.m * self.n)

    def tiles(self, product: Product) -> int:
        return product.matrices * ceil_div(product.m, self.m) * ceil_div(product.n, self.n)

    def turns(self, product: Product) -> int:
        return ceil_div(product.k, self.k * self.splits)

    def stage_bytes(self, product: Product) -> int:
        """The size of one turn's two panels, as tiles.cuh lays them out."""

        def panel(factor: Factor, rows: int) -> int:
            return rows * (self.k + 4) if factor.along_k else self.k * (rows + 8)

        return 4 * (panel(product.left, self.m) + panel(product.right, self.n))

    def shared_bytes(self, product: Product) -> int:
        panels = min(self.stages, self.turns(product)) * self.stage_bytes(product)
        # The second is for a band of results, and at most 48 KiB, which every GPU allows.
        return max(panels, 4 * self.slices * (4 * self.m // self.thread_m) * (self.n + 4))


def candidates(product: Product, target: GpuTarget) -> Iterator[BlockTiling]:
    """Yield the tilings that can compute `product` without being mostly empty."""
    sides = (8, 16, 32, 64, 128, 256)
    threads, precisions = ((4, 4), (8, 4), (8, 8)), {False, target.tf32}
    for m, n, k, thread, tf32 in itertools.product(sides, sides, sides, threads, precisions):
        tiling = BlockTiling(m, n, k, *thread, tf32=tf32)
        depth = tiling.slices * (8 if tf32 else 4)  # The terms that a block takes at once.
        needs = ((m, product.m, 16), (n, product.n, 8), (k, product.k, max(16, depth)))
        if (
            any(side > max(power_above(length), least) for side, length, least in needs)
            or m < (32 * thread[0] * thread[1] // min(n, 32) if tf32 else 16)  # A warp's rows.
            or not depth <= k <= 8 * depth
            or (room := target.shared_bytes // tiling.stage_bytes(product)) < 2
        ):
            continue
        turns, tiles = tiling.turns(product), tiling.tiles(product)
        fewest = ceil_div(product.k, tiling.slices * _MOST_TERMS)
        shares = (max(fewest, target.processors * blocks // tiles) for blocks in (0, 1, 2, 4))
        for splits in sorted({ceil_div(turns, ceil_div(turns, share)) for share in shares}):
            stages = min(room, ceil_div(turns, splits) + 1, _MOST_STAGES)
            yield tiling._replace(splits=splits, stages=stages)


def cycles(product: Product, tiling: BlockTiling, target: GpuTarget) -> float:
    """Estimate a product's time."""
    m, n, k, thread_m, thread_n, splits, tf32, _ = tiling
    rounds = ceil_div(tiling.tiles(product) * splits, target.processors)
    copies = m * k / product.left.width + n * k / product.right.width
    arithmetic = m * n * k / 128 * ((0.1 if tf32 else 1) + 2 / thread_m + 2 / thread_n)
    turn = 50 + arithmetic + copies * 0.25
    block = tiling.turns(product) * turn + 600 + m * n * (tiling.slices / 16 + 0.15)
    results = product.matrices * product.m * product.n
    return rounds * block + (splits > 1) * (3000 + splits * results * 0.2 / target.processors)


def choose_tiling(product: Product, target: GpuTarget) -> BlockTiling:
    return min(candidates(product, target), key=lambda tiling: cycles(product, tiling, target))
