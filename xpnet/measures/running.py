"""What a loss or a metric has taken in since it was last reset."""

import copy
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from xpnet.backends import NUMPY, Array, backend_of, is_array, to_numpy
from xpnet.graph import recording
from xpnet.graph.masking import times
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import leaves
from xpnet.graph.variable import Variable
from xpnet.measures.sums import RunningSums
from xpnet.measures.tallies import Mean, Tally


class Summed:
    """A total and a weight, in Variables, so that a compiled step can add to them."""

    def __init__(self) -> None:
        with recording.recording(None):
            self._sums = RunningSums(2)
        self.variables = list(self._sums.variables)

    def add(self, empty: Tally, arrays: list[Array], weights: Array | None) -> None:
        assert isinstance(empty, Mean)
        if not recording.current():
            empty.total, empty.weight = self._sums.read_exactly()
            empty.add(arrays, weights)
            self._sums.write([empty.total, empty.weight])
            return
        follow(self.variables, arrays)
        xp = array_namespace()
        values = xp.astype(arrays[0][..., 0], xp.float32)
        if weights is None:
            weights = xp.ones_like(values)
        else:
            weights = weights[..., *[None] * (values.ndim - weights.ndim)]
            weights = xp.broadcast_to(xp.astype(weights, xp.float32), values.shape)
            values = times(weights, values)
        self._sums.add(xp.stack([xp.sum(values), xp.sum(weights)]))

    def result(self, empty: Tally) -> Any:
        assert isinstance(empty, Mean)
        if not recording.current():
            empty.total, empty.weight = self._sums.read_exactly()
            return empty.result()
        follow(self.variables, ())
        sums = self._sums.sums.value
        return empty.finish(array_namespace(), sums[0], sums[1])

    def reset(self) -> None:
        zero(self.variables)

    def get_state(self) -> Any:
        return [variable.numpy() for variable in self.variables]

    def set_state(self, empty: Tally, state: Any) -> None:
        for variable, value in zip(self.variables, state, strict=True):
            variable.assign(value)


class Pooled:
    """A tally on the host. A trace marks invalid data by weights of NaN, which spoil the result."""

    variables: Iterable[Variable] = ()
    _tally: Tally | None = None
    _spoiled = False

    def add(self, empty: Tally, arrays: list[Array], weights: Array | None) -> None:
        if weights is not None:
            if np.isnan(weights := to_numpy(weights)).any():
                self._spoiled = True
                return
            weights = None if (weights == 1).all() else weights
        self._tally = self._tally or empty
        self._tally.add(arrays, weights)

    def result(self, empty: Tally) -> Any:
        return math.nan if self._spoiled or self._tally is None else self._tally.result()

    def reset(self) -> None:
        self._tally, self._spoiled = None, False

    def get_state(self) -> Any:
        return {"spoiled": self._spoiled, "tally": self._tally and copy.deepcopy(vars(self._tally))}

    def set_state(self, empty: Tally, state: Any) -> None:
        vars(empty).update(copy.deepcopy(state["tally"] or {}))
        self._spoiled, self._tally = state["spoiled"], None if state["tally"] is None else empty


def zero(variables: Iterable[Variable]) -> None:
    """Fill Variables with zeros."""
    for variable in variables:
        variable.assign(np.zeros(variable.shape, variable.dtype))


def follow(variables: Iterable[Variable], data: Any) -> None:
    """Move Variables to where the current trace will run, or else to where `data` is."""
    if state := recording.current():
        if not state.reads and state.backend == NUMPY:
            return  # NumPy's arrays may be bound for any backend.
        home, variables = state.home(), [v for v in variables if v not in state.reads]
    elif arrays := [leaf for leaf in leaves(data) if is_array(leaf) and leaf.ndim]:
        home = backend_of(arrays[-1])
    else:
        return
    with recording.recording(None):
        for variable in variables:
            variable.move(home)
