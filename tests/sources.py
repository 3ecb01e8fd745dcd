"""Walking xpnet's own classes."""

import importlib

# `import xpnet` leaves these for later.
LAZY = ("applications", "auto", "data.encoding", "data.images", "interop.keras", "interop.onnx")


def our_subclasses(kind):
    """Return every class of xpnet's that derives from `kind`."""
    for name in LAZY:
        importlib.import_module(f"xpnet.{name}")
    found, pending = {}, [kind]
    while pending:
        children = [c for c in pending.pop().__subclasses__() if c.__module__.startswith("xpnet.")]
        found |= dict.fromkeys(children)
        pending += children
    return list(found)
