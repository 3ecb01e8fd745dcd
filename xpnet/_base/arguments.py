"""Checks on the arguments that users pass to constructors and methods."""

import difflib
import functools
import inspect
import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

T = TypeVar("T")


def scalar(value: Any) -> Any:
    """Return the number in an array of no axes, which is how CuPy gives an element."""
    return value.item() if getattr(value, "ndim", None) == 0 and hasattr(value, "item") else value


def integer(value: Any, what: str, minimum: int = 1) -> int:
    """Return `value` if it is an integer of at least `minimum`."""
    value = scalar(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(f"{what} must be an integer of at least {minimum}, not {value!r}.")
    return int(value)


def integers(value: Any, count: int, what: str, minimum: int = 1) -> tuple[int, ...]:
    """Return `count` integers, given that many or one for all."""
    values = tuple(value) if isinstance(value, tuple | list) else (value,) * count
    if len(values) != count:
        raise ValueError(f"{what} must be one integer or {count}, not {value!r}.")
    return tuple(integer(each, what, minimum) for each in values)


def number(value: Any, what: str, low: float = 0.0, below: float = math.inf) -> float:
    """Return `value` if it is a finite number from `low` up to, but not including, `below`."""
    value = scalar(value)
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not real or not low <= value < below or not math.isfinite(value):
        bounds = f" and below {below:g}" if math.isfinite(below) else ""
        raise ValueError(f"{what} must be a number of at least {low:g}{bounds}, not {value!r}.")
    return float(value)


def positive(value: Any, what: str) -> float:
    """Return `value` if it is a number that is still above zero in float32."""
    return number(value, what, low=1e-30)


def flag(value: Any, what: str) -> bool:
    """Return `value` if it is true or false, and not merely something with a truth value."""
    if value not in (True, False):
        raise ValueError(f"{what} must be True or False, not {value!r}.")
    return bool(value)


def label(value: Any, what: str = "name") -> str:
    """Return `value` if it can be shown in a terminal and used in a path."""
    if not isinstance(value, str) or not value or not value.isprintable() or "/" in value:
        raise ValueError(f"{what} must be printable text without '/', not {value!r}.")
    return value


def choose(name: Any, choices: Mapping[str, T], what: str) -> T:
    """Look `name` up, or say which names exist."""
    if isinstance(name, str) and name in choices:
        return choices[name]
    hint = suggestion(str(name), choices)
    raise ValueError(f"Unknown {what} {name!r}.{hint} Choose from {', '.join(choices)}.")


def suggestion(name: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the nearest of `choices`, or nothing if none is near."""
    choices = list(choices)
    jumbled = [each for each in choices if sorted(each.lower()) == sorted(name.lower())]
    close = difflib.get_close_matches(name, jumbled, n=1, cutoff=0)
    close = close or difflib.get_close_matches(name, choices, n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def snake_case(name: str) -> str:
    """Spell a class name as Keras does in default names: MaxPooling2D is max_pooling2d."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])", "_", name).lower().strip("_")


def also_named(**others: str) -> Callable[[T], T]:
    """Let a function take some arguments by other names too, given as `other="its own"`."""

    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        def renaming(*args: Any, **kwargs: Any) -> Any:
            own = {others[name]: kwargs.pop(name) for name in others.keys() & kwargs.keys()}
            return function(*args, **kwargs, **own)

        return renaming

    return decorate


def takes(function: Any, name: str) -> bool:
    """Tell whether a function has an argument of this name. One written in C may not say."""
    try:
        return name in inspect.signature(function).parameters
    except ValueError:
        return False
