"""A property whose name a user's subclass may still assign to."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class assignable_property(Generic[T]):
    """Computed on each read, unless the object has an attribute of that name."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.fget, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        return self if instance is None else self.fget(instance)  # type: ignore[return-value]
