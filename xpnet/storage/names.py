"""The names under which files refer to classes and functions.

One of xpnet's own goes by its public name, such as `layers.Dense`, so moving it to another module
changes no file. Any other has a bare name, and is looked up in what the user passes. Only the
modules that are listed here are ever imported.
"""

import importlib
from typing import Any

from xpnet.errors import ModelFileError
from xpnet.storage.composites import is_ours
from xpnet.storage.recorded import Recorded

FUNCTION_PARTS = ("activations", "losses", "ops", "ops.image")
CLASS_PARTS = (
    "layers",
    "models",
    "losses",
    "metrics",
    "schedules",
    "optimizers",
    "initializers",
    "regularizers",
    "constraints",
    "data",
    "random",
)
UNLISTED = {
    "interop.CustomScaleLayer": "xpnet.interop.keras.extra_layers",
    "interop.GetItem": "xpnet.interop.keras.extra_layers",
    "interop.LayerScale": "xpnet.interop.keras.extra_layers",
    "interop.OnnxModel": "xpnet.interop.onnx.reading.model",
    "interop.Operator": "xpnet.interop.onnx.reading.model",
    "interop.Resizing": "xpnet.interop.keras.extra_layers",
    "interop.Stack": "xpnet.interop.keras.extra_layers",
    "interop.SteepHardSigmoid": "xpnet.interop.keras.extra_layers",
    "interop.StochasticDepth": "xpnet.interop.keras.extra_layers",
    "losses.FunctionLoss": "xpnet.losses",
    "measures.FromFunction": "xpnet.measures.base",
}
"""The classes that files hold and that have no public name, with the module that has each."""
# Files of release 0.1.0 mean another default axis by "ops.logsumexp".
UNLISTED_FUNCTIONS = {"ops.logsumexp": "row_logsumexp", "ops.functions.logsumexp": "logsumexp"}


def name_of(thing: Any) -> str | None:
    """Return the name of a class or a function of xpnet's, if files may use it."""
    if not is_ours(thing):
        return None
    short, parts = (
        getattr(thing, "__name__", ""),
        CLASS_PARTS if isinstance(thing, type) else FUNCTION_PARTS,
    )
    unlisted = (name for name in UNLISTED if name.endswith(f".{short}"))
    names = (*(f"{part}.{short}" for part in parts), *unlisted, *UNLISTED_FUNCTIONS)
    return next((name for name in names if _find(name) is thing), None)


def built_in(name: str) -> Any:
    """Return the class or the function of xpnet's that has this name."""
    if (found := _find(name)) is not None:
        return found
    raise ModelFileError(
        f"it names {name!r}, which this xpnet does not have. If a newer xpnet wrote it, upgrade."
    )


def _find(name: str) -> Any:
    part, _, short = name.rpartition(".")
    if name in UNLISTED_FUNCTIONS:
        return getattr(importlib.import_module("xpnet.ops.functions"), UNLISTED_FUNCTIONS[name])
    if name in UNLISTED:
        return getattr(importlib.import_module(UNLISTED[name]), short)
    if part not in (*CLASS_PARTS, *FUNCTION_PARTS) or short in ("get", "serialize", "deserialize"):
        return None
    module = importlib.import_module(f"xpnet.{part}")
    found = getattr(module, short) if short in module.__all__ else None
    if isinstance(found, type):
        return found if issubclass(found, Recorded) else None
    return found if part in FUNCTION_PARTS and is_ours(found) else None
