"""SimpleRNN, LSTM and GRU: each is an `RNN` that makes its own cell."""

import inspect
from typing import Any, ClassVar, Unpack

from xpnet import activations, constraints, initializers, regularizers
from xpnet._base.arguments import flag, integer
from xpnet.layers.base import Layer
from xpnet.layers.naming import stem
from xpnet.layers.recurrent.cells import Cell, CellOptions, GRUCell, LSTMCell, SimpleRNNCell
from xpnet.layers.recurrent.rnn import RNN
from xpnet.storage.checked import Checks, OwnerCheck, assigned_settings, checks_of
from xpnet.storage.composites import is_ours


class RecurrentOptions(CellOptions, total=False):
    """The arguments that SimpleRNN, LSTM and GRU take by keyword."""

    return_sequences: bool
    return_state: bool
    go_backwards: bool
    stateful: bool
    unroll: bool
    zero_output_for_mask: bool
    use_cudnn: bool | str
    implementation: int


def _settings_of(kind: type[Cell]) -> Checks:
    """Make checks by which a cell's setting that is assigned to its layer reaches the cell."""

    def hand_on(layer: RNN, name: str, value: Any) -> Any:
        setattr(layer.cell, name, value)
        return getattr(layer.cell, name)

    return {name: OwnerCheck(hand_on) for name in checks_of(kind) if name not in Layer.checks}


class Recurrent(RNN):
    """The part that SimpleRNN, LSTM and GRU share. They have their cell's settings as their own."""

    units: int
    __xpnet_cell__: ClassVar[type[Cell]]
    checks: ClassVar[Checks] = {  # Keras's ways to compute the same result.
        "use_cudnn": lambda value, what: value if value == "auto" else flag(value, what),
        "implementation": lambda value, what: integer(value, what, minimum=0),
    }

    def __init__(
        self,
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
        use_cudnn: bool | str = "auto",
        implementation: int = 2,
        **options: Any,
    ) -> None:
        given, kind = locals() | options, self.__xpnet_cell__
        names = _settings_of(kind)
        cell = kind(**{name: given[name] for name in names}, name=stem(kind))
        super().__init__(cell, **{key: options[key] for key in options if key not in names})
        self.use_cudnn, self.implementation = use_cudnn, implementation
        for name in names:
            setattr(self, name, getattr(cell, name))

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        if not is_ours(type(self).__init__):  # A subclass may not take the others.
            return config
        inits = (inspect.signature(kind).parameters.values() for kind in (Recurrent, RNN))
        defaults = {p.name: p.default for init in inits for p in init if p.default is not p.empty}
        assigned = assigned_settings(self)
        config = defaults | config | {name: assigned[name] for name in defaults if name in assigned}
        of_cell = assigned_settings(self.cell)
        return config | {x: of_cell[x] for x in _settings_of(self.__xpnet_cell__) if x in of_cell}


class SimpleRNN(Recurrent):
    """The plain recurrent layer: `h = activation(x @ kernel + h @ recurrent_kernel + bias)`.

    Args:
        units: The length of the output, which is the state.
        activation: A function, or the name of one in `xpnet.activations`. `None` changes nothing.
        use_bias: Whether to add a learned bias.
        **options: `return_sequences`, `return_state`, `go_backwards`, `stateful` and the others of
            `RNN`. `dropout` and `recurrent_dropout`, the shares of the input and of the state that
            training zeroes for a whole sequence, and their `seed`. An `_initializer`, a
            `_regularizer` and a `_constraint` for each of `kernel`, `recurrent` and `bias`.
    """

    __xpnet_cell__ = SimpleRNNCell
    checks: ClassVar[Checks] = _settings_of(SimpleRNNCell)

    def __init__(
        self,
        units: int,
        activation: activations.ActivationLike = "tanh",
        use_bias: bool = True,
        **options: Unpack[RecurrentOptions],
    ) -> None:
        super().__init__(units=units, activation=activation, use_bias=use_bias, **options)


class LSTM(Recurrent):
    """Long short-term memory. Its states are `h`, which is the output, and `c`: see `LSTMCell`.

    Args:
        units: The length of the output and of each state.
        activation: For the candidate and the output: a function, or the name of one.
        recurrent_activation: For the gates.
        use_bias: Whether to add a learned bias.
        unit_forget_bias: Whether the forget gate's bias starts at 1.
        **options: `return_sequences`, `return_state`, `go_backwards`, `stateful` and the others of
            `RNN`. Dropout, initializers, regularizers and constraints, as for `SimpleRNN`.

    Examples:
        >>> layer = xpnet.layers.LSTM(4, return_sequences=True, return_state=True)
        >>> [y.shape for y in layer(np.ones((2, 5, 3)))]
        [(2, 5, 4), (2, 4), (2, 4)]
    """

    __xpnet_cell__ = LSTMCell
    checks: ClassVar[Checks] = _settings_of(LSTMCell)

    def __init__(
        self,
        units: int,
        activation: activations.ActivationLike = "tanh",
        recurrent_activation: activations.ActivationLike = "sigmoid",
        use_bias: bool = True,
        *,
        unit_forget_bias: bool = True,
        **options: Unpack[RecurrentOptions],
    ) -> None:
        super().__init__(
            units=units,
            activation=activation,
            recurrent_activation=recurrent_activation,
            use_bias=use_bias,
            unit_forget_bias=unit_forget_bias,
            **options,
        )


class GRU(Recurrent):
    """The gated recurrent unit. Its one state is its output: see `GRUCell`.

    Args:
        units: The length of the output.
        activation: For the candidate: a function, or the name of one.
        recurrent_activation: For the gates.
        use_bias: Whether to add a learned bias.
        reset_after: Whether the reset gate comes after the recurrent kernel, as in PyTorch.
        **options: `return_sequences`, `return_state`, `go_backwards`, `stateful` and the others of
            `RNN`. Dropout, initializers, regularizers and constraints, as for `SimpleRNN`.
    """

    __xpnet_cell__ = GRUCell
    checks: ClassVar[Checks] = _settings_of(GRUCell)

    def __init__(
        self,
        units: int,
        activation: activations.ActivationLike = "tanh",
        recurrent_activation: activations.ActivationLike = "sigmoid",
        use_bias: bool = True,
        *,
        reset_after: bool = True,
        **options: Unpack[RecurrentOptions],
    ) -> None:
        super().__init__(
            units=units,
            activation=activation,
            recurrent_activation=recurrent_activation,
            use_bias=use_bias,
            reset_after=reset_after,
            **options,
        )
