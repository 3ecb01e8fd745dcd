"""Losses and metrics as plain functions, made from their classes."""

import inspect
from collections.abc import Callable
from typing import Any

from xpnet._base.tracebacks import entry_point
from xpnet.backends import Array
from xpnet.measures.base import Measure, unreduced

_DOC = """Return the values of `{kind}`, in the shape that Keras gives them.

Args:
    y_true: The targets, in a form that the class takes.
    y_pred: The model's output, with the rows along the first axis.
{settings}    **options: Any other argument of the class.
"""


def as_function(
    kind: type[Measure], name: str, module: str, *settings: str
) -> Callable[..., Array]:
    """Make the function `module.name`, which takes these `settings` of the class by position."""
    own, make = inspect.signature(kind).parameters, inspect.Parameter
    signature = inspect.Signature(
        [
            *(make(each, make.POSITIONAL_OR_KEYWORD) for each in ("y_true", "y_pred")),
            *(make(s, make.POSITIONAL_OR_KEYWORD, default=own[s].default) for s in settings),
            make("options", make.VAR_KEYWORD),
        ]
    )

    def values(*args: Any, **kwargs: Any) -> Array:
        given = signature.bind(*args, **kwargs).arguments
        y_true, y_pred = given.pop("y_true"), given.pop("y_pred")
        options = {"name": name} | given.pop("options", {}) | given
        return unreduced(kind(**options), y_true, y_pred, None)

    lines = "".join(f"    {each}: As in the class.\n" for each in settings)
    values.__name__ = values.__qualname__ = name
    values.__module__, values.__doc__ = module, _DOC.format(kind=kind.__name__, settings=lines)
    vars(values)["__signature__"] = signature
    return entry_point(values)
