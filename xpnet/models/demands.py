"""What the layers inside a model demand of its input data."""

from typing import Any

from xpnet.graph.recording import Assumptions
from xpnet.layers import Embedding, Layer, Normalization


class Demands:
    """Looks through a model's layers once, and again only after an attribute has been assigned."""

    def __init__(self) -> None:
        self._assignments = -1
        self._normalizations: list[Normalization] = []
        self.takes_ids = False

    def check(self, model: Layer, inputs: list[Any]) -> None:
        """Refuse inputs that a Normalization is not ready for, and update `takes_ids`."""
        if (now := Assumptions.assignments) != self._assignments:
            family = list(model._family())
            self._normalizations = [layer for layer in family if isinstance(layer, Normalization)]
            self.takes_ids = any(isinstance(layer, Embedding) for layer in family)
            self._assignments = now
        for layer in self._normalizations:
            layer._check_ready_for(inputs)
