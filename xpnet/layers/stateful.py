"""What running a model must observe when its layers carry states from one batch to the next.

Row `i` of a batch goes on from row `i` of the batch before. So batches have the size that the
states were made for, come in order, and are never padded.
"""

import contextlib
from collections.abc import Iterable, Iterator

from xpnet.layers.base import Layer
from xpnet.layers.internals import all_layers, internals


def fixed_batch(layers: Iterable[Layer]) -> int | None:
    """Return the number of rows that these layers themselves carry states for, if they do."""
    return min((x.shape[0] for layer in layers for x in internals(layer).carried), default=None)


@contextlib.contextmanager
def states_kept(model: Layer) -> Iterator[None]:
    """Put a model's states back after the block."""
    before = {x: x.value for layer in all_layers(model) for x in internals(layer).carried}
    try:
        yield
    finally:
        for state, value in before.items():
            state.assign(value)
