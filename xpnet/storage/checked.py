"""Objects whose settings are checked whenever they are assigned, by a constructor or later."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Literal, TypeAlias

from xpnet._base.arguments import choose, integer, number, suggestion
from xpnet.graph.recording import Watched
from xpnet.graph.variable import Variable
from xpnet.storage import Recorded, rebuilding
from xpnet.storage.composites import is_ours
from xpnet.storage.recorded import reassigned_attributes, record_of

Check = Callable[[Any, str], Any]
"""Takes a value and the words that name it. Returns the value to keep, or raises.

A check must accept its own results, as loading a file assigns them again.
"""


@dataclasses.dataclass(frozen=True)
class OwnerCheck:
    """A check that looks at the object too: `function(owner, name, value)`."""

    function: Callable[[Any, str, Any], Any]


Checks: TypeAlias = Mapping[str, Check | OwnerCheck]

_ABSENT = object()


class CheckedSettings(Watched):
    """`checks` has a function for each setting, and adds to those of the base classes.

    Only the tables of xpnet's own classes count, so a user's class may use the name `checks`.
    xpnet's own classes refuse any other public attribute, which would have no effect.

    A class declared with `extensible=True`, and all that derive from it, are more lenient. They
    take any other attribute, a user's subclass may give a setting a meaning of its own, and they
    keep a setting from a file even if its check would refuse it.
    """

    checks: ClassVar[Checks] = {}
    _xpnet_extensible: ClassVar[bool] = False
    __xpnet_has_settings__ = True

    def __init_subclass__(cls, *, extensible: bool = False, **options: Any) -> None:
        super().__init_subclass__(**options)
        if extensible:
            cls._xpnet_extensible = True

    def __setattr__(self, name: str, value: Any) -> None:
        kind: type = type(self)
        checks = checks_of(kind)
        if name in checks:
            assess = _check_leniently if self._xpnet_extensible else run_check
            value = assess(checks[name], self, name, value)
        elif (
            not self._xpnet_extensible
            and is_ours(kind)
            and name[0] != "_"
            and not hasattr(kind, name)
        ):
            raise AttributeError(
                f"{kind.__name__} has no setting {name!r}.{suggestion(name, checks)} "
                f"Choose from {', '.join(checks)}."
            )
        super().__setattr__(name, value)


class Checked(CheckedSettings, Recorded):
    """An object with checked settings that a file can hold."""


@functools.cache
def checks_of(kind: type) -> Checks:
    """Merge the tables of a class and its bases."""
    tables = (vars(base).get("checks", {}) for base in reversed(kind.__mro__) if is_ours(base))
    return {name: check for table in tables for name, check in table.items()}


def assigned_settings(thing: Checked) -> dict[str, Any]:
    """Return the settings that were assigned after the constructor, before `build` or after it."""
    assigned = record_of(thing).early | reassigned_attributes(thing)
    return {name: getattr(thing, name) for name in checks_of(type(thing)) if name in assigned}


@functools.cache
def _users_classes(kind: Any) -> tuple[str, ...]:
    """Return how the qualified names of the methods that a user wrote for `kind` start."""
    return tuple(f"{base.__qualname__}." for base in kind.__mro__[:-1] if not is_ours(base))


def setting_name(owner: object, name: str) -> str:
    """Return the words for a setting in a message, such as "Dense's units"."""
    return f"{type(owner).__name__}'s {name}"


def run_check(check: Check | OwnerCheck, owner: object, name: str, value: Any) -> Any:
    """Return what `owner` should keep as its setting `name`, or raise."""
    if isinstance(check, OwnerCheck):
        return check.function(owner, name, value)
    return check(value, setting_name(owner, name))


def _check_leniently(check: Check | OwnerCheck, owner: object, name: str, value: Any) -> Any:
    """Like `run_check`, for an extensible class."""
    kind: type = type(owner)
    held = vars(owner).get(name, _ABSENT)
    if isinstance(value, Variable) and not value.shape and isinstance(held, float | Variable):
        return value  # A number that is to change without a new trace.
    unchanged = held is value
    if not _users_classes(kind):
        if unchanged:
            return value
    elif (assigner := _assigner(owner)) != "constructor" and (
        assigner != "user" or unchanged or _is_repurposed(check, owner, name)
    ):
        return value
    try:
        return run_check(check, owner, name, value)
    except (TypeError, ValueError):
        # A file may hold a setting that was assigned unchecked. It must open all the same.
        if rebuilding.current() and _assigner(owner) != "constructor":
            return value
        raise


def _assigner(owner: object) -> Literal["constructor", "xpnet", "subclass", "user"]:
    """Tell whose code is assigning to an attribute of `owner`.

    It is one of xpnet's constructors, other code of xpnet's (which only puts back earlier values),
    a method of the user's subclass, or any other code of the user's. A subclass may assign the very
    same name before or after `super().__init__`, so only the call stack tells them apart.
    """
    kind: type = type(owner)
    frame = inspect.currentframe()
    while frame and (frame.f_globals is globals() or frame.f_code.co_name == "__setattr__"):
        frame = frame.f_back
    if frame is None:
        return "user"
    if frame.f_globals.get("__name__", "").startswith("xpnet."):
        return "constructor" if frame.f_code.co_name == "__init__" else "xpnet"
    is_method = frame.f_code.co_qualname.startswith(_users_classes(kind))
    return "subclass" if is_method else "user"


def _is_repurposed(check: Check | OwnerCheck, owner: object, name: str) -> bool:
    """Tell whether a subclass made `name` a property, or keeps another kind of value in it."""
    if inspect.isdatadescriptor(inspect.getattr_static(type(owner), name, None)):
        return True
    if (held := vars(owner).get(name, _ABSENT)) is _ABSENT:
        return False
    try:
        return type(run_check(check, owner, name, held)) is not type(held)
    except (TypeError, ValueError):
        return True


def optional(check: Check) -> Check:
    """Make a check that also lets None through."""
    return lambda value, what: None if value is None else check(value, what)


def one_of(choices: Iterable[str], *, any_case: bool = False) -> Check:
    """Make a check for one of several words."""
    words = {word: word for word in choices}

    def check(value: Any, what: str) -> str:
        return choose(str(value).lower() if any_case else value, words, what.split()[-1])

    return check


def size(value: Any, what: str) -> float:
    """Return `value` if it is at least zero and finite in float32."""
    return number(value, what, below=1e38)


def fraction(value: Any, what: str) -> float:
    """Return `value` if it is from 0 up to, but not including, 1."""
    return number(value, what, below=1)


def share(value: Any, what: str) -> float:
    """Return `value` if it is from 0 to 1."""
    if number(value, what) > 1:
        raise ValueError(f"{what} must be a number from 0 to 1, not {value!r}.")
    return float(value)


def finite(value: Any, what: str) -> float:
    """Return `value` if it is a finite number of either sign."""
    return number(value, what, low=-math.inf)


def optional_seed(value: Any, what: str) -> int | None:
    """Return `value` if it is None or an integer of at least zero."""
    return None if value is None else integer(value, what, minimum=0)
