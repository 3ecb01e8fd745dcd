"""Reading a sequence in both directions."""

from typing import Any, ClassVar, Self, Unpack

from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import leaves
from xpnet.layers.base import Layer, LayerOptions
from xpnet.layers.recurrent.cells import as_list
from xpnet.layers.recurrent.rnn import RNN, remade, unpacked
from xpnet.storage.checked import Checks, one_of, optional

_SHARED = ("return_sequences", "return_state", "stateful")


class Bidirectional(Layer):
    """Run a recurrent layer forwards and another backwards, and merge their outputs step by step.

    It is called as `RNN` is. States go in and come out with those of `forward_layer` first, and
    then those of `backward_layer`. A returned sequence has zeros at the masked steps.

    Args:
        layer: An `LSTM`, a `GRU` or another `RNN`. Both directions are new layers like it.
        merge_mode: "concat", "sum", "mul" or "ave". With `None`, both outputs are returned.
        backward_layer: The layer to use for the other direction, with `go_backwards=True`.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.

    Examples:
        >>> xpnet.layers.Bidirectional(xpnet.layers.GRU(4))(np.ones((2, 5, 3))).shape
        (2, 8)
    """

    checks: ClassVar[Checks] = {"merge_mode": optional(one_of(("concat", "sum", "mul", "ave")))}

    def __init__(
        self,
        layer: RNN,
        merge_mode: str | None = "concat",
        *,
        backward_layer: RNN | None = None,
        **options: Unpack[LayerOptions],
    ) -> None:
        _check_pair(layer, backward_layer)
        # First, so that `trainable=False` reaches them.
        self.forward_layer: RNN = remade(layer)
        self.backward_layer: RNN = backward_layer or remade(layer)
        super().__init__(**options)
        self.merge_mode = merge_mode
        self.forward_layer.name = f"forward_{layer.name.removeprefix('forward_')}"
        if backward_layer is None:
            self.backward_layer.name = f"backward_{layer.name.removeprefix('forward_')}"
            self.backward_layer.go_backwards = True
        for each in (self.forward_layer, self.backward_layer):
            each.zero_output_for_mask = True

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        held = {"layer": self.forward_layer, "backward_layer": self.backward_layer}
        return config | held if held.keys() <= config.keys() else config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**remade(config))

    @property
    def return_sequences(self) -> bool:
        """That of both layers."""
        return self.forward_layer.return_sequences

    @property
    def return_state(self) -> bool:
        """That of both layers."""
        return self.forward_layer.return_state

    @property
    def stateful(self) -> bool:
        """That of both layers."""
        return self.forward_layer.stateful

    @property
    def states(self) -> list[Any] | None:
        """The Variables in which stateful layers keep their states."""
        return [*(self.forward_layer.states or ()), *(self.backward_layer.states or ())] or None

    def reset_state(self) -> None:
        """Make the next batch of stateful layers start afresh."""
        self.forward_layer.reset_state()
        self.backward_layer.reset_state()

    reset_states = reset_state

    def build(self, sequences_shape: Any) -> None:
        self.forward_layer.build(sequences_shape)
        self.backward_layer.build(sequences_shape)

    def call(self, sequences: Any, initial_state: Any = None, mask: Any = None) -> Any:
        x, initial_state, mask = unpacked(sequences, initial_state, mask)
        halves: list[Any] = [None, None]
        if initial_state is not None:
            given, count = leaves(initial_state), len(leaves(self.forward_layer.state_size))
            if len(given) != (total := count + len(leaves(self.backward_layer.state_size))):
                raise ShapeError(
                    f"initial_state must be {total} arrays, the forward layer's states and then "
                    f"the backward layer's, not {len(given)}."
                )
            halves = [given[:count], given[count:]]
        (y, *states), (other, *more) = (
            as_list(layer(x, initial_state=half, mask=mask))
            for layer, half in zip((self.forward_layer, self.backward_layer), halves, strict=True)
        )
        if self.return_sequences:
            other = array_namespace(other).flip(other, axis=1)
        found = (*_merged(y, other, self.merge_mode), *states, *more)
        return found if found[1:] else found[0]

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        first, *states = as_list(self.forward_layer.compute_mask(inputs, mask))
        more = self.backward_layer.state_size if self.return_state else []
        found = [first] * (1 if self.merge_mode else 2) + [None] * len(leaves([states, more]))
        return found if found[1:] else first


def _check_pair(layer: RNN, backward: RNN | None) -> None:
    for each in (layer, backward or layer):
        if not isinstance(each, RNN):
            raise TypeError(f"Bidirectional takes an LSTM, a GRU or another RNN, not {each!r}.")
    if layer.go_backwards == (backward.go_backwards if backward else True):
        raise ValueError(
            "The two directions must differ. Leave go_backwards out of the layer, and give any "
            "backward_layer go_backwards=True."
        )
    for name in _SHARED:
        if (value := getattr(layer, name)) != getattr(backward or layer, name):
            raise ValueError(f"The layer has {name}={value}, so backward_layer needs that too.")


def _merged(y: Array, other: Array, mode: str | None) -> list[Array]:
    if mode is None:
        return [y, other]
    if mode == "concat":
        return [array_namespace(y).concat([y, other], axis=-1)]
    if y.shape != other.shape:
        raise ShapeError(
            f"merge_mode={mode!r} needs outputs of one length, not {y.shape[-1]} and "
            f"{other.shape[-1]}. Give both layers the same units, or use 'concat'."
        )
    return [y * other if mode == "mul" else y + other if mode == "sum" else (y + other) / 2]
