"""What the arguments that many functions share mean. Their docstrings are completed from here."""

import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

_MEANINGS = {
    "a b inputs variable x x1 x2 y": "An array, a Variable, a symbol, a list or a number.",
    "atol": "The distance that is always close enough.",
    "axis": "The axis to work along. Where `None` is allowed, it means all.",
    "axis1": "The first of two axes.",
    "axis2": "The second.",
    "block_size": "The side of a square, in pixels.",
    "condition": "An array of booleans.",
    "data": "An array with a row for each id.",
    "data_format": 'Only "channels_last".',
    "dilation_rate": "The distance between a window's taps, for all spatial axes or for each.",
    "dtype": 'The type of the result\'s elements, such as "float32".',
    "endpoint": "Whether `stop` is the last of them.",
    "epsilon": "Keeps the divisor from 0. `None` means `xpnet.backend.epsilon()`.",
    "equal_nan": "Whether NaN is close to NaN.",
    "fill_mode": (
        'What lies beyond `a b c`: `fill_value` for "constant", `c c c` for "nearest", `a b c` '
        'for "wrap", `c b a` for "reflect", and `b a` for "mirror".'
    ),
    "fill_value": "The value to fill with.",
    "from_logits": "Whether `output` holds logits, and not probabilities.",
    "images": "An array of shape `(height, width, channels)`, or a batch of them.",
    "indices": "An array of integers. Negative ones count from the end.",
    "indices_or_sections": "The number of parts, or the places to cut at.",
    "initial": "A value that counts as one more element.",
    "k offset": "Which diagonal: 0 is the main one, and positive ones are above it.",
    "keepdims": "Whether the reduced axes stay, with length 1.",
    "M": "The number of columns, by default `N`.",
    "max_val": "The greatest value that a pixel can have.",
    "method": 'Between two elements: "linear", "lower", "higher", "midpoint" or "nearest".',
    "N": "The number of rows.",
    "num": "How many numbers.",
    "num_classes": "The number of classes.",
    "num_segments": "The number of rows of the result. A trace needs it.",
    "output": "The predictions.",
    "output_size": "The length of the result, for all spatial axes or for each.",
    "padding": '"valid" adds none, and "same" keeps the length at stride 1.',
    "ragged sparse": "Only false.",
    "rcond": "Singular values below this share of the greatest count as 0.",
    "rtol": "The further distance that is close enough, as a share of `x2`.",
    "segment_ids": "For each row, the row of the result that it counts in.",
    "shape": "The length of each axis.",
    "sorted": "Has no effect.",
    "start": "The first number.",
    "start_indices": "Where the block starts on each axis. One that would stick out is moved back.",
    "stop": "The last number.",
    "strides": "The step between windows, for all spatial axes or for each.",
    "target_height": "The height of the result.",
    "target_width": "The width of the result.",
    "updates": "The new values.",
    "xs": "A list of arrays.",
}
_MEANING = {name: text for names, text in _MEANINGS.items() for name in names.split()}
_SECTION = re.compile(r"\n\nArgs:((?:\n    .*)+)|(?=\n\n(?:Returns|Examples):)|\Z")


def described(docstring: str | None, names: Iterable[str]) -> str:
    """Return a docstring whose `Args:` has each of these names, in order, if it is known."""

    def section(found: re.Match[str]) -> str:
        own = dict(re.findall(r"\n    \**(\w+): (.*(?:\n        .*)*)", found[1] or ""))
        meanings = ((name, own.get(name) or _MEANING.get(name)) for name in names)
        return "\n\nArgs:" + "".join(f"\n    {name}: {text}" for name, text in meanings if text)

    return _SECTION.sub(section, inspect.cleandoc(docstring or ""), count=1)


def documented(function: _Function) -> _Function:
    """Complete a function's docstring."""
    function.__doc__ = described(function.__doc__, inspect.signature(function).parameters)
    return function
