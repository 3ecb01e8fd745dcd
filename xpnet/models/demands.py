"""What the layers inside a model demand of its input data."""

from typing import Any

from xpnet.data.frames import Header, header_of
from xpnet.graph.recording import Assumptions
from xpnet.layers import Embedding, Layer, Normalization


class Demands:
    """Looks through a model's layers once, and again only after an attribute has been assigned."""

    def __init__(self) -> None:
        self._assignments = -1
        self._normalizations: list[Normalization] = []
        self.takes_ids = False

    def check(self, model: Layer) -> None:
        """Refuse a Normalization that is not ready, and update `takes_ids`."""
        self._look(model)
        for layer in self._normalizations:
            layer._check_ready()

    def order_for(self, model: Layer, value: Any) -> Header:
        """Return a frame's columns as a Normalization that was adapted to them has them."""
        self._look(model)
        names = {*(header_of(value) or ())}
        headers = (layer._header for layer in self._normalizations)
        return next((header for header in headers if header and {*header} == names), None)

    def _look(self, model: Layer) -> None:
        if (now := Assumptions.assignments) != self._assignments:
            family = list(model._family())
            self._normalizations = [layer for layer in family if isinstance(layer, Normalization)]
            self.takes_ids = any(isinstance(layer, Embedding) for layer in family)
            self._assignments = now
