"""An imported model: a layer for each of the file's operators."""

from collections.abc import Mapping, Sequence
from typing import Any

from xpnet import layers
from xpnet._base.arguments import choose
from xpnet.backends import BackendLike
from xpnet.graph import recording
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.tracing import Spec, fill, leaves, trace
from xpnet.interop.onnx.layout import channels_last, plain
from xpnet.interop.onnx.reading import operators
from xpnet.interop.onnx.reading.tensors import Batch, Tensor
from xpnet.models import Model

NATIVE: dict[str, type[layers.Layer]] = {
    "BatchNormalization": layers.BatchNormalization,
    "Dropout": layers.Dropout,
}
"""The operators that act differently in training, which are left to these layers."""


class Operator(layers.Layer):
    """One ONNX operator. It reads and writes tensors by name, inside an `OnnxModel`.

    Args:
        op: The operator's type, such as "Conv", after its domain unless that is the default one.
        reads: The names of its input tensors. An empty name stands for an input that is left out.
        writes: The names of its output tensors.
        attributes: The operator's attributes, or for BatchNormalization and Dropout the arguments
            of xpnet's layer.
        constants: The values of its fixed inputs, by name.
        weights: The stored shape and the order of the axes of each input that it trains, by name.
            Later operators may read these too.
        name: The layer's name.
    """

    def __init__(
        self,
        op: str,
        reads: Sequence[str],
        writes: Sequence[str],
        attributes: Mapping[str, Any],
        constants: Mapping[str, Any],
        weights: Mapping[str, tuple[Sequence[int], Sequence[int]]],
        *,
        name: str,
    ) -> None:
        super().__init__(name=name)
        choose(op, operators.OPERATORS | NATIVE, "ONNX operator")
        self.__op, self.__reads, self.__writes = op, list(reads), list(writes)
        self.__attributes, self.__constants = dict(attributes), dict(constants)
        self.__orders = {key: tuple(order) for key, (_, order) in weights.items()}
        for key, (shape, _) in weights.items():
            self.add_weight(shape, "zeros", name=f"input_{self.__reads.index(key)}")
        self.inner = NATIVE[op](**attributes, name=f"{name}_layer") if op in NATIVE else None
        self.built = True

    def __xpnet_looks_for_nan__(self) -> bool:
        """Tell whether this operator finds or fills in missing values."""
        with_itself = self.__op == "Equal" and len(set(self.__reads)) == 1  # As `to_onnx` does.
        return with_itself or self.__op in ("ai.onnx.ml.Imputer", "IsNaN")

    def run(self, tensors: dict[str, Tensor], batch: Batch | None) -> None:
        """Add this operator's results to `tensors`.

        Args:
            tensors: The tensors that have been computed so far, by name.
            batch: The batch size that the file fixes, and the present one.
        """
        for (key, order), weight in zip(
            self.__orders.items(), self._xpnet.added_weights, strict=True
        ):
            tensors[key] = Tensor(weight.value, order)
        for key, array in self.__constants.items():
            tensors[key] = Tensor(array, plain(array.ndim), literal=True)
        results = self([tensors[key] if key else None for key in self.__reads], batch)
        tensors.update(zip(self.__writes, leaves(results), strict=True))

    def call(self, inputs: list[Any], batch: Batch | None) -> Any:
        if self.inner is None:
            results = operators.run(self.__op, inputs, self.__attributes, batch)[
                : len(self.__writes)
            ]
            return results if len(results) > 1 else results[0]
        (x,) = inputs
        order = x.order if self.__op == "Dropout" else channels_last(x.rank)
        return Tensor(self.inner(x.stored(order)), order)


class OnnxModel(Model):
    """What `from_onnx` returns: a model with a layer for each of the file's operators.

    Args:
        inputs: By each input's name, its tensor's name, the shape of one row, and its dtype.
        outputs: By each output's name, its tensor's name.
        steps: The operators, in the order in which they run.
        batch: The batch size that the file fixes, or `None`.
        name: The model's name.
        backend: Where the model computes, such as "numpy" or "cupy". By default,
            `xpnet.get_backend()`.
    """

    def __init__(
        self,
        inputs: Mapping[str, tuple[str, Sequence[int | None], str]],
        outputs: Mapping[str, str],
        steps: Sequence[Operator],
        batch: int | None,
        *,
        name: str | None = None,
        backend: BackendLike = None,
    ) -> None:
        super().__init__(name=name, backend=backend)
        self.steps = list(steps)
        self.__input_tensors, self.__output_tensors = (
            [tensor for tensor, _, _ in inputs.values()],
            dict(outputs),
        )
        self.__batch = batch
        self._xpnet.accepts_nan = any(step.__xpnet_looks_for_nan__() for step in steps)
        self._xpnet.adopt(self.layers)
        symbols = [
            layers.Input(row, dtype=dtype, name=key) for key, (_, row, dtype) in inputs.items()
        ]
        self._xpnet.connect(symbols if len(symbols) > 1 else symbols[0])
        self._xpnet.wired().outputs.names = list(outputs)

    def call(self, inputs: Any) -> Any:
        arrays = leaves(inputs)
        if recording.current() is None:  # Operators are written for tracing alone.
            traced = trace(lambda *xs: self.call(xs), list(map(Spec.of, arrays)), self.backend)
            return fill(traced.result, Interpreter(traced.graph, self.backend)(*arrays))
        recording.note_possible_mixing()
        tensors = dict(zip(self.__input_tensors, map(Tensor.of, arrays), strict=True))
        for step in self.steps:
            step.run(tensors, Batch(self.__batch, arrays[0].shape[0]))
        results = [tensors[key].value for key in self.__output_tensors.values()]
        return results if len(results) > 1 else results[0]
