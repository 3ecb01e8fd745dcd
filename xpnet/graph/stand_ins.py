"""Letting `len` and the functions of `math` pass symbolic numbers on.

Python's own can only return plain numbers. They are replaced just while a function that has
turned out to need this is traced, and their stand-ins treat every other value as they do.
"""

import builtins
import contextlib
import contextvars
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from xpnet._base.locks import fork_safe_lock
from xpnet.graph.symbolic import SymbolicNumber, has_stand_ins
from xpnet.graph.tracer import Tracer

_MATH = (
    *("sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "pow", "fabs", "fmod"),
    *("sin", "cos", "tan", "tanh", "atan", "erf"),
)
_lengths: contextvars.ContextVar[Mapping[int, SymbolicNumber] | None]
_lengths = contextvars.ContextVar("lengths", default=None)
_lock = fork_safe_lock(reentrant=True)


def _length(original: Callable[[Any], int], x: Any) -> Any:
    if (start := (_lengths.get() or {}).get(id(x))) is not None:
        return start + (original(x) - start.example)
    return x.shape[0] if type(x) is Tracer and x.shape else original(x)


def _function(original: Callable[..., float], *operands: Any) -> Any:
    number = next((x for x in operands if type(x) is SymbolicNumber), None)
    return original(*operands) if number is None else number.apply(original, *operands)


@contextlib.contextmanager
def stand_ins(lengths: Mapping[int, SymbolicNumber] | None = None) -> Iterator[None]:
    """Replace them within the block. `lengths` has the present lengths of some lists, by id."""
    places: list[tuple[object, str, Callable[..., Any]]] = [(builtins, "len", _length)]
    places += [(math, name, _function) for name in _MATH]
    with _lock, contextlib.ExitStack() as stack:
        missing = [] if has_stand_ins.get() else places
        stack.callback(has_stand_ins.reset, has_stand_ins.set(True))
        stack.callback(_lengths.reset, _lengths.set(lengths))
        for module, name, stand_in in missing:
            original = getattr(module, name)
            stack.callback(setattr, module, name, original)
            setattr(module, name, functools.partial(stand_in, original))
        yield
