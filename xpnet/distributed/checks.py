"""Refusing a forward pass in which a row's result depends on how the batch is divided."""

import math
from collections.abc import Sequence

import numpy as np

from xpnet.backends import Array, Backend, to_numpy
from xpnet.data import arrays
from xpnet.distributed.tracing import trace_rows
from xpnet.errors import RankError
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.nodes import Graph
from xpnet.graph.primitives import ELEMENTWISE, Primitive, Shape
from xpnet.graph.row_mixing import TRIAL_ROWS, constants_by_origin, find_mixing
from xpnet.graph.sharding import ACROSS_ROWS, Shard
from xpnet.graph.tracer import array_namespace
from xpnet.training.samples import Samples
from xpnet.training.strategy import Forward

_SHUFFLE = np.array([2, 0, 4, 1, 3])  # It commutes with no roll, reversal or swap.
_ARITHMETIC = ELEMENTWISE - {Primitive.WHERE} | {Primitive.MATMUL, Primitive.CONV}
_COMBINES = (
    "combines different rows of a batch, but each rank has only its share of them. Take means over "
    "the batch with xpnet.ops.batch_mean"
)
_COUNTS = (
    "uses the length of the batch as a number, but each rank has only its share of the rows. Write "
    "xpnet.ops.batch_size(x) for x.shape[0]"
)
_PLACES = (
    "picks or treats rows by their place in the batch, but each rank has only its share of them. "
    "Do that to the batches of a source"
)


class _StandIn:
    """Stands in for so many ranks. A run's sums can be played back to the next."""

    def __init__(self, size: int) -> None:
        self.rank, self.size = 0, size
        self.sums: list[Array] = []
        self.playback: list[Array] = []

    def all_reduce(self, backend: Backend, x: Array) -> Array:
        self.sums.append(self.playback.pop(0) if self.playback else x * self.size)
        return self.sums[-1]


def refuse_mixing(forward: Forward, sample: Samples, backend: Backend) -> None:
    """Trace one batch as divided in two ways, and raise for whatever tells them apart."""
    whole, specs = math.prod(TRIAL_ROWS), sample.specs(1)
    shards = [Shard(_StandIn(whole // width), whole, backend) for width in TRIAL_ROWS]
    graphs, draws = zip(*(trace_rows(forward, specs, s, s.width) for s in shards), strict=True)
    found = find_mixing(graphs)
    _refuse(found.combining - {ACROSS_ROWS}, _COMBINES)
    _refuse(found.counting, _COUNTS)
    if found.placing and _order_matters(forward, sample, backend, draws):
        _refuse(found.placing, _PLACES)


def refuse_branching(forward: Forward, columns: Sequence[Array], shard: Shard) -> None:
    """Refuse code that goes another way for this share than for the batch that it is part of."""

    def work(ranks: int) -> set[tuple[str, object]]:
        part = Shard(_StandIn(ranks), shard.rows, shard.backend)
        graph, _ = trace_rows(forward, columns, part, part.width)
        nodes = graph.nodes()
        found = {(n.origin, n.op) for n in nodes if n.op in _ARITHMETIC and n.dtype.kind == "f"}
        # A share's repeated rows are replaced with zeros.
        return found | {
            (at, c) for at, each in constants_by_origin(nodes).items() for c in each if any(c)
        }

    _refuse({origin for origin, _ in work(1) ^ work(shard.ranks.size)}, _COUNTS)


def _refuse(origins: set[str], fault: str) -> None:
    if origins:
        layers = " or ".join(map(repr, sorted(origins - {""})))
        culprit = f"The layer {layers}" if layers else "The loss or a metric"
        raise RankError(f"{culprit} {fault}, or train in one process.")


def _order_matters(
    forward: Forward, sample: Samples, backend: Backend, draws: Sequence[list[Shape]]
) -> bool:
    """Compare a few rows' losses in two orders, with the same statistics and draws for each."""
    alike = (
        tuple(a if a == b else 1 for a, b in zip(*pair, strict=False))
        for pair in zip(*draws, strict=False)
    )

    def numbering(shape: Shape) -> Array:
        xp, one_row = array_namespace(), next(alike, ())
        positions = xp.reshape(xp.arange(math.prod(one_row), dtype=xp.int32), one_row)
        return xp.broadcast_to(positions, shape)

    count, ranks = len(_SHUFFLE), _StandIn(1)
    graph, _ = trace_rows(forward, sample.specs(1), Shard(ranks, count, backend), count, numbering)
    run = Interpreter(Graph(graph.inputs, graph.outputs[:1], {}), backend)
    rows = sample.rows[np.linspace(0, len(sample.rows) - 1, count).astype(int)]
    columns = [to_numpy(arrays.take(column, rows)) for column in sample.columns]
    with np.errstate(all="ignore"):
        before = to_numpy(run(*map(backend.asarray, columns))[0])[_SHUFFLE]
        ranks.playback = ranks.sums[:]
        after = to_numpy(run(*(backend.asarray(column[_SHUFFLE]) for column in columns))[0])
        return bool((abs(after - before) > 1e-4 * abs(before).max() + 1e-6).any())
