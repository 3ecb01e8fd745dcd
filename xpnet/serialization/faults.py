"""One kind of error for whatever is wrong with a file's description."""

import contextlib
import os
from collections.abc import Iterator

from xpnet._base.text import escape_controls
from xpnet.errors import ModelFileError
from xpnet.storage.atomic import PathLike


@contextlib.contextmanager
def refusing(path: PathLike) -> Iterator[None]:
    """Report whatever a file's description leads to as a fault of that file."""
    try:
        yield
    except Exception as error:
        cause = None if isinstance(error, ModelFileError | RecursionError) else error
        raise ModelFileError(f"Cannot load {os.fspath(path)!r}: {reason(error)}") from cause


def reason(error: Exception) -> str:
    """Say what went wrong, with none of a file's text left for a terminal to act on."""
    if isinstance(error, RecursionError):
        return "it is nested too deeply."
    text = str(error) if isinstance(error, ModelFileError) else f"{type(error).__name__}: {error}"
    return escape_controls(text[:1000])
