"""The methods of a model whose file has no batch on its first axis, such as `(tokens, batch, 8)`.

xpnet splits, pads and shuffles rows, which would change such a file's results. So one row of the
model is a whole input of the file, and the model takes stacks of those. An input that has just the
file's axes is made a stack of one.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from xpnet._base.tracebacks import entry_point, warn
from xpnet.backends import is_array
from xpnet.data.streams import is_source
from xpnet.errors import ShapeError
from xpnet.graph import recording
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.layers.internals import is_enclosed
from xpnet.layers.symbols import symbols_in
from xpnet.network.network import network_of
from xpnet.storage import rebuilding

if TYPE_CHECKING:
    from xpnet.interop.onnx.reading.model import OnnxModel

Method = TypeVar("Method", bound=Callable[..., Any])


def predicting(method: Method) -> Method:
    """Let a method take one whole input, and give the file's own outputs for it."""
    name = list(inspect.signature(method).parameters)[1]

    @functools.wraps(method)
    def run(model: OnnxModel, *args: Any, **options: Any) -> Any:
        if not model.whole:
            return method(model, *args, **options)
        x, *others = args or [options.pop(name)]
        if (stack := _stack_of_one(model, x)) is None:
            return method(model, x, *others, **options)
        return map_leaves(lambda y: y[0, ...], method(model, stack, *others, **options))

    return cast(Method, run)


def scoring(method: Method) -> Method:
    """Let a method take one whole input, with the targets and the weights for it."""
    signature = inspect.signature(method)

    def stacked(model: OnnxModel, x: Any, y: Any = None, *weights: Any) -> tuple[Any, ...]:
        if y is None or (stack := _stack_of_one(model, x)) is None:  # Without y, x is batches.
            return x, y, *weights
        return stack, *(_with_new_axis(model, each) for each in (y, *weights))

    @functools.wraps(method)
    @entry_point
    def run(model: OnnxModel, *args: Any, **options: Any) -> Any:
        if not model.whole:
            return method(model, *args, **options)
        call, keys = signature.bind(model, *args, **options), ("x", "y", "sample_weight")
        given = call.arguments
        x = given.get("x")
        given.update(zip(keys, stacked(model, *map(given.get, keys)), strict=True))
        if "epochs" in signature.parameters and given["x"] is not x:
            _explain_one_step(model, given)
        if isinstance(held := given.get("validation_data"), tuple) and held:
            given["validation_data"] = stacked(model, *held)
        return method(*call.args, **call.kwargs)

    return cast(Method, run)


def _explain_one_step(model: OnnxModel, given: Mapping[str, Any]) -> None:
    """Tell a caller of `fit` who expects one whole input to be split into rows."""
    why = (
        f"this ONNX file's input is not split into rows: {model.whole}. Pass a stack of such "
        "inputs. If the file's first axis is free and its rows may affect each other, import it "
        "with batched=True."
    )
    if given.get("validation_split"):
        raise ValueError(f"validation_split has no rows to hold out, because {why}")
    rows = max(math.prod(x.shape[1:2]) for x in leaves(given["x"]))
    if (size := given.get("batch_size", 32)) and size < rows:
        warn(f"Each epoch is one step, and batch_size={size} has no effect, because {why}")


def check_stacked(model: OnnxModel, inputs: Any) -> None:
    """Refuse a batch in the file's own shape, which may be a piece of a longer input."""
    ports = network_of(model).wired().inputs
    for x, symbol in zip(ports.match(inputs, "x"), ports.symbols, strict=True):
        if getattr(x, "ndim", symbol.ndim) != symbol.ndim:
            raise _misfit(model, tuple(x.shape), symbol.shape[1:])


def _misfit(model: OnnxModel, given: tuple[int, ...], wanted: tuple[int | None, ...]) -> ShapeError:
    return ShapeError(
        f"This ONNX file's input cannot be split into rows: {model.whole}. It takes one of "
        f"shape {wanted} only whole, and here it gets shape {given}. Pass such an input to the "
        f"model itself, or a stack of them with shape {(None, *wanted)}, where None is any length."
    )


def _stack_of_one(model: OnnxModel, x: Any) -> Any:
    """Return `x` with a new first axis, if it is one whole input. Otherwise return `None`."""
    with recording.recording(None):
        in_a_layer = is_enclosed() or rebuilding.current()
    wiring = network_of(model).wiring  # The constructor traces the model before it has one.
    if not wiring or model.preprocessing or in_a_layer or symbols_in(x) or is_source(x):
        return None
    ports = wiring.inputs
    if len(ports.names) == 1 and isinstance(x, list | tuple) and len(x) == 1 and is_array(x[0]):
        x = x[0] if x[0].ndim == ports.symbols[0].ndim - 1 else x
    parts = list(map(_as_array, ports.match(x, "x")))
    if any(part.ndim != symbol.ndim - 1 for part, symbol in zip(parts, ports.symbols, strict=True)):
        return None
    for part, symbol in zip(parts, ports.symbols, strict=True):
        if any(n not in (None, m) for n, m in zip(symbol.shape[1:], part.shape, strict=True)):
            raise _misfit(model, tuple(part.shape), symbol.shape[1:])
        # xpnet adds a missing last axis of length 1, so a traced batch of rows can have this shape.
        as_rows = zip(symbol.shape, (*part.shape, 1), strict=True)
        if recording.current() and all(n in (None, m) for n, m in as_rows):
            return None
    return ports.pack([part[None, ...] for part in parts])


def _with_new_axis(model: OnnxModel, given: Any) -> Any:
    """Add a first axis to the targets or the weights of each output."""
    if isinstance(given, Mapping):
        return {key: _as_array(value)[None, ...] for key, value in given.items()}
    if isinstance(given, list | tuple) and len(model.outputs) > 1:
        return [_as_array(value)[None, ...] for value in given]
    return None if given is None else _as_array(given)[None, ...]


def _as_array(x: Any) -> Any:
    return x if is_array(x) and not isinstance(x, np.generic) else np.asarray(x)
