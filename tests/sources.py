"""Walking xpnet's own modules and classes."""

import importlib
from pathlib import Path

import xpnet

ROOT = Path(xpnet.__file__).parent


def modules():
    paths = (path.relative_to(ROOT.parent).with_suffix("") for path in sorted(ROOT.rglob("*.py")))
    return [".".join(path.parts).removesuffix(".__init__") for path in paths]


def our_subclasses(kind):
    """Return every class of xpnet's that derives from `kind`."""
    for module in modules():
        if not module.startswith(("xpnet.__main__", "xpnet.compiler", "xpnet.testing")):
            importlib.import_module(module)
    found, pending = {}, [kind]
    while pending:
        children = [c for c in pending.pop().__subclasses__() if c.__module__.startswith("xpnet.")]
        found |= dict.fromkeys(children)
        pending += children
    return list(found)
