"""From a file's steps to layers: which constants are weights, and who owns them."""

import collections
from collections.abc import Iterator
from typing import Any

import numpy as np

from xpnet._base.arguments import snake_case
from xpnet.errors import ModelFileError
from xpnet.interop.onnx.layout import Order, plain
from xpnet.interop.onnx.reading import operators
from xpnet.interop.onnx.reading.files import OnnxGraph, Step
from xpnet.interop.onnx.reading.model import NATIVE, Operator
from xpnet.interop.onnx.reading.operators.windows import kernel_order
from xpnet.interop.onnx.reading.tensors import DTYPES, Tensor, Unsupported

# The inputs that are trained, where they are constant floats.
_TRAINED = {
    **dict.fromkeys(("Conv", "ConvTranspose", "LayerNormalization"), (1, 2)),
    **dict.fromkeys(("GroupNormalization", "InstanceNormalization"), (1, 2)),
    "Gemm": (0, 1, 2),
    "MatMul": (0, 1),
    **dict.fromkeys(("PRelu", "RMSNormalization"), (1,)),
}
_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_VIEWS = ("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Identity")
_ONE_RESULT = ("MaxPool", *NATIVE)


def check(source: OnnxGraph) -> None:
    """Refuse a graph that cannot be run, naming every operator that is the cause."""
    missing = {step.op for step in source.steps} - {*operators.OPERATORS, *NATIVE}
    for step in source.steps:
        if step.op in _ONE_RESULT and len(step.outputs) > 1:
            missing.add(f"{step.op} with more than its first output")
        elif step.op in operators.OPERATORS:
            unknown = step.attributes.keys() - operators.parameters(step.op)
            missing.update(f"{step.op} with the attribute {name}" for name in unknown)
    if missing:
        shown = ", ".join(repr(name)[1:-1] for name in sorted(missing))
        raise Unsupported(
            f"it needs operators that are not supported: {shown}. If they come after the part "
            "that you need, name the tensors to stop at in outputs="
        )
    defined = {"", *source.inputs, *source.constants}
    for step in [*source.steps, Step("output", list(source.outputs.values()), [])]:
        for name in step.inputs:
            if name not in defined:
                raise ModelFileError(f"it is damaged: {name!r} is used before anything makes it")
            if (
                name in source.constants
                and source.constants[name].dtype.name not in DTYPES.values()
            ):
                raise Unsupported(
                    f"{name!r} holds {source.constants[name].dtype}, which is not supported"
                )
        defined.update(step.outputs)


def fold(source: OnnxGraph) -> None:
    """Compute what depends on no input, such as a reshaped weight."""
    constants, kept = source.constants, []
    for step in source.steps:
        if step.op in NATIVE or not all(name in constants for name in step.inputs if name):
            kept.append(step)
            continue
        given = [Tensor.of(constants[name]) if name else None for name in step.inputs]
        results = operators.run(step.op, given, step.attributes, None)
        constants.update(zip(step.outputs, (result.array for result in results), strict=False))
    source.steps = kept


def layers_of(source: OnnxGraph) -> Iterator[Operator]:
    producers, numbers = source.producers(), collections.Counter[str]()
    owned: set[str] = set()
    for step in source.steps:
        stem = snake_case(step.op.rpartition(".")[2])
        name = f"{stem}_{numbers[stem]}" if numbers[stem] else stem
        numbers[stem] += 1
        if step.op in NATIVE:
            yield _native(source, step, name)
            continue
        reads, constants, weights, values = list(step.inputs), {}, {}, []
        for slot, key in enumerate(step.inputs):
            if (array := source.constants.get(key)) is None:
                continue
            if array.dtype.kind != "f" or not _is_trained(source, producers, step, slot):
                constants[key] = array
                continue
            # Exporters merge equal tensors, so those that hold one value are not taken as shared.
            reads[slot] = key = (
                f"{key}:{'shared' if array.size and np.ptp(array) else (name, slot)}"
            )
            if key not in owned:
                owned.add(key)
                values.append(array.transpose(order := _order(step, slot, array.ndim)))
                weights[key] = values[-1].shape, order
        layer = Operator(
            step.op, reads, step.outputs, step.attributes, constants, weights, name=name
        )
        layer.set_weights(values)
        yield layer


def _is_trained(source: OnnxGraph, producers: dict[str, Step], step: Step, slot: int) -> bool:
    """Besides those in `_TRAINED`, tables of embeddings are, and biases after a product."""
    if step.op == "Gather":
        return slot == 0 and source.constants[step.inputs[0]].ndim == 2
    if step.op != "Add":
        return slot in _TRAINED.get(step.op, ())
    before = producers.get(step.inputs[1 - slot])
    while before and before.op in _VIEWS:
        before = producers.get(before.inputs[0])
    bias = source.constants[step.inputs[slot]]
    return bool(
        before and before.op in _PRODUCTS and not before.inputs[2:] and bias.size in bias.shape
    )


def _order(step: Step, slot: int, rank: int) -> Order:
    """Store kernels as xpnet's own layers do."""
    if slot == 1 and step.op in ("Conv", "ConvTranspose") and rank > 2:
        return kernel_order(rank)
    return plain(rank)[:: -1 if slot == 1 and step.attributes.get("transB") else 1]


def _native(source: OnnxGraph, step: Step, name: str) -> Operator:
    used = step.inputs[1:2] if step.op == "Dropout" else step.inputs[1:]
    given: list[Any] = [source.constants.get(key) for key in used if key]
    if any(array is None for array in given) or not step.attributes.get("spatial", 1):
        raise Unsupported(f"{step.op} is supported with constant settings, one for each channel")
    if step.op == "Dropout":
        settings = {"rate": given[0].item() if given else step.attributes.get("ratio", 0.5)}
    else:
        epsilon, momentum = step.attributes["epsilon"], step.attributes["momentum"]
        settings = {"epsilon": max(epsilon, 1e-30), "momentum": min(momentum, 0.9999)}
    layer = Operator(step.op, step.inputs[:1], step.outputs, settings, {}, {}, name=name)
    if step.op != "Dropout" and layer.inner:
        layer.inner.build((None, given[0].size))
        layer.set_weights(given)
    return layer
