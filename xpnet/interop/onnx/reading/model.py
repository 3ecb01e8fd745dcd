"""An imported model: a layer for each of the file's operators."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpnet import layers
from xpnet._base.arguments import choose
from xpnet.backends import Array, BackendLike
from xpnet.errors import ShapeError
from xpnet.graph import recording
from xpnet.graph.batching import Batching
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.tracing import Spec, fill, leaves, trace
from xpnet.interop.onnx.layout import channels_last, plain
from xpnet.interop.onnx.reading import operators, whole_inputs
from xpnet.interop.onnx.reading.first_axis import Run, judge
from xpnet.interop.onnx.reading.tensors import Tensor, xp
from xpnet.interop.onnx.reading.unbatching import Unbatching
from xpnet.layers.symbols import NeedsMultiple
from xpnet.models import Model
from xpnet.storage import rebuilding
from xpnet.storage.recorded import amend_record, record_of

NATIVE: dict[str, type[layers.Layer]] = {
    "BatchNormalization": layers.BatchNormalization,
    "Dropout": layers.Dropout,
}
"""The operators that act differently in training, which are left to these layers."""


class Context(NamedTuple):
    """How the tensors that operators see are related to the model's batch."""

    keep_rows: bool = False
    """Whether a Squeeze of all axes of length 1 leaves the first, for the model's rows."""
    through: Callable[[Callable[[Array], Array], Array], Array] = lambda layer, x: layer(x)
    """Applies one of xpnet's layers to all the rows that an array stands for."""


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
        when: In a branch of an If, the value that each condition must have, by its tensor's name.
        tied_to: An earlier use of the same BatchNorm, whose weights and statistics this one shares.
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
        when: Mapping[str, bool] | None = None,
        tied_to: "Operator | None" = None,
    ) -> None:
        super().__init__(name=name)
        choose(op, operators.OPERATORS | NATIVE, "ONNX operator")
        self.__op, self.__reads, self.__writes = op, list(reads), list(writes)
        self.__attributes, self.__constants = dict(attributes), dict(constants)
        self.__when = dict(when or {})
        self.__orders = {key: tuple(order) for key, (_, order) in weights.items()}
        for key, (shape, _) in weights.items():
            self.add_weight(shape, "zeros", name=f"input_{self.__reads.index(key)}")
        self.inner: layers.Layer | None = tied_to.inner if tied_to else None
        if op in NATIVE and not tied_to:
            self.inner = NATIVE[op](**attributes, name=f"{name}_layer")
        self.built = True

    def __xpnet_looks_for_nan__(self) -> bool:
        """Tell whether this operator finds or fills in missing values."""
        with_itself = self.__op == "Equal" and len(set(self.__reads)) == 1  # As `to_onnx` does.
        return with_itself or self.__op in ("ai.onnx.ml.Imputer", "IsNaN")

    def assign_constant(self, value: Any, key: str, order: Sequence[int]) -> None:
        """Replace a fixed input.

        Args:
            value: Its new value.
            key: The input's name.
            order: The order in which `value` has the input's axes.
        """
        self.__constants = self.__constants | {key: value.transpose(np.argsort(order)).copy()}
        args = record_of(self).args  # The layer is saved by these.
        amend_record(self, args=(*args[:4], self.__constants, *args[5:]))

    def run(self, tensors: dict[str, Tensor], context: Context) -> None:
        """Add this operator's results to `tensors`.

        Args:
            tensors: The tensors that have been computed so far, by name.
            context: How those are related to the model's batch.
        """
        for (key, order), weight in zip(
            self.__orders.items(), self._xpnet.added_weights, strict=True
        ):
            tensors[key] = Tensor(weight.value, order)
        for key, array in self.__constants.items():
            tensors[key] = Tensor(array, plain(array.ndim))
        for key, wanted in self.__when.items():
            if key not in tensors or (tensors[key].fixed and tensors[key].computed() != wanted):
                return
        results = self(list(map(tensors.get, self.__reads)), context)
        tensors.update(zip(self.__writes, leaves(results), strict=True))

    def call(self, inputs: list[Any], context: Context) -> Any:
        if self.inner is None:
            results = operators.run(self.__op, inputs, self.__attributes, context.keep_rows)
            return results[: len(self.__writes)] if len(self.__writes) > 1 else results[0]
        (x,) = inputs
        order = x.order if self.__op == "Dropout" else channels_last(x.rank)
        return Tensor(context.through(self.inner, x.stored(order)), order)


