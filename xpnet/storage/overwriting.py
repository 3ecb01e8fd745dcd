"""Deciding whether a model may be written to a path. Everything that saves or exports asks here."""

import contextlib
import errno
import os
import re
import warnings
from collections.abc import Iterator

from xpnet._base.arguments import flag
from xpnet._base.tracebacks import warn
from xpnet.storage.atomic import PathLike
from xpnet.storage.claims import written_by_another_rank
from xpnet.storage.formats import describe_foreign

_KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")
_NOT_FOR_KERAS = "Keras cannot read"
_FIX = "Choose another name, or pass overwrite=True (--overwrite) to replace it."


def check_overwrite(path: PathLike, overwrite: bool | None) -> None:
    """Raise `FileExistsError` if there is a file at `path` that must not be replaced.

    `overwrite=None` allows empty files and those that xpnet wrote, `True` any, and `False` none.
    """
    if overwrite is not None and flag(overwrite, "overwrite"):
        return
    name, target = os.fspath(path), os.path.expanduser(path)
    if not os.path.isfile(target):  # Writing refuses folders, devices and pipes.
        return
    if foreign := _foreign_content(target):
        reason = f"xpnet does not recognise it as its own. It is {foreign}"
    elif overwrite is None or written_by_another_rank(target):
        return
    else:
        reason = "it exists, and overwrite=False"
    raise FileExistsError(errno.EEXIST, f"Will not replace {name!r}: {reason}. {_FIX}")


def check_model_path(path: PathLike, overwrite: bool | None) -> None:
    """Check where a model or its weights are about to be saved, in xpnet's own format."""
    name = os.fspath(path)
    if name.lower().endswith(".onnx"):
        raise ValueError(
            f"{name!r} would hold xpnet's own format, and not ONNX. Export the model with "
            "xpnet.interop.to_onnx(model, path), or end the name in .xpnet."
        )
    check_overwrite(path, overwrite)
    if _is_named_for_keras(path):
        warn(
            f"{_NOT_FOR_KERAS} {name!r}, which will hold xpnet's own format. xpnet reads it under "
            "any name; end the name in .xpnet to avoid this warning."
        )


@contextlib.contextmanager
def already_warned(path: PathLike) -> Iterator[None]:
    """Keep `check_model_path` from warning again about this name, inside the block."""
    with contextlib.ExitStack() as stack:
        if _is_named_for_keras(path):  # Otherwise leave the filters alone, which threads share.
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", re.escape(_NOT_FOR_KERAS))
        yield


def _is_named_for_keras(path: PathLike) -> bool:
    return os.fspath(path).lower().endswith(_KERAS_SUFFIXES)


def _foreign_content(path: str) -> str | None:
    """Describe what would be lost with this file, unless it is empty or xpnet's."""
    try:
        if not os.path.getsize(path):
            return None
        with open(path, "rb") as file:
            return describe_foreign(file)
    except FileNotFoundError:  # It has just been removed.
        return None
    except OSError:
        return "a file that cannot be read"
