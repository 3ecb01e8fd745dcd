"""The names under which files refer to classes and functions.

xpnet's own are `<part>.<name>`, and are looked up in fixed lists. Any other is a bare name, and is
looked up in what the user passes. Nothing that a file names is ever imported.
"""

import importlib
from collections.abc import Iterator
from typing import Any

from xpnet.errors import ModelFileError
from xpnet.storage.composites import is_ours
from xpnet.storage.recorded import Recorded

HOMES: dict[str, tuple[str, ...]] = {
    "data": ("xpnet.data.encoding", "xpnet.data.images"),
    "interop": ("xpnet.interop.keras", "xpnet.interop.onnx"),
}
"""By part, the modules with Recorded classes that `import xpnet` may not load."""

_FUNCTIONS = ("activations", "ops", "losses")


def name_of(thing: Any) -> str | None:
    """Return the name of a class or a function of xpnet's, if it is in the lists."""
    if not is_ours(thing):
        return None
    name = getattr(thing, "__name__", "")
    if isinstance(thing, type) and issubclass(thing, Recorded):
        return f"{thing.__module__.split('.')[1]}.{name}"
    return next((f"{p}.{name}" for p in _FUNCTIONS if _functions(p).get(name) is thing), None)


def built_in(name: str) -> Any:
    """Return the class or the function of xpnet's that has this name."""
    part, _, short = name.partition(".")
    if part in _FUNCTIONS and short in (functions := _functions(part)):
        return functions[short]
    for module in HOMES.get(part, ()):
        importlib.import_module(module)
    for kind in subclasses(Recorded):
        if kind.__name__ == short and name_of(kind) == name:
            return kind
    raise ModelFileError(
        f"it names {name!r}, which this xpnet does not have. If a newer xpnet wrote it, upgrade."
    )


def subclasses(kind: type) -> Iterator[type]:
    """Yield xpnet's own classes that derive from `kind`."""
    children: list[type] = kind.__subclasses__()
    for child in filter(is_ours, children):
        yield child
        yield from subclasses(child)


def _functions(part: str) -> dict[str, Any]:
    module = importlib.import_module(f"xpnet.{part}")
    found = {name: getattr(module, name) for name in module.__all__ if name != "get"}
    return {name: f for name, f in found.items() if is_ours(f) and not isinstance(f, type)}
