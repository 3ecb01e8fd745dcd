"""From a file's steps to layers: what can be computed at once, and who owns the weights."""

import collections
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from xpnet._base.arguments import snake_case
from xpnet.errors import ModelFileError
from xpnet.interop.onnx.layout import Order, plain
from xpnet.interop.onnx.reading import operators
from xpnet.interop.onnx.reading.files import RECURRENT, OnnxGraph, Step
from xpnet.interop.onnx.reading.model import NATIVE, Operator
from xpnet.interop.onnx.reading.operators.loops import START
from xpnet.interop.onnx.reading.operators.windows import kernel_order
from xpnet.interop.onnx.reading.parameters import (
    VIEWS,
    has_gradient,
    is_called_again,
    is_layer_weight,
)
from xpnet.interop.onnx.reading.tensors import DTYPES, Tensor, Unsupported
from xpnet.layers.internals import internals

_ONE_RESULT = ("MaxPool", *NATIVE)


def check_names(source: OnnxGraph) -> None:
    """Refuse a graph that uses a tensor which does not exist."""
    defined = {"", *source.inputs, *source.constants}
    for step in [*source.steps, Step("output", list(source.outputs.values()), [])]:
        for name in step.inputs:
            if name not in defined:
                raise ModelFileError(f"it is damaged: {name!r} is used before anything makes it")
        defined.update(step.outputs)


def check_supported(source: OnnxGraph) -> None:
    """Refuse a graph that cannot be run, naming every operator that is the cause."""
    if missing := {name for step in source.steps for name in _unsupported(source, step)}:
        shown = ", ".join(repr(name)[1:-1] for name in sorted(missing))
        raise Unsupported(
            f"it needs operators that are not supported: {shown}. If they come after the part "
            "that you need, name the tensors to stop at in outputs="
        )


def _unsupported(source: OnnxGraph, step: Step) -> list[str]:
    if step.op in _ONE_RESULT and len(step.outputs) > 1:
        return [f"{step.op} with more than its first output"]
    if step.op not in operators.OPERATORS:
        return [] if step.op in NATIVE else [step.op]
    unknown = step.attributes.keys() - operators.parameters(step.op)
    dtypes = {source.constants[name].dtype for name in step.inputs if name in source.constants}
    return [f"{step.op} with the attribute {name}" for name in unknown] + [
        f"{step.op} on {'text' if dtype.kind in 'OU' else dtype}"
        for dtype in dtypes
        if dtype.name not in DTYPES.values()
    ]


def fold(source: OnnxGraph) -> None:
    """Compute what depends on no input and no weight, and reshape weights that have one use."""
    constants, learned, kept = source.constants, source.learned, []
    uses = collections.Counter(name for step in source.steps for name in step.inputs)
    for step in _without_settled_branches(source):
        trained = any(
            name in learned and has_gradient(step, slot) for slot, name in enumerate(step.inputs)
        )
        if (
            not all(name in constants for name in step.inputs if name)
            or (trained and (step.op not in VIEWS or uses[step.inputs[0]] > 1))
            or (step.op in (*NATIVE, START) or step.when or _unsupported(source, step))
        ):
            kept.append(step)
            continue
        given = [Tensor.of(constants[name]) if name else None for name in step.inputs]
        results = operators.run(step.op, given, step.attributes)
        constants.update(zip(step.outputs, (result.array for result in results), strict=False))
        learned.update(step.outputs if trained else ())
    source.steps = kept
    source.prune()


def _without_settled_branches(source: OnnxGraph) -> Iterator[Step]:
    """Yield the steps, resolving each If whose condition is among the constants by then."""
    for step in source.steps:
        settled = {
            key: source.constants[key].item() for key in step.when if key in source.constants
        }
        if any(step.when[key] != value for key, value in settled.items()):
            continue
        step.when = {key: value for key, value in step.when.items() if key not in settled}
        if step.op == "If" and step.inputs[0] in source.constants:
            first = 1 if source.constants[step.inputs[0]].item() else 1 + len(step.inputs) // 2
            for result, name in zip(step.inputs[first:], step.outputs, strict=False):
                yield Step("Identity", [result], [name], when=step.when)
        else:
            yield step


