"""Cells: layers that take one step of a sequence, as `output, states = cell(x, states)`."""

import contextlib
import contextvars
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Unpack

import numpy as np

from xpnet import activations, constraints, initializers, ops, regularizers
from xpnet._base.arguments import flag, integer, takes
from xpnet.backends import Array, backend_of, dtype_of, to_numpy
from xpnet.errors import ShapeError
from xpnet.graph import recording
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.layers.base import Layer, LayerOptions, as_float
from xpnet.layers.checks import as_activation, check_rank, fixed_once_built, weight_checks
from xpnet.layers.internals import all_layers
from xpnet.layers.noise import Stochastic, dropped
from xpnet.layers.symbols import OpenShape
from xpnet.layers.weights import add_configured
from xpnet.storage.checked import Checks, fraction

# What dropout multiplies the input and the state by: nothing, one array, or one for each gate.
_Masks = tuple[Sequence[Array], Sequence[Array]]
_drawn: contextvars.ContextVar[Mapping[Layer, _Masks]] = contextvars.ContextVar("dropout masks")


class CellOptions(LayerOptions, total=False):
    """The arguments that every built-in cell takes by keyword."""

    kernel_initializer: initializers.InitializerLike
    recurrent_initializer: initializers.InitializerLike
    bias_initializer: initializers.InitializerLike
    kernel_regularizer: regularizers.RegularizerLike
    recurrent_regularizer: regularizers.RegularizerLike
    bias_regularizer: regularizers.RegularizerLike
    kernel_constraint: constraints.ConstraintLike
    recurrent_constraint: constraints.ConstraintLike
    bias_constraint: constraints.ConstraintLike
    dropout: float
    recurrent_dropout: float
    seed: int | None


