"""Errors and warnings that point to the user's own lines, and leave xpnet's frames out."""

import contextlib
import functools
import os
import re
import sys
import warnings
from collections.abc import Callable, Container
from types import FrameType, TracebackType
from typing import Any, TypeVar, cast

from xpnet._base.job import role
from xpnet._base.porting import unknown_argument

F = TypeVar("F", bound=Callable[..., Any])

_UNEXPECTED = re.compile(r"got an unexpected keyword argument '(\w+)'")


def is_internal(frame: FrameType) -> bool:
    """Tell whether a frame runs xpnet's code, or that which `with` calls it through."""
    ours = (os.path.dirname(os.path.dirname(__file__)) + os.sep, contextlib.__file__)
    return frame.f_code.co_filename.startswith(ours)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the user's own line: the nearest caller outside this package."""
    if role.silent:
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and is_internal(frame):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def entry_point(function: F) -> F:
    """Mark a function that users call. Its errors leave out xpnet's frames."""

    @functools.wraps(function)
    def hidden_frames(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            constructs = function.__name__ == "__call__" and isinstance(args[0], type)
            _explain_keyword(error, args[0] if constructs else function, kwargs)
            shorten(error)
            raise error  # Set XPNET_TRACEBACK=full to see xpnet's own frames.

    # Without this mark, TensorFlow rewrites the source of whatever is called in `Dataset.map`.
    vars(hidden_frames)["autograph_info__"] = None
    return cast("F", hidden_frames)


def shorten(error: Exception) -> None:
    """Take xpnet's frames out of a traceback, unless the user has asked for them."""
    if os.environ.get("XPNET_TRACEBACK") != "full":
        error.__traceback__ = _outside_xpnet(error.__traceback__)


def _explain_keyword(error: Exception, called: Any, given: Container[str]) -> None:
    """Where Python refused a keyword of xpnet's function or class, say what to write."""
    found = isinstance(error, TypeError) and _UNEXPECTED.search(str(error))
    ours = called.__module__.startswith("xpnet.") and not _outside_xpnet(error.__traceback__)
    if found and ours and found[1] in given:
        error.args = unknown_argument(called, found[1]).args


def _outside_xpnet(entry: TracebackType | None) -> TracebackType | None:
    kept = []
    while entry:
        if not is_internal(entry.tb_frame):
            kept.append(entry)
        entry = entry.tb_next
    for each in reversed(kept):
        entry = TracebackType(entry, each.tb_frame, each.tb_lasti, each.tb_lineno)
    return entry
