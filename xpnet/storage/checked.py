"""Objects whose settings are checked whenever they are assigned, by a constructor or later."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from xpnet._base.arguments import number, suggestion
from xpnet.graph.recording import Watched
from xpnet.storage import Recorded

Check = Callable[[Any, str], Any]
"""Takes a value and the words that name it. Returns the value to keep, or raises."""


class Checked(Watched, Recorded):
    """`checks` has a function for each setting, and adds to those of the base classes.

    xpnet's own classes refuse any other public attribute, which would have no effect.
    """

    checks: ClassVar[Mapping[str, Check]] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        kind = type(self)
        checks: dict[str, Check] = {}
        for base in reversed(kind.__mro__):
            checks |= vars(base).get("checks", {})
        if name in checks:
            value = checks[name](value, f"{kind.__name__}'s {name}")
        elif kind.__module__.startswith("xpnet.") and name[0] != "_" and not hasattr(kind, name):
            raise AttributeError(
                f"{kind.__name__} has no setting {name!r}.{suggestion(name, checks)} "
                f"Choose from {', '.join(checks)}."
            )
        super().__setattr__(name, value)


def optional(check: Check) -> Check:
    """Make a check that also lets None through."""
    return lambda value, what: None if value is None else check(value, what)


def size(value: Any, what: str) -> float:
    """Return `value` if it is at least zero and finite in float32."""
    return number(value, what, below=1e38)


def fraction(value: Any, what: str) -> float:
    """Return `value` if it is from 0 up to, but not including, 1."""
    return number(value, what, below=1)