def layers_of(source: OnnxGraph) -> Iterator[Operator]:
    numbers, owned, producers = collections.Counter[str](), set(), source.producers()
    norms: list[tuple[Step, Operator]] = []
    for step in _with_constants_loaded(source):
        stem = "scan_start" if step.op == START else snake_case(step.op.rpartition(".")[2])
        name = f"{stem}_{numbers[stem]}" if numbers[stem] else stem
        numbers[stem] += 1
        if step.op in NATIVE:
            tied = (layer for first, layer in norms if _is_same_norm(source, first, step))
            yield (native := _native(source, step, name, next(tied, None)))
            norms += [(step, native)] if step.op == "BatchNormalization" else []
            continue
        reads, constants, weights, values = list(step.inputs), {}, {}, []
        for slot, key in enumerate(step.inputs):
            if (array := source.constants.get(key)) is None:
                continue
            if key not in source.learned or not has_gradient(step, slot):
                constants[key] = array
                continue
            reads[slot] = key = (
                f"{key}:weight"  # Another step may use the same values as a setting.
            )
            if key not in owned:
                owned.add(key)
                values.append(array.transpose(order := _order(step, slot, array.ndim)))
                weights[key] = values[-1].shape, order
        layer = Operator(
            step.op,
            reads,
            step.outputs,
            step.attributes,
            constants,
            weights,
            name=name,
            when=step.when,
        )
        layer.set_weights(values)
        slots = (reads.index(key) for key in weights)
        internals(layer).optional_weights = [
            weight
            for weight, slot in zip(layer.weights, slots, strict=True)
            if not is_layer_weight(step, slot, source.constants[step.inputs[slot]], producers)
        ]
        for slot, key in enumerate(reads):
            if key in constants and is_layer_weight(step, slot, constants[key], producers):
                order = _order(step, slot, constants[key].ndim)
                internals(layer).former_weights[f"{name}/input_{slot}"] = (
                    constants[key].transpose(order).shape,
                    functools.partial(Operator.assign_constant, key=key, order=order),
                )
        yield layer


def _with_constants_loaded(source: OnnxGraph) -> Iterator[Step]:
    """Yield the steps, with an Identity to hold each constant that no operator of its own can."""
    loaded: set[str] = set()

    def load(name: str) -> Iterator[Step]:
        if name in source.constants and name not in loaded:
            loaded.add(name)
            yield Step("Identity", [name], [name])

    for step in source.steps:
        yield from load(step.inputs[0]) if step.op in NATIVE else ()
        yield step
    for name in source.outputs.values():
        yield from load(name)


def _order(step: Step, slot: int, rank: int) -> Order:
    """Store kernels as xpnet's own layers do."""
    if slot == 1 and step.op in ("Conv", "ConvTranspose") and rank > 2:
        return kernel_order(rank)
    if slot in (1, 2) and step.op in RECURRENT and rank == 3:
        return 0, 2, 1
    return plain(rank)[:: -1 if slot == 1 and step.attributes.get("transB") else 1]


def _is_same_norm(source: OnnxGraph, first: Step, step: Step) -> bool:
    """Tell a BatchNorm that is called again from a new one, whose equal values were merged."""
    if first.op != step.op or first.inputs[1:] != step.inputs[1:]:
        return False
    if first.parameters or step.parameters:
        return first.parameters == step.parameters
    return is_called_again(first, step)


def _native(source: OnnxGraph, step: Step, name: str, tied_to: Operator | None) -> Operator:
    used = step.inputs[1:2] if step.op == "Dropout" else step.inputs[1:]
    given: list[Any] = [source.constants.get(key) for key in used if key]
    if any(array is None for array in given) or not step.attributes.get("spatial", 1):
        raise Unsupported(f"{step.op} is supported with constant settings, one for each channel")
    if step.op == "Dropout":
        settings = {"rate": given[0].item() if given else step.attributes.get("ratio", 0.5)}
    else:
        epsilon, momentum = step.attributes["epsilon"], step.attributes["momentum"]
        settings = {"epsilon": max(epsilon, 1e-30), "momentum": min(momentum, 0.9999)}
    layer = Operator(
        step.op, step.inputs[:1], step.outputs, settings, {}, {}, name=name, when=step.when,
        tied_to=tied_to,
    )  # fmt: skip
    if step.op != "Dropout" and layer.inner and not tied_to:
        layer.inner.build((None, given[0].size))
        layer.set_weights(given)
        # For `affine=False`, PyTorch writes ones and zeros that are no parameters.
        made_up = not step.parameters if source.has_notes else step.inputs[1] in source.origins
        if made_up and np.all(given[0] == 1) and not np.any(given[1]):
            for weight in layer.trainable_weights:
                weight.trainable = False
    return layer
