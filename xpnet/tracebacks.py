"""Tracebacks that show the user's own lines, without xpnet's frames between them."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import Any, TypeVar, cast

from xpnet.errors import is_internal
from xpnet.porting import unknown_argument

F = TypeVar("F", bound=Callable[..., Any])


def entry_point(function: F) -> F:
    """Mark a function that users call. Its errors leave out xpnet's frames."""

    @functools.wraps(function)
    def hidden_frames(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            _explain_arguments(error, function, kwargs)
            if os.environ.get("XPNET_TRACEBACK") == "full":
                raise
            error.__traceback__ = _outside_xpnet(error.__traceback__)
            raise error  # Set XPNET_TRACEBACK=full to see xpnet's own frames.

    return cast("F", hidden_frames)


def _explain_arguments(
    error: Exception, function: Callable[..., Any], given: Iterable[str]
) -> None:
    """Where Python refused a keyword before `function` began, say what to write."""
    if isinstance(error, TypeError) and error.__traceback__ and not error.__traceback__.tb_next:
        known = inspect.signature(function).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in known.values())
        if not takes_any and (unknown := [name for name in given if name not in known]):
            error.args = unknown_argument(function.__name__, unknown[0], known).args


def _outside_xpnet(entry: TracebackType | None) -> TracebackType | None:
    kept = []
    while entry:
        if not is_internal(entry.tb_frame):
            kept.append(entry)
        entry = entry.tb_next
    for each in reversed(kept):
        entry = TracebackType(entry, each.tb_frame, each.tb_lasti, each.tb_lineno)
    return entry
