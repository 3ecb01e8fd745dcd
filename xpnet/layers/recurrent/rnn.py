"""The layer that runs a cell along a sequence."""

import operator
from collections.abc import Sequence
from typing import Any, ClassVar, Self, Unpack

from xpnet import ops
from xpnet._base.arguments import flag
from xpnet.backends import Array, dtype_of
from xpnet.errors import ShapeError
from xpnet.graph.attached import as_mask, filled, spread
from xpnet.graph.masking import note_discarded
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.layers.base import Layer, LayerOptions
from xpnet.layers.checks import check_rank, fixed_once_built, one_array
from xpnet.layers.recurrent import cells
from xpnet.layers.symbols import OpenShape, trial_inputs
from xpnet.storage.checked import Checks
from xpnet.storage.composites import is_ours


class RNN(Layer):
    """Run a cell along the steps of `(batch, steps, features)`.

    Call it as `layer(x, initial_state=None, mask=None)`. A step whose mask is false leaves the
    states as they were, and repeats the output before it.

    Args:
        cell: A layer with a `state_size`, whose `call(inputs, states)` returns
            `(output, new_states)` for one step. It may have a `get_initial_state(batch_size)`.
            A list of cells is stacked.
        return_sequences: Whether to return the output of every step, and not only of the last.
        return_state: Whether to return `(output, *states)`, with the last states.
        go_backwards: Whether to read from the last step to the first. Outputs are in that order.
        stateful: Whether each row of a batch goes on from the states of that row in the batch
            before. The `Input` then needs a `batch_size`.
        unroll: Changes nothing, as the loop is compiled.
        zero_output_for_mask: Whether a returned sequence has zeros at the masked steps.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.

    Examples:
        >>> class Total(xpnet.Layer):
        ...     state_size = 1
        ...
        ...     def call(self, x, states):
        ...         total = states[0] + x
        ...         return total, [total]
        >>> xpnet.layers.RNN(Total(), return_sequences=True)(np.ones((1, 3, 1))).tolist()
        [[[1.0], [2.0], [3.0]]]
    """

    states: list[Any] | None = None
    """The Variables in which a stateful layer keeps its states, once it is built."""
    checks: ClassVar[Checks] = {
        "cell": fixed_once_built(cells.as_cell),
        "stateful": fixed_once_built(flag),
        **dict.fromkeys(("return_sequences", "return_state", "go_backwards", "unroll"), flag),
        "zero_output_for_mask": flag,
    }

    def __init__(
        self,
        cell: Layer | Sequence[Layer],
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        zero_output_for_mask: bool = False,
        **options: Unpack[LayerOptions],
    ) -> None:
        # First, so that `trainable=False` reaches it.
        self.cell: Any = cells.StackedRNNCells(cell) if isinstance(cell, list | tuple) else cell
        super().__init__(**options)
        self.return_sequences, self.return_state = return_sequences, return_state
        self.go_backwards, self.stateful, self.unroll = go_backwards, stateful, unroll
        self.zero_output_for_mask = zero_output_for_mask

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**remade(config))

    @property
    def state_size(self) -> list[Any]:
        """The length of each state."""
        return cells.as_list(self.cell.state_size)

    def get_initial_state(self, batch_size: int) -> list[Any]:
        """Return the states that a sequence starts from.

        Args:
            batch_size: The number of rows.
        """
        return cells.as_list(cells.first_states(self.cell, batch_size))

    def reset_state(self) -> None:
        """Make the next batch of a stateful layer start afresh."""
        if variables := leaves(self.states or []):
            first = leaves(self.get_initial_state(variables[0].shape[0]))
            for variable, value in zip(variables, first, strict=True):
                variable.assign(value)

    reset_states = reset_state

    def build(self, sequences_shape: Any) -> None:
        shape = sequences_shape[0] if isinstance(sequences_shape, list) else sequences_shape
        _check_sequences(self, shape)
        if not self.cell.built:
            self.cell.build((None, *shape[2:]))
            for weight in self.cell.weights:
                weight.name = f"{self.name}/{weight.name}"
        if not self.stateful:
            return
        if shape[0] is None:
            raise ShapeError(
                "stateful=True keeps a state for each row of a batch, so it must know their "
                "number. Start the model with xpnet.Input(shape, batch_size=...), or call "
                "model.build((batch_size, steps, features))."
            )
        self.states = map_leaves(
            lambda x: self.add_state(x.shape, dtype=dtype_of(x)), self.get_initial_state(shape[0])
        )
        self._xpnet.carried = leaves(self.states)
        self.reset_state()

    def call(
        self, sequences: Any, initial_state: Any = None, mask: Any = None, training: bool = False
    ) -> Any:
        x, initial_state, mask = unpacked(sequences, initial_state, mask)
        _check_sequences(self, tuple(x.shape))
        rows, carried = x.shape[0], self._xpnet.carried if trial_inputs() is None else ()
        if carried and (rows := operator.index(rows)) > carried[0].shape[0]:
            raise ShapeError(
                f"it keeps the states of {carried[0].shape[0]} rows, and this batch has {rows}. "
                "Pass batches of that size, or copy the weights to a model with another batch_size."
            )
        if initial_state is None and carried:
            initial_state = [variable.value[:rows, ...] for variable in carried]
        first = self.get_initial_state(rows)
        if initial_state is not None:
            first = cells.fitted_states(initial_state, first, "initial_state")
        with cells.same_dropout(self.cell, x, first, training):
            y, states = self.__run(x, first, mask, initial_state is None)
        for variable, state in zip(carried, leaves(states), strict=False):
            rest = [variable.value[rows:, ...]] if rows < variable.shape[0] else []
            variable.assign(array_namespace(x).concat([state, *rest]))
        return (y, *states) if self.return_state else y

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        mask = _of_sequences(inputs, mask) if self.return_sequences else None
        if mask is not None and self.go_backwards:
            mask = ops.flip(mask, axis=1)
        return [mask, *[None] * len(leaves(self.state_size))] if self.return_state else mask

    def __xpnet_stateful__(self) -> bool:
        return self.stateful

    def __run(self, x: Array, first: list[Any], mask: Any, afresh: bool) -> tuple[Array, list[Any]]:
        """Return the output and the last states."""
        xp, cell, backwards = array_namespace(x), self.cell, self.go_backwards
        # A built-in cell's output is its first state, and from zeros it is so at masked steps too.
        built_in = isinstance(cell, cells.Cell) and is_ours(type(cell))
        in_state = built_in and (mask is None or afresh)
        if mask is not None:
            mask = xp.moveaxis(_as_mask(mask, x), 1, 0)
        # Padding may be NaN, which a later `where` would let into the gradients.
        x = filled(xp.moveaxis(x, 1, 0), mask, 0)

        def step(old: list[Any], given: list[Array]) -> tuple[list[Any], Array | None]:
            y, new = cells.take_step(cell, given[0], old)
            if mask is not None:
                for value in () if built_in else leaves([y, new]):
                    note_discarded(value)  # A user's cell may divide by the zeros of padding.
                before = iter(leaves(old))
                new = map_leaves(lambda state: _where(given[1], state, next(before)), new)
            if in_state:
                return new, new[0] if self.return_sequences else None
            return new, one_array(y)

        def hold(previous: Array, given: tuple[Array, Array]) -> tuple[Array, Array]:
            y = _where(*given, previous)
            return y, y

        states, ys = ops.scan(step, first, [x] if mask is None else [x, mask], reverse=backwards)
        if mask is not None and self.return_sequences and self.zero_output_for_mask:
            ys = filled(ys, mask, 0)
        elif mask is not None and not in_state:
            _, ys = ops.scan(hold, xp.zeros_like(ys[0, ...]), (mask, ys), reverse=backwards)
        if self.return_sequences:
            return xp.moveaxis(xp.flip(ys, axis=0) if backwards else ys, 0, 1), states
        return states[0] if in_state else ys[0 if backwards else -1, ...], states


