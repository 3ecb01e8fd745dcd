"""The terms that layers add to the loss while they run, kept until their next call."""

from __future__ import annotations

import weakref
from collections.abc import MutableMapping
from typing import TYPE_CHECKING, Any

from xpnet.backends import Array, is_array
from xpnet.graph import attached, recording
from xpnet.graph.tracer import Tracer, array_namespace, node_of
from xpnet.graph.tracing import leaves
from xpnet.graph.variable import value_of
from xpnet.layers import precision
from xpnet.regularizers import Regularizer

if TYPE_CHECKING:
    from xpnet.layers.base import Layer

_on_real_arrays: MutableMapping[Layer, list[Any]] = weakref.WeakKeyDictionary()


def by_layer() -> MutableMapping[Layer, list[Any]]:
    """Return the terms of the current trace, as nodes, or else those of calls on real arrays."""
    state = recording.current()
    return _on_real_arrays if state is None else state.added_losses


def terms_of(layer: Layer) -> list[Array]:
    """Return what a layer itself added in its last call."""
    state, terms = recording.current(), by_layer().get(layer, [])
    return [*terms] if state is None else [Tracer(node, state) for node in terms]


def add(layer: Layer, loss: Any) -> None:
    """Keep each array in `loss`."""
    recording.note_possible_mixing()
    for term in map(value_of, leaves(loss)):
        if not (is_array(term) or isinstance(term, int | float)):
            raise TypeError(
                f"add_loss takes an array that `call` has computed, not {term!r}. Put the "
                "computation in a layer's `call`, and use self.add_loss there."
            )
        if recording.current() is not None:
            term = node_of(array_namespace().asarray(term))
        by_layer().setdefault(layer, []).append(term)


def add_activity(layer: Layer, regularizer: Regularizer, outputs: Any) -> None:
    """Charge each output's penalty, as a mean over its rows. Masked steps are free."""
    for y in filter(is_array, leaves(outputs)):
        kept = attached.filled(precision.cast(y, "float32"), attached.mask_of(y), 0.0)
        add(layer, regularizer(kept) / (y.shape[0] if y.ndim else 1))
