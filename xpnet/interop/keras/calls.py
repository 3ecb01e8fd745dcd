"""The arguments that a functional model records for each call of a layer."""

import inspect
from collections.abc import Iterator
from typing import Any, TypeAlias

from xpnet.layers import Layer

Call: TypeAlias = tuple[list[Any], dict[str, Any]]


def read_call(call: Any, version: tuple[int, ...]) -> Call:
    """Return a call's arguments, in which each tensor is `[layer's name, call, output]`."""
    if isinstance(call, dict) and set(call) == {"args", "kwargs"}:
        options = _references(call["kwargs"])
        if version < (3, 16):  # These record `training` unasked, and override it when they run.
            options.pop("training", None)
        return _references(call["args"]), options
    call = [call] if is_reference(call) else call
    tensors = list(call.values()) if isinstance(call, dict) else call
    options = tensors[0][3] if len(tensors[0]) > 3 else {}
    return [call[0] if isinstance(call, list) and len(call) == 1 else call], options


def is_reference(value: Any) -> bool:
    fits = isinstance(value, list) and len(value) in (3, 4)
    return fits and isinstance(value[0], str) and isinstance(value[1], int)


def references_in(value: Any) -> Iterator[Any]:
    """Yield the tensors in nested lists and dicts, and any other value among them."""
    if is_reference(value) or not isinstance(value, list | tuple | dict):
        yield value
    else:
        for item in value.values() if isinstance(value, dict) else value:
            yield from references_in(item)


def _references(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_references, value))
    if not isinstance(value, dict):
        return value
    if value.get("class_name") == "__keras_tensor__":
        return value["config"]["keras_history"]
    return {key: _references(item) for key, item in value.items()}


def given_options(options: dict[str, Any]) -> dict[str, Any]:
    """Leave out the keyword arguments that hold nothing but `None`."""
    return {k: v for k, v in options.items() if any(x is not None for x in references_in(v))}


def unsupported_arguments(calls: list[Call], layer: Layer | None) -> Iterator[str]:
    """List what cannot be passed to a layer, or with `None` to a nested model."""
    taken = {*inspect.signature(layer.call).parameters} - {"training"} if layer else set()
    taken.add("mask")
    for given, options in calls:
        if not all(map(is_reference, references_in(given))):
            yield "a constant as an argument"
        for key, value in given_options(options).items():
            if key not in taken and not (key == "training" and value is False):
                yield f"{key!r} set to {value!r:.60}"
