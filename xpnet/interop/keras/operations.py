"""Operations on tensors, such as `x / 255` or `x[..., 0]`, described as layers that do the same."""

import re
from typing import Any

import numpy as np

from xpnet.interop.keras.calls import Call, is_reference

# Keras 2 records TensorFlow's functions, with their further arguments by name.
_FUNCTIONS = {
    **dict.fromkeys(("__operators__.add", "math.add", "nn.bias_add"), "Add"),
    **dict.fromkeys(("math.truediv", "math.divide"), "Divide"),
    "math.subtract": "Subtract",
    "math.multiply": "Multiply",
    "__operators__.getitem": "GetItem",
    "nn.relu": "Relu",
    "nn.relu6": "Relu6",
    "nn.silu": "Silu",
    "math.sigmoid": "Sigmoid",
    "math.tanh": "Tanh",
}
_ACTIVATIONS = {"Relu", "Relu6", "Silu", "Sigmoid", "Tanh"}
_SAME_NAME = {"Add", "Subtract", "Multiply", "Maximum", "Minimum", "Concatenate", "Stack"}
_ENDS = ("start", "stop", "step")


def as_layer(entry: dict[str, Any], calls: list[Call]) -> tuple[dict[str, Any], list[Call]]:
    """Return a layer's entry and calls. What is no supported operation comes back unchanged."""
    kind, config = entry["class_name"], entry["config"]
    if len(calls) != 1:
        return entry, calls
    ((given, options),) = calls
    if kind in ("TFOpLambda", "SlicingOpLambda"):
        named = {
            key: value for key, value in options.items() if key != "name" and value is not None
        }
        if named.get("data_format") == "NHWC":
            del named["data_format"]
        if named.keys() - {"y", "bias", "slice_spec"}:
            return entry, calls
        constant = is_reference(given[0]) and given[0][0] == "_CONSTANT_VALUE"
        given, options = [given[0][2] if constant else given[0], *named.values()], {}
        kind, config = _FUNCTIONS.get(config["function"], ""), {"name": config["name"]}
    elif "trainable" in config or not re.match(
        r"keras\.(src\.)?ops", entry.get("module", "keras.ops")
    ):
        return entry, calls  # An `.h5` file names no modules, but only layers can be frozen.
    tensors = [x for x in given if is_reference(x)]
    settings: dict[str, Any] = {}
    if kind in _ACTIVATIONS:
        kind, settings = "Activation", {"activation": kind.lower()}
    elif kind == "GetItem" and len(given) == 2 and (key := _row_key(given[1])) is not None:
        given, settings = given[:1], {"key": key}
    elif len(given) == 2 and len(tensors) == 1 and (scaling := _scaling(kind, *given)):
        kind, given, settings = "Rescaling", tensors, scaling
    elif kind not in _SAME_NAME:
        return entry, calls
    return {"class_name": kind, "config": config | settings}, [(given, options)]


def _scaling(kind: str, left: Any, right: Any) -> dict[str, Any] | None:
    """Return the scale and offset that arithmetic with a constant comes to."""
    first = is_reference(left)
    constant = np.asarray(right if first else left, float)
    if kind == "Add":
        scale, offset = np.ones(()), constant
    elif kind == "Subtract":
        scale, offset = (np.ones(()), -constant) if first else (-np.ones(()), constant)
    elif kind == "Multiply":
        scale, offset = constant, np.zeros(())
    elif kind in ("Divide", "TrueDivide") and first and constant.all():
        scale, offset = 1 / constant, np.zeros(())
    else:
        return None
    return {"scale": scale.tolist(), "offset": offset.tolist()}


def _row_key(key: Any) -> list[Any] | None:
    """Spell an index as `GetItem` takes it, unless it picks rows or holds arrays."""
    parts: list[Any] = []
    for part in key if isinstance(key, list) else [key]:
        if isinstance(part, dict):
            ends = [part.get("config", part).get(end) for end in _ENDS]
            parts.append("..." if part.get("class_name") == "__ellipsis__" else ends)
        elif part is None or type(part) is int:
            parts.append(part)
        else:
            return None
    if any(
        end is not None and type(end) is not int for p in parts if isinstance(p, list) for end in p
    ):
        return None
    return parts if parts[:1] == ["..."] else parts[1:] if parts[:1] == [[None] * 3] else None
