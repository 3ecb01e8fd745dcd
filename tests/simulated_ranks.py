"""Ranks as threads of one process, which run a divided graph."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from xpnet.backends import NUMPY
from xpnet.compiler import build_program
from xpnet.distributed.division import even_shares
from xpnet.distributed.partition import partitioned
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.loops.motion import lean_loops
from xpnet.graph.nodes import Graph, with_bodies
from xpnet.graph.primitives import Primitive
from xpnet.graph.timing import matrix_flops
from xpnet.graph.tracing import Spec, trace_once


class Rank:
    def __init__(self, rank, size, meeting=None, arrays=None):
        self.rank, self.size, self._meeting, self._arrays = rank, size, meeting, arrays

    def all_reduce(self, backend, x):
        self._arrays[self.rank] = x
        self._meeting.wait()
        total = sum(self._arrays[1:], self._arrays[0])
        self._meeting.wait()
        return total

    def all_reduce_into(self, source, total):
        total[:] = self.all_reduce(NUMPY, source)

    def abort(self, error):
        self._meeting.abort()


def graph_of(function, *inputs):
    """Trace a function, and make outputs of its updates, so that running it changes nothing."""
    graph = trace_once(function, [*map(Spec.of, inputs)]).graph
    return Graph(graph.inputs, [*graph.outputs, *graph.updates.values()], {})


def on_ranks(size, graph, *inputs, jit=False):
    """Return each rank's outputs."""
    meeting, arrays = threading.Barrier(size, timeout=60), [None] * size
    ranks = [Rank(rank, size, meeting, arrays) for rank in range(size)]
    programs = [build_program(partitioned(graph, rank, NUMPY), NUMPY, jit) for rank in ranks]

    def run(program, rows):
        return program(*(x[rows] for x in inputs))

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(run, programs, even_shares(len(inputs[0]), size)))


def assert_same_on_ranks(size, graph, *inputs, tolerance=1e-5, jit=False):
    first, *others = on_ranks(size, graph, *inputs, jit=jit)
    for other in others:
        assert [y.tobytes() for y in other] == [y.tobytes() for y in first]
    for actual, wanted in zip(first, Interpreter(graph, NUMPY)(*inputs), strict=True):
        if wanted.dtype.kind != "f" or not tolerance:
            np.testing.assert_array_equal(actual, wanted, strict=True)
        else:
            scale = np.max(abs(wanted), initial=1, where=np.isfinite(wanted))
            np.testing.assert_allclose(actual, wanted, 0, tolerance * scale, strict=True)


def costs(graph, size=2):
    """Return a rank's share of the products' arithmetic, and the size of each of its exchanges."""
    nodes = partitioned(graph, Rank(0, size), NUMPY).nodes()
    whole = lean_loops(graph, batch=False).nodes()
    share = sum(map(matrix_flops, nodes)) / (sum(map(matrix_flops, whole)) or 1)
    return share, [node.size for node in with_bodies(nodes) if node.op is Primitive.ALL_REDUCE]
