"""Operations on tensors, such as `x / 255` or `ops.mean(x, 1)`, as calls of `xpnet.ops`."""

import dataclasses
import inspect
import re
from collections.abc import Callable
from typing import Any

from xpnet import ops
from xpnet.interop.keras.calls import Call, is_reference, references_in
from xpnet.interop.keras.converters import NEUTRAL, plain

# Keras 2 records TensorFlow's functions, with their further arguments by name.
_TENSORFLOW = {
    **dict.fromkeys(("__operators__.add", "math.add", "nn.bias_add"), "add"),
    **dict.fromkeys(("math.truediv", "math.divide"), "divide"),
    "__operators__.getitem": "get_item",
    **{f"nn.{name}": name for name in ("relu", "relu6", "silu")},
    **{f"math.{name}": name for name in ("subtract", "multiply", "maximum", "minimum")},
    "math.pow": "power",
    **{f"math.{name}": name for name in ("sigmoid", "tanh", "exp", "log", "sqrt", "square", "abs")},
}
# The classes that Keras does not name after their functions.
_RENAMED = {
    "BatchNorm": "batch_normalization",
    "LayerNorm": "layer_normalization",
    "RMSNorm": "rms_normalization",
}


@dataclasses.dataclass(frozen=True)
class Function:
    """A function of `xpnet.ops`, and the arguments that the file lists apart from its calls."""

    function: Callable[..., Any]
    settings: dict[str, Any]

    def arguments(self, given: list[Any], options: dict[str, Any]) -> Call:
        """Join a call's arguments with the settings, which may stand anywhere among them."""
        named, rest, args = self.settings | options, list(given), []
        parameters = inspect.signature(self.function).parameters
        for name, parameter in parameters.items():
            if not rest or parameter.kind is parameter.VAR_POSITIONAL:
                break
            args.append(named.pop(name) if name in named else rest.pop(0))
        for name in named.keys() - parameters.keys():
            if (value := named.pop(name)) not in (None, NEUTRAL.get(name)):
                raise ValueError(f"xpnet lacks {name!r} set to {value!r:.60}")
        return [*args, *rest], named


def is_operation(entry: dict[str, Any], version: tuple[int, ...]) -> bool:
    """Tell an operation from a layer."""
    if entry["class_name"] in ("TFOpLambda", "SlicingOpLambda"):
        return True
    if "module" in entry:
        return bool(re.match(r"keras\.(src\.)?ops", entry["module"] or ""))
    # An `.h5` file names no modules, but only layers can be frozen.
    is_layer = "trainable" in entry["config"] or entry["class_name"] in ("InputLayer", "ReLU")
    return version >= (3, 0) and not is_layer and bool(_find(entry["class_name"]))


def read_operation(entry: dict[str, Any], calls: list[Call]) -> tuple[Function, list[Call]]:
    """Return an operation's function and whole calls, or raise what stands in the way."""
    kind, config = entry["class_name"], plain(entry["config"], arrays=True)
    if kind in ("TFOpLambda", "SlicingOpLambda"):
        found, calls = _from_tensorflow(config["function"], calls)
    elif function := _find(kind):
        settings = {k: _tuples(v) for k, v in config.items() if k != "name"}
        found = Function(function, settings)
    else:
        raise ValueError("xpnet.ops has no such function")
    calls = [found.arguments(*call) for call in calls]
    for given, options in calls:
        inspect.signature(found.function).bind(*given, **options)
        if not any(map(is_reference, references_in([given, options]))):
            raise ValueError("it takes no tensor")
        if found.function is ops.get_item:
            given[1] = _key(given[1])
    return found, calls


def _find(kind: str) -> Any:
    """Return the function that one of Keras's classes stands for, if xpnet has it."""
    wanted = _RENAMED.get(kind, kind).lower().replace("_", "")
    for module in (ops, ops.image):
        for name in module.__all__:
            if name.replace("_", "") == wanted and inspect.isfunction(getattr(module, name)):
                return getattr(module, name)
    return None


def _from_tensorflow(name: str, calls: list[Call]) -> tuple[Function, list[Call]]:
    whole = []
    for given, options in calls:
        named = {k: v for k, v in options.items() if k != "name" and v is not None}
        if named.get("data_format") == "NHWC":
            del named["data_format"]
        if named.keys() - {"y", "bias", "slice_spec"}:
            break
        constant = is_reference(given[0]) and given[0][0] == "_CONSTANT_VALUE"
        whole.append(([given[0][2] if constant else given[0], *named.values()], dict[str, Any]()))
    if name not in _TENSORFLOW or len(whole) < len(calls):
        raise ValueError(f"xpnet lacks this use of {name!r}")
    return Function(getattr(ops, _TENSORFLOW[name]), {}), whole


def _tuples(value: Any) -> Any:
    """JSON has made lists of shapes and axes."""
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _key(key: Any) -> Any:
    """Spell an index as Python does."""

    def part(item: Any) -> Any:
        if not isinstance(item, dict):
            return item
        if item.get("class_name") == "__ellipsis__":
            return ...
        return slice(*(item.get("config", item).get(end) for end in ("start", "stop", "step")))

    return tuple(map(part, key)) if isinstance(key, list) and not is_reference(key) else part(key)
