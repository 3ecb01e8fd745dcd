"""The short way through `predict`, for a server that calls it on a few rows at a time."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from xpnet.graph.primitives import Shape
from xpnet.graph.program import Program
from xpnet.graph.recording import Assumptions
from xpnet.layers.symbols import Symbol
from xpnet.models.ports import Ports
from xpnet.random import active_stream
from xpnet.training.outputs import Output

_CAPACITY = 256


class Shortcuts:
    """Remembers the program that served each shape of NumPy array.

    Until any attribute of any layer is assigned, everything but the check of the values would come
    out as it did last time. A program's last output holds that check, for each row.
    """

    def __init__(self) -> None:
        self._assignments = -1
        self._known: dict[Hashable, tuple[Callable[..., Any], Any, Ports | None]] = {}
        self.last_batch: tuple[Any, Any, Any] = None, None, None
        """What `train_on_batch` last saw: the arrays' kinds, their rows, how to encode targets."""
        self.encodings: dict[Hashable, tuple[list[Output], list[Shape | None]]] = {}
        """For each kind of batch that it saw on a GPU, the outputs and any indices' shapes."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Shortcuts, ()

    def clear(self) -> None:
        self._known, self.last_batch, self.encodings = {}, (None, None, None), {}

    def add_encoding(
        self, kind: Hashable, encoding: tuple[list[Output], list[Shape | None]]
    ) -> None:
        if len(self.encodings) >= _CAPACITY:
            self.encodings.clear()
        self.encodings[kind] = encoding

    def add(self, key: Hashable, x: Any, program: Program, ports: Ports, assignments: int) -> None:
        """Note what served `x`, when `Assumptions.assignments` had this value."""
        if assignments != self._assignments or len(self._known) >= _CAPACITY:
            self._known, self._assignments = {}, assignments
        size = program.graph.inputs[0].shape[0]
        padding = None if size == len(x) else np.arange(size) % len(x)
        packer = None if isinstance(ports.structure, Symbol) else ports
        self._known[key, x.shape, x.dtype, active_stream()] = program.on_numpy(), padding, packer

    def predict(self, key: Hashable, x: Any) -> Any:
        """Return the outputs for `x`, or `None` if it has to go the long way."""
        known = self._known.get((key, x.shape, x.dtype, active_stream()))
        if known is None or self._assignments != Assumptions.assignments:
            return None
        run, padding, ports = known
        *outputs, unfit = run(np.ascontiguousarray(x) if padding is None else x.take(padding, 0))
        if any(unfit.tobytes()):
            return None
        if padding is not None:
            outputs = [y[: len(x)] for y in outputs]
        return outputs[0] if ports is None else ports.pack(outputs)