def unpacked(sequences: Any, initial_state: Any, mask: Any) -> tuple[Array, Any, Any]:
    """Read a call's arguments, of which the first may be a list with the states at its end."""
    mask = _of_sequences(sequences, mask)
    if isinstance(sequences, list | tuple):
        sequences, *states = sequences
        if states and initial_state is not None:
            raise ValueError("Pass the states after the input or as initial_state, not both.")
        initial_state = states or initial_state
    return one_array(sequences), initial_state, mask


def remade(config: Any) -> Any:
    """Put a new layer in the place of each in a config, so that no weights are shared."""

    def new(x: Any) -> Any:
        return type(x).from_config(remade(x.get_config())) if isinstance(x, Layer) else x

    return map_leaves(new, config)


def _check_sequences(layer: RNN, shape: OpenShape) -> None:
    if len(shape) == 2:
        raise ShapeError(
            "it takes shape (batch, steps, features). After another recurrent layer, give that "
            "one return_sequences=True. For one number a step, pass x[..., None], and for ids, "
            "put an Embedding before it."
        )
    built_in = isinstance(layer.cell, cells.Cell)
    check_rank(shape, "(batch, steps, features)", 3, 3 if built_in else 64)
    if shape[1] == 0:
        raise ShapeError("it needs at least one step. Pad the sequences, and mask the padding.")


def _as_mask(mask: Any, x: Array) -> Array:
    if tuple((mask := as_mask(mask, x)).shape) != tuple(x.shape[:2]):
        raise ShapeError(
            f"the mask must have shape (batch, steps), which is {tuple(x.shape[:2])}, not "
            f"{tuple(mask.shape)}."
        )
    return mask


def _where(mask: Array, x: Array, other: Array) -> Array:
    return array_namespace(x).where(spread(mask, x), x, other)


def _of_sequences(inputs: Any, mask: Any) -> Any:
    """Return the mask of the first input, if there is one for each."""
    return mask[0] if isinstance(inputs, list | tuple) and isinstance(mask, list | tuple) else mask
