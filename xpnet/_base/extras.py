"""Importing optional dependencies."""

import importlib
from typing import Any


def need(module: str, extra: str) -> Any:
    """Import `module`, or raise an error that names the extra which installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name is None or error.name.partition(".")[0] != module.partition(".")[0]:
            raise
        raise ModuleNotFoundError(
            f"This needs {error.name}, which comes with xpnet's {extra!r} extra. In a clone of "
            f'xpnet, run: pip install ".[{extra}]"',
            name=error.name,
        ) from None