class Cell(Stochastic):
    """The part that the built-in cells share. Each one's output is its first state.

    Args:
        units: The length of the output and of each state.
        activation: A function, or the name of one in `xpnet.activations`. `None` changes nothing.
        use_bias: Whether to add a learned bias.
        kernel_initializer: Gives the first values of the kernel, which multiplies the input.
        recurrent_initializer: The same for the recurrent kernel, which multiplies the state.
        bias_initializer: The same for the bias.
        kernel_regularizer: A penalty on the kernel: a name, a regularizer, a function or `None`.
        recurrent_regularizer: The same for the recurrent kernel.
        bias_regularizer: The same for the bias.
        kernel_constraint: A limit on the kernel: a name, a constraint, a function or `None`.
        recurrent_constraint: The same for the recurrent kernel.
        bias_constraint: The same for the bias.
        dropout: The share of the input's features that training zeroes, for a whole sequence.
        recurrent_dropout: The same for the state, where it meets the recurrent kernel.
        seed: Fixes those draws. With `None` they follow `xpnet.seed`.
        **options: `name` and `trainable`, as for `Layer`.
    """

    gates: ClassVar[int] = 1
    activation: Any
    checks: ClassVar[Checks] = {
        "units": fixed_once_built(integer),
        "activation": as_activation,
        "use_bias": fixed_once_built(flag),
        **weight_checks("kernel"),
        **weight_checks("recurrent"),
        **weight_checks("bias"),
        "dropout": fraction,
        "recurrent_dropout": fraction,
    }

    def __init__(
        self,
        units: int,
        activation: activations.ActivationLike = "tanh",
        use_bias: bool = True,
        *,
        kernel_initializer: initializers.InitializerLike = "glorot_uniform",
        recurrent_initializer: initializers.InitializerLike = "orthogonal",
        bias_initializer: initializers.InitializerLike = "zeros",
        kernel_regularizer: regularizers.RegularizerLike = None,
        recurrent_regularizer: regularizers.RegularizerLike = None,
        bias_regularizer: regularizers.RegularizerLike = None,
        kernel_constraint: constraints.ConstraintLike = None,
        recurrent_constraint: constraints.ConstraintLike = None,
        bias_constraint: constraints.ConstraintLike = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(seed, **options)
        self.units, self.activation, self.use_bias = units, activation, use_bias
        self.kernel_initializer, self.kernel_regularizer = kernel_initializer, kernel_regularizer
        self.recurrent_initializer = recurrent_initializer
        self.recurrent_regularizer = recurrent_regularizer
        self.bias_initializer, self.bias_regularizer = bias_initializer, bias_regularizer
        self.kernel_constraint, self.bias_constraint = kernel_constraint, bias_constraint
        self.recurrent_constraint = recurrent_constraint
        self.dropout, self.recurrent_dropout = dropout, recurrent_dropout

    @property
    def state_size(self) -> int | list[int]:
        """The length of the state, or of each."""
        return self.units

    @property
    def output_size(self) -> int:
        """The length of the output."""
        return self.units

    def get_initial_state(self, batch_size: int) -> list[Array]:
        """Return zeros for each state.

        Args:
            batch_size: The number of rows.
        """
        return [ops.zeros((batch_size, size)) for size in leaves(self.state_size)]

    def build(self, input_shape: OpenShape) -> None:
        check_rank(input_shape, "(batch, features)", 2, 2)
        width = self.gates * self.units
        self.kernel = add_configured(self, "kernel", (input_shape[-1], width))
        shape = self.units, width
        self.recurrent_kernel = add_configured(self, "recurrent", shape, "recurrent_kernel")
        self.bias = self.__xpnet_bias__(width) if self.use_bias else None
        super().build(input_shape)

    def call(self, inputs: Array, states: Any, training: bool = False) -> tuple[Array, Any]:
        x, features = as_float(inputs), self.kernel.shape[0]
        if x.ndim != 2 or x.shape[1] != features:
            raise ShapeError(f"it was built for steps of {features} features, not {x.shape[1:]}.")
        old = fitted_states(states, self.get_initial_state(x.shape[0]))
        masks = _drawn.get({}).get(self) or _draw(self, x) if training else ((), ())
        new = self.__xpnet_step__(x, old, masks)
        return new[0], new if isinstance(states, list | tuple) else new[0]

    def __xpnet_bias__(self, width: int) -> Any:
        return add_configured(self, "bias", (width,))

    def __xpnet_step__(self, x: Array, states: list[Array], masks: _Masks) -> list[Array]:
        """Return the next states."""
        raise NotImplementedError


class SimpleRNNCell(Cell):
    """One step of `SimpleRNN`: `h = activation(x @ kernel + h @ recurrent_kernel + bias)`.

    The arguments are those of `Cell`: what `SimpleRNN` takes, without the options of `RNN`.
    """

    def __xpnet_step__(self, x: Array, states: list[Array], masks: _Masks) -> list[Array]:
        return [self.activation(_gate_inputs(self, x, states[0], masks))]


class LSTMCell(Cell):
    """One step of `LSTM`, whose states are `[h, c]`: Hochreiter and Schmidhuber (1997).

    With `i, f, g, o` the quarters of `x @ kernel + h @ recurrent_kernel + bias`, the new states are
    `c = sigmoid(f) * c + sigmoid(i) * tanh(g)` and `h = sigmoid(o) * tanh(c)`.

    Args:
        units: The length of the output and of each state.
        activation: What to use for tanh.
        recurrent_activation: What to use for the sigmoid.
        use_bias: Whether to add a learned bias.
        unit_forget_bias: Whether the bias of `f` starts at 1, so that the cell remembers at first.
        **options: Initializers, regularizers, constraints and dropout, as for `LSTM`.
    """

    gates = 4
    recurrent_activation: Any
    checks: ClassVar[Checks] = {
        "recurrent_activation": as_activation,
        "unit_forget_bias": fixed_once_built(flag),
    }

    def __init__(
        self,
        units: int,
        activation: activations.ActivationLike = "tanh",
        recurrent_activation: activations.ActivationLike = "sigmoid",
        use_bias: bool = True,
        *,
        unit_forget_bias: bool = True,
        **options: Unpack[CellOptions],
    ) -> None:
        super().__init__(units, activation, use_bias, **options)
        self.recurrent_activation, self.unit_forget_bias = recurrent_activation, unit_forget_bias

    @property
    def state_size(self) -> list[int]:
        return [self.units, self.units]

    def __xpnet_bias__(self, width: int) -> Any:
        def with_ones(shape: Sequence[int]) -> Array:
            draw: Any = self.bias_initializer
            values = to_numpy(draw(shape, dtype="float32") if takes(draw, "dtype") else draw(shape))
            return np.where(np.arange(width) // self.units == 1, 1, values)

        return add_configured(self, "bias", (width,), None, self.unit_forget_bias and with_ones)

    def __xpnet_step__(self, x: Array, states: list[Array], masks: _Masks) -> list[Array]:
        (h, c), gate = states, self.recurrent_activation
        i, f, g, o = ops.split(_gate_inputs(self, x, h, masks), 4, axis=1)
        c = gate(f) * c + gate(i) * self.activation(g)
        return [gate(o) * self.activation(c), c]


class GRUCell(Cell):
    """One step of `GRU`: Cho and others (2014).

    The thirds of the weights give an update gate `z`, a reset gate `r` and a candidate
    `n = tanh(x @ W + r * (h @ U))`. The new state is `z * h + (1 - z) * n`.

    Args:
        units: The length of the output, which is the state.
        activation: What to use for tanh.
        recurrent_activation: What to use for the gates' sigmoid.
        use_bias: Whether to add a learned bias.
        reset_after: Whether `r` multiplies `h @ U`, which then has a bias of its own, as in
            PyTorch. Otherwise it multiplies `h`, as in the paper.
        **options: Initializers, regularizers, constraints and dropout, as for `GRU`.
    """

    gates = 3
    recurrent_activation: Any
    checks: ClassVar[Checks] = {
        "recurrent_activation": as_activation,
        "reset_after": fixed_once_built(flag),
    }

    def __init__(
        self,
        units: int,
        activation: activations.ActivationLike = "tanh",
        recurrent_activation: activations.ActivationLike = "sigmoid",
        use_bias: bool = True,
        *,
        reset_after: bool = True,
        **options: Unpack[CellOptions],
    ) -> None:
        super().__init__(units, activation, use_bias, **options)
        self.recurrent_activation, self.reset_after = recurrent_activation, reset_after

    def __xpnet_bias__(self, width: int) -> Any:
        return add_configured(self, "bias", (2, width) if self.reset_after else (width,))

    def __xpnet_step__(self, x: Array, states: list[Array], masks: _Masks) -> list[Array]:
        (h,), (of_x, of_h), gate = states, masks, self.recurrent_activation
        recurrent, cut = self.recurrent_kernel.value, 2 * self.units
        from_x = _product(x, self.kernel.value, of_x)
        if self.reset_after:
            from_h = _product(h, recurrent, of_h)
            if self.bias is not None:
                from_x, from_h = from_x + self.bias.value[0, :], from_h + self.bias.value[1, :]
        else:
            from_h = _product(h, recurrent[:, :cut], of_h[:2])
            from_x = from_x if self.bias is None else from_x + self.bias.value
        z, r = (
            gate(from_x[:, at] + from_h[:, at]) for at in (slice(cut // 2), slice(cut // 2, cut))
        )
        if self.reset_after:
            recalled = r * from_h[:, cut:]
        else:
            recalled = _product(r * h, recurrent[:, cut:], of_h[2:])
        return [z * h + (1 - z) * self.activation(from_x[:, cut:] + recalled)]


def _product(x: Array, kernel: Array, masks: Sequence[Array]) -> Array:
    """Return `x @ kernel`, in which each of the masks applies to its share of the columns."""
    if len(masks) < 2:
        return (x * masks[0] if masks else x) @ kernel
    pairs = zip(masks, ops.split(kernel, len(masks), axis=1), strict=True)
    return array_namespace(x).concat([(x * mask) @ part for mask, part in pairs], axis=1)


def _gate_inputs(cell: Cell, x: Array, h: Array, masks: _Masks) -> Array:
    z = _product(x, cell.kernel.value, masks[0])
    z = z + _product(h, cell.recurrent_kernel.value, masks[1])
    return z if cell.bias is None else z + cell.bias.value


def _draw(cell: Cell, x: Array) -> _Masks:
    """Draw masks for the rows of `x`. With recurrent dropout each gate has its own, as in Keras."""
    count = cell.gates if cell.recurrent_dropout else 1

    def masks(rate: float, width: int) -> list[Array]:
        return [dropped(ops.ones((x.shape[0], width)), rate) for _ in range(count if rate else 0)]

    with cell.__xpnet_drawing__():
        return masks(cell.dropout, cell.kernel.shape[0]), masks(cell.recurrent_dropout, cell.units)


@contextlib.contextmanager
def same_dropout(outer: Layer, x: Array, states: Any, training: bool) -> Iterator[None]:
    """Have each cell in `outer` drop the same features at all of its steps within the block."""
    cells = [cell for cell in all_layers(outer) if training and isinstance(cell, Cell)]
    if not all(cell.built for cell in cells):  # A user's cell may leave that to the first call.
        outer(x[:, 0, ...], states, training=False)
    token = _drawn.set({cell: _draw(cell, x) for cell in cells if cell.built})
    try:
        yield
    finally:
        _drawn.reset(token)


# Cells of any kind


def as_cell(cell: Any, what: str) -> Any:
    """Return an argument that is a layer with a `state_size`."""
    if not isinstance(cell, Layer) or getattr(cell, "state_size", None) is None:
        raise TypeError(
            f"{what} must be a layer with a `state_size` and a `call(inputs, states)`, such as "
            f"LSTMCell(32), not {cell!r}."
        )
    return cell


def _as_cells(cells: Any, what: str) -> list[Any]:
    if not isinstance(cells, list | tuple) or not cells:
        raise TypeError(f"{what} must be a list of one or more cells, not {cells!r}.")
    return [as_cell(cell, "Each of the cells") for cell in cells]


def first_states(cell: Any, rows: int) -> Any:
    """Return the states that a cell starts from."""
    if hasattr(cell, "get_initial_state"):
        return map_leaves(ops.convert_to_tensor, cell.get_initial_state(batch_size=rows))
    return map_leaves(lambda size: ops.zeros((rows, size)), cell.state_size)


def as_list(states: Any) -> list[Any]:
    """Return one state or several as a list."""
    return list(states) if isinstance(states, list | tuple) else [states]


def fitted_states(given: Any, like: Any, what: str = "states") -> Any:
    """Give states the arrangement, the dtypes and the place of `like`. One row stands for all."""
    found = [ops.convert_to_tensor(x) for x in leaves(given)]
    shapes, wanted = ([tuple(x.shape) for x in side] for side in (found, leaves(like)))
    pairs = zip(shapes, wanted, strict=False)
    if len(shapes) != len(wanted) or any(a not in (b, (1, *b[1:])) for a, b in pairs):
        raise ShapeError(
            f"{what} must be {len(wanted)} array{'s' * (len(wanted) > 1)} of shape "
            f"{_listed(wanted)}, not {len(shapes)} of shape {_listed(shapes)}. Each needs a row "
            "for each row of the input, and the length that the cell's state_size gives."
        )
    supply = iter(found)

    def fitted(model: Array) -> Array:
        x = ops.cast(next(supply), dtype_of(model))
        x = x if recording.current() else backend_of(model).asarray(x)
        return x if x.shape == model.shape else array_namespace(x).broadcast_to(x, model.shape)

    return map_leaves(fitted, like)


def _listed(shapes: Sequence[OpenShape]) -> str:
    return " and ".join(map(str, shapes)) or "none"


class StackedRNNCells(Layer):
    """Several cells as one, in which each feeds the next. Its states are a list of theirs.

    Args:
        cells: The cells in order.
        **options: `name` and `trainable`, as for `Layer`.
    """

    checks: ClassVar[Checks] = {"cells": fixed_once_built(_as_cells)}

    def __init__(self, cells: Sequence[Layer], **options: Unpack[LayerOptions]) -> None:
        self.cells: Sequence[Any] = cells
        super().__init__(**options)

    @property
    def state_size(self) -> list[Any]:
        """That of each cell."""
        return [cell.state_size for cell in self.cells]

    @property
    def output_size(self) -> int:
        """That of the last cell."""
        return _output_size(self.cells[-1])

    def get_initial_state(self, batch_size: int) -> list[Any]:
        """Return each cell's first states.

        Args:
            batch_size: The number of rows.
        """
        return [first_states(cell, batch_size) for cell in self.cells]

    def build(self, input_shape: OpenShape) -> None:
        for cell in self.cells:
            cell.build(input_shape)
            input_shape = (input_shape[0], _output_size(cell))

    def call(self, inputs: Array, states: Any) -> tuple[Array, list[Any]]:
        new = []
        states = fitted_states(states, self.get_initial_state(inputs.shape[0]))
        for cell, own in zip(self.cells, states, strict=True):
            inputs, after = take_step(cell, inputs, own)
            new.append(after)
        return inputs, new


def _output_size(cell: Any) -> int:
    return int(getattr(cell, "output_size", None) or leaves(cell.state_size)[0])


def take_step(cell: Layer, x: Array, states: Any) -> tuple[Array, Any]:
    """Call a cell with a list of its states, and return the new ones arranged as the old."""
    result = cell(x, as_list(states))
    if not isinstance(result, list | tuple) or len(result) != 2:
        raise TypeError(f"The `call` of {cell!r} must return a pair, (output, new_states).")
    return result[0], fitted_states(result[1], states, f"the new states of {cell!r}")
