"""Looking vectors up by id."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import numpy as np

from xpnet import constraints, initializers, ops, regularizers
from xpnet._base.arguments import flag, integer
from xpnet.backends import Array, dtype_of, to_numpy
from xpnet.errors import DataError
from xpnet.graph import recording
from xpnet.graph.tracer import array_namespace
from xpnet.layers import precision
from xpnet.layers.base import Layer
from xpnet.layers.checks import fixed_once_built, not_a_setting, one_array, weight_checks
from xpnet.layers.symbols import OpenShape
from xpnet.layers.weights import add_configured
from xpnet.storage.checked import Checks
from xpnet.storage.recorded import amend_record, record_of

_FLOAT32_IDS = 2**24  # From here on, a float32 may be another integer, rounded.


@contextlib.contextmanager
def lookups() -> Iterator[list[tuple[Any, Array]]]:
    """List each layer that calls `check_ids` within the block, with the ids that it gets."""
    token = recording.lookups.set([])
    try:
        yield recording.lookups.get()
    finally:
        recording.lookups.reset(token)


def check_ids(layer: Any, ids: Array) -> Array:
    """Tell which ids a layer knows. Real ids are refused now, and traced ones by their model."""
    recording.lookups.get([]).append((layer, ids))
    known = layer.__xpnet_knows__(ids)
    if recording.current() is None and not array_namespace(known).all(known):
        raise DataError(layer.__xpnet_refusal__(to_numpy(ids)[~to_numpy(known)][0]))
    return known


def unknown_ids(found: Iterable[tuple[Any, Array]], count: int) -> Array:
    """Mark which of `count` rows made a look-up of an id that has no vector."""
    xp = array_namespace()
    wrong = xp.zeros(count, dtype=xp.bool)
    for layer, ids in found:
        rows = count if ids.shape[:1] == (count,) else 1  # Positions are the same for all.
        wrong = wrong | xp.any(~xp.reshape(layer.__xpnet_knows__(ids), (rows, -1)), axis=1)
    return wrong


class Embedding(Layer):
    """Replace each id from 0 to `input_dim - 1` with a learned vector of `output_dim` numbers.

    Any other id is refused. Only inside `xpnet.jit` and `xpnet.grad`, which cannot raise on a
    value, does it give NaN.

    Args:
        input_dim: The number of ids.
        output_dim: The length of each vector.
        embeddings_initializer: Gives the first values of the table: a name, an initializer or a
            function.
        embeddings_regularizer: A penalty on the table: a name, a regularizer, a function or `None`.
        embeddings_constraint: A limit on the table: a name, a constraint, a function or `None`.
        mask_zero: Whether the id 0 is padding, which later layers, losses and metrics leave out.
        weights: A table of shape `(input_dim, output_dim)` to start from, or a list that holds one.
        input_length: Keras 2's spelling of `input_shape=(input_length,)`.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.

    Examples:
        >>> xpnet.layers.Embedding(10, 4)(np.array([[1, 9, 0]])).shape
        (1, 3, 4)
    """

    checks: ClassVar[Checks] = {
        "input_dim": fixed_once_built(integer),
        "output_dim": fixed_once_built(integer),
        "mask_zero": flag,
        "input_length": not_a_setting("Give the length to the model's Input."),
        **weight_checks("embeddings"),
    }
    mask_zero = False
    __xpnet_later__ = frozenset({"mask_zero"})

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: initializers.InitializerLike = "uniform",
        embeddings_regularizer: regularizers.RegularizerLike = None,
        *,
        embeddings_constraint: constraints.ConstraintLike = None,
        mask_zero: bool = False,
        weights: Any = None,
        input_length: int | None = None,
        **options: Any,
    ) -> None:
        if input_length is not None:
            options = {"input_shape": (integer(input_length, "input_length"),), **options}
        super().__init__(**options)
        self.input_dim, self.output_dim = input_dim, output_dim
        self.embeddings_initializer = embeddings_initializer
        self.embeddings_regularizer = embeddings_regularizer
        self.embeddings_constraint = embeddings_constraint
        if mask_zero is not False:  # Earlier checkpoints of subclasses lack the attribute.
            self.mask_zero = mask_zero
        if weights is not None:
            if type(self).__init__ is Embedding.__init__:  # The Variable is saved in its place.
                amend_record(self, kwargs=record_of(self).kwargs | {"weights": None})
            self.build(())
            self.set_weights(weights if np.ndim(weights[0]) == 2 else [weights])

    def build(self, input_shape: OpenShape | None = None) -> None:
        self.embeddings = add_configured(self, "embeddings", (self.input_dim, self.output_dim))

    def call(self, x: Array) -> Array:
        ids, xp = precision.exact(one_array(x)), array_namespace(x)
        if dtype_of(ids).itemsize < 4:
            ids = xp.astype(ids, xp.float32)
        known = check_ids(self, ids)
        rows = xp.astype(ids, xp.int32)
        rows = xp.reshape(xp.where(known, rows, xp.full_like(rows, self.input_dim)), (-1,))
        vectors = xp.take(self.embeddings.value, rows, axis=0)
        return xp.reshape(vectors, (*ids.shape, self.output_dim))

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return ops.not_equal(inputs, 0) if self.mask_zero else mask

    def __xpnet_begins_masks__(self) -> bool:
        return self.mask_zero or super().__xpnet_begins_masks__()

    def __xpnet_knows__(self, ids: Array) -> Array:
        return self.knows(ids)

    def __xpnet_refusal__(self, bad: Any) -> str:
        return self.refusal(bad)

    def knows(self, ids: Array) -> Array:
        """Tell which of `ids` have a vector.

        Args:
            ids: An array of integers or floats.

        Returns:
            Booleans in the shape of `ids`.
        """
        count = min(self.input_dim, _FLOAT32_IDS) if dtype_of(ids) == "float32" else self.input_dim
        known = (ids >= 0) & (ids < count)
        return known & (array_namespace(ids).floor(ids) == ids)

    def refusal(self, bad: Any) -> str:
        """Say what is wrong with an id that `knows` rejects.

        Args:
            bad: The id, as one number.
        """
        if bad % 1 == 0 and 0 <= bad < self.input_dim:
            return (
                f"the id {bad:.0f} is a float32, which cannot tell ids from {_FLOAT32_IDS} on "
                "apart. Pass integers, to an Input with dtype='int32'."
            )
        fix = "Raise input_dim" if bad >= self.input_dim else "Number the ids from 0, unscaled"
        shown = int(bad) if bad % 1 == 0 else bad
        return (
            f"ids are whole numbers from 0 to {self.input_dim - 1}, not {shown}. {fix}, or map "
            "unknown ones to an id of their own."
        )
