"""The namespace that users get, which follows their code into a trace and out again."""

import functools
from types import ModuleType
from typing import Any

from xpnet.backends import Array
from xpnet.graph import namespace, recording, tracer


class _Following(ModuleType):
    """A library's namespace. While a trace is recorded, it has the tracing one's functions.

    A step takes `xp` from its real arguments, and then uses it inside a function for `grad`.
    """

    def __init__(self, eager: ModuleType) -> None:
        super().__init__(eager.__name__, eager.__doc__)
        self.__eager, self.__wrapped__ = eager, eager.__wrapped__

    def __getattr__(self, name: str) -> Any:
        traced = recording.current() is not None and name in vars(namespace)
        return getattr(namespace if traced else self.__eager, name)

    def __dir__(self) -> list[str]:
        return dir(self.__wrapped__)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


_following = functools.cache(_Following)


def array_namespace(*arrays: Array) -> Any:
    """Return the Array API namespace to compute on `arrays` with, real or traced.

    Args:
        *arrays: Arrays of one backend. Plain numbers and lists alone give NumPy's namespace.
    """
    found = tracer.array_namespace(*arrays)
    return found if found is namespace else _following(found)