def run_steps(
    steps: Sequence[Operator], inputs: Sequence[str], outputs: Sequence[str], context: Context,
    arrays: Sequence[Array],
) -> list[Array]:  # fmt: skip
    """Trace operators as the file has them, from the tensors named `inputs` to the `outputs`."""
    tensors = dict(zip(inputs, map(Tensor.of, arrays), strict=True))
    for step in steps:
        step.run(tensors, context)
    return [tensors[key].value for key in outputs]


def as_written(steps: Sequence[Operator], inputs: Sequence[str], outputs: Sequence[str]) -> Run:
    return lambda keep_rows, arrays: run_steps(steps, inputs, outputs, Context(keep_rows), arrays)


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
        whole: Why the file's first axis is no batch, if it is none. One row of the model is then
            a whole input of the file, and `inputs` has its whole shape. Otherwise "". Files of
            release 0.1.0 do not say, so with `None` a fixed batch is examined here.
        keep_rows: Whether a Squeeze of all axes of length 1 spares a fixed batch of 1.
        multiple: A length whose multiples fit the free axes, if the usual lengths do not.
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
        whole: str | None = None,
        keep_rows: bool = False,
        multiple: int = 0,
    ) -> None:
        super().__init__(name=name, backend=backend)
        self.steps = list(steps)
        self.__tensors = [tensor for tensor, _, _ in inputs.values()], list(outputs.values())
        if whole is None and batch:
            full = {key: (t, (batch, *row), dtype) for key, (t, row, dtype) in inputs.items()}
            ports = [(shape, np.dtype(dtype)) for _, shape, dtype in full.values()]
            whole, keep_rows = judge(as_written(steps, *self.__tensors), ports)
            inputs = full if whole else inputs
        self.__batch, self.whole = batch, whole or ""
        self.__keep_rows, self.__multiple = keep_rows, multiple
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
        try:
            return self.__traced(inputs)
        except ShapeError as error:
            if not self.__multiple:
                raise
            raise NeedsMultiple(str(error), self.__multiple) from None

    def __traced(self, inputs: Any) -> Any:
        arrays = leaves(inputs)
        if self.__is_cut_by_an_old_file(inputs):
            repeated = (xp.stack([x] * (self.__batch or 1), axis=1) for x in arrays)
            results = [y[:, 0] for y in self.__run_as_written(list(repeated))]
        elif self.__batch or self.whole:
            results = self.__run_as_written(arrays)
        else:
            recording.note_possible_mixing()
            results = run_steps(self.steps, *self.__tensors, Context(keep_rows=True), arrays)
        return results if len(results) > 1 else results[0]

    def __run_as_written(self, arrays: Sequence[Array]) -> list[Array]:
        """Trace the operators with the file's own shapes, and repeat that for each row."""
        run, count = functools.partial(run_steps, self.steps, *self.__tensors), arrays[0].shape[0]
        each, first = Batching(count), () if self.whole else (1,)
        parts = [each.stand_in(x, (*first, *x.shape[1:])) for x in arrays]
        if self.whole or self.__batch == 1:
            results = run(Context(self.__keep_rows, each.through), parts)
        else:
            single = Unbatching(self.__batch or 1)

            def through(layer: Callable[[Array], Array], x: Array) -> Array:
                return single.through(functools.partial(each.through, layer), x)

            batches = list(map(single.stand_in, parts))
            results = list(map(single.row, run(Context(through=through), batches)))
        return [xp.reshape(each.real(y), (count, *y.shape[len(first) :])) for y in results]

    def __is_cut_by_an_old_file(self, inputs: Any) -> bool:
        """Tell whether a model that is being loaded cuts a whole input into rows, as 0.1.0 allowed.

        That model must still open, so it gets the shapes that it had. Using it is refused.
        """
        wiring = self.whole and rebuilding.current() and self._xpnet.wiring
        return bool(wiring and leaves(inputs)[0].ndim < wiring.inputs.symbols[0].ndim)

    def __xpnet_accept__(self, inputs: Any) -> Any:
        if self.__is_cut_by_an_old_file(inputs):
            return inputs
        if self.whole and self._xpnet.wiring:
            whole_inputs.check_stacked(self, inputs)
        return super().__xpnet_accept__(inputs)

    __call__ = whole_inputs.predicting(Model.__call__)
    predict = whole_inputs.predicting(Model.predict)
    predict_on_batch = whole_inputs.predicting(Model.predict_on_batch)
    predict_proba = whole_inputs.predicting(Model.predict_proba)
    predict_classes = whole_inputs.predicting(Model.predict_classes)
    fit = whole_inputs.scoring(Model.fit)
    evaluate = whole_inputs.scoring(Model.evaluate)
    train_on_batch = whole_inputs.scoring(Model.train_on_batch)
    test_on_batch = whole_inputs.scoring(Model.test_on_batch)
