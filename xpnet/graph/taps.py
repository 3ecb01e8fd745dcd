"""Handing values from the middle of a graph to Python, each time that it runs."""

import contextlib
import contextvars
import itertools
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

from xpnet.backends import Array, to_numpy
from xpnet.graph.nodes import Graph, Node
from xpnet.graph.program import Program, Rows
from xpnet.graph.timing import Timing


class Tap(NamedTuple):
    """A function that takes a list with a NumPy array for each of `nodes`."""

    function: Callable[[list[Any]], object]
    nodes: list[Node]
    code: CodeType | None
    """That of the user's function, which does not run while tracing."""


_muted = contextvars.ContextVar("muted", default=False)


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Call no taps within the block, which takes steps that they have seen."""
    token = _muted.set(True)
    try:
        yield
    finally:
        _muted.reset(token)


def with_taps(graph: Graph, taps: Sequence[Tap]) -> Graph:
    """Return a graph whose last outputs are the tapped nodes."""
    tapped = [node for tap in taps for node in tap.nodes]
    return Graph(graph.inputs, [*graph.outputs, *tapped], graph.updates)


class TappedProgram(Program):
    """Runs the program for `with_taps(graph, taps)` a step at a time, and calls the taps."""

    def __init__(self, inner: Program, graph: Graph, taps: Sequence[Tap]) -> None:
        super().__init__(graph, inner.backend)
        self._inner, self._taps = inner, taps

    @property
    def nbytes(self) -> int:
        return self._inner.nbytes

    def timed(self, *inputs: Array) -> list[Timing]:
        return self._inner.timed(*inputs)

    def _run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._called(self._inner(*inputs))

    def _sweep(self, columns: Sequence[Array], rows: Rows) -> list[Array]:
        with self.backend.scope():
            steps = (self._inner.sweep(columns, batch[None]) for batch in rows)
            results = [self._called([y[0, ...] for y in outputs]) for outputs in steps]
            return [self.backend.xp.stack(outputs) for outputs in zip(*results, strict=True)]

    def _called(self, outputs: list[Array]) -> list[Array]:
        count = len(self.graph.outputs)
        tapped = map(to_numpy, outputs[count:])
        for tap in () if _muted.get() else self._taps:
            tap.function(list(itertools.islice(tapped, len(tap.nodes))))
        return outputs[:count]
