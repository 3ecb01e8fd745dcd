"""Refusing a forward pass in which a row's result depends on how the batch is divided."""

import collections
import math
from collections.abc import Iterable, Sequence

import numpy as np

from xpnet.backends import Array, Backend, to_numpy
from xpnet.backends.ranks import Ranks
from xpnet.data import arrays
from xpnet.errors import RankError
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.nodes import Graph, Node
from xpnet.graph.primitives import ELEMENTWISE, Primitive, Shape
from xpnet.graph.sharding import ACROSS_ROWS, Shard
from xpnet.graph.tracer import array_namespace
from xpnet.training.rowwise import Forward, trace_rows
from xpnet.training.sweeps import Table

_PRIMES = (53, 59)  # Batch sizes by which the batch's axis is recognised, wherever it goes.
_SHUFFLE = np.array([2, 0, 4, 1, 3])  # It commutes with no roll, reversal or swap.
_PLACING = (Primitive.IOTA, Primitive.CONSTANT, Primitive.TAKE, Primitive.SCATTER_ADD)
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


class _Rehearsal(Ranks):
    """Stands in for so many ranks. A run's sums can be played back to the next."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.sums: list[Array] = []
        self.playback: list[Array] = []

    def all_reduce(self, backend: Backend, x: Array) -> Array:
        self.sums.append(self.playback.pop(0) if self.playback else x * self.size)
        return self.sums[-1]


def refuse_mixing(forward: Forward, sample: Table, backend: Backend) -> None:
    """Trace one batch as divided in two ways, and raise for whatever tells them apart.

    A layer may happen to have one of the two widths among its own sizes, but hardly both.
    """
    whole, specs = math.prod(_PRIMES), sample.specs(1)
    shards = [Shard(_Rehearsal(whole // width), whole, backend) for width in _PRIMES]
    graphs, draws = zip(*(trace_rows(forward, specs, s, s.width) for s in shards), strict=True)
    traces = [(graph.nodes(), width) for graph, width in zip(graphs, _PRIMES, strict=True)]
    mixing = [{n.origin for n in nodes if _mixes(n, width)} for nodes, width in traces]
    _refuse(set.intersection(*mixing) - {ACROSS_ROWS}, _COMBINES)
    first, second = (_numbers(nodes) for nodes, _ in traces)
    _refuse({origin for origin in first | second if first[origin] != second[origin]}, _COUNTS)
    placing = [{n.origin for n in nodes if _places(n, width)} for nodes, width in traces]
    if (suspects := set.intersection(*placing)) and _order_matters(forward, sample, backend, draws):
        _refuse(suspects, _PLACES)


def refuse_branching(forward: Forward, columns: Sequence[Array], shard: Shard) -> None:
    """Refuse code that goes another way for this share than for the batch that it is part of."""

    def work(ranks: int) -> set[tuple[str, object]]:
        part = Shard(_Rehearsal(ranks), shard.rows, shard.backend)
        nodes = trace_rows(forward, columns, part, part.width)[0].nodes()
        found = {(n.origin, n.op) for n in nodes if n.op in _ARITHMETIC and n.dtype.kind == "f"}
        # A share's repeated rows are replaced with zeros.
        return found | {(at, c) for at, each in _numbers(nodes).items() for c in each if any(c)}

    _refuse({origin for origin, _ in work(1) ^ work(shard.ranks.size)}, _COUNTS)


def _refuse(origins: set[str], fault: str) -> None:
    if origins:
        layers = " or ".join(map(repr, sorted(origins - {""})))
        culprit = f"The layer {layers}" if layers else "The loss or a metric"
        raise RankError(f"{culprit} {fault}, or train in one process.")


def _mixes(node: Node, rows: int) -> bool:
    """Tell whether a node does away with the batch's axis, pairs it with itself, or reverses it."""
    if node.op is Primitive.SLICE:
        lengths = zip(node.param, node.operands[0].shape, strict=True)
        if any(span != range(length) and not length % rows for span, length in lengths):
            return True
    if not node.size:
        return False
    if node.size % rows:
        return any(x.size and not x.size % rows for x in node.operands)
    return not node.size % rows**2


def _numbers(nodes: Iterable[Node]) -> dict[str, set[bytes]]:
    """Return each layer's constants, apart from integers that stay such, as indices do."""
    found = collections.defaultdict(set)
    for node in nodes:
        for operand in node.operands if node.dtype.kind == "f" else ():
            if operand.op is Primitive.CONSTANT:
                found[operand.origin].add(np.unique(operand.param).tobytes())
    return found


def _places(node: Node, rows: int) -> bool:
    """Tell whether a node counts the rows or picks among them, as it may for a row's own parts."""
    picked = node.operands[0] if node.op is Primitive.TAKE else node
    return node.op in _PLACING and any(length and not length % rows for length in picked.shape)


def _order_matters(
    forward: Forward, sample: Table, backend: Backend, draws: Sequence[list[Shape]]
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

    count, ranks = len(_SHUFFLE), _Rehearsal(1)
    graph, _ = trace_rows(forward, sample.specs(1), Shard(ranks, count, backend), count, numbering)
    run = Interpreter(Graph(graph.inputs, graph.outputs[:1], {}), backend)
    rows = sample.rows[np.linspace(0, len(sample.rows) - 1, count).astype(int)]
    columns = [to_numpy(arrays.take(column, rows)) for column in sample.columns]
    with np.errstate(all="ignore"):
        before = to_numpy(run(*map(backend.asarray, columns))[0])[_SHUFFLE]
        ranks.playback = ranks.sums[:]
        after = to_numpy(run(*(backend.asarray(column[_SHUFFLE]) for column in columns))[0])
        return bool((abs(after - before) > 1e-4 * abs(before).max() + 1e-6).any())
