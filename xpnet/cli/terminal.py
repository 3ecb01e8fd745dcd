"""Printing, with control characters escaped: results to stdout, and all else to stderr."""

import errno
import io
import json
import math
import os
import re
import sys
from collections.abc import Mapping
from typing import Any

from xpnet._base.text import escape_controls

_VALUE = r"""(?:'[^']*'|"[^"]*"|\w+)"""
_BOTH_SPELLINGS = re.compile(rf"\b\w+={_VALUE} \((--[\w-]+(?: {_VALUE})?)\)")
_noted: set[str] = set()


def prepare() -> None:
    """Write UTF-8 to pipes and files, and never fail on a letter that a terminal lacks."""
    _noted.clear()
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")


def print_result(text: str) -> None:
    """Print a result."""
    print("\n".join(map(escape_controls, text.split("\n"))), flush=True)


def print_message(text: str) -> None:
    """Print what is not a result. An option that is spelled for Python too loses that spelling."""
    print(escape_controls(_BOTH_SPELLINGS.sub(r"\1", text)), file=sys.stderr, flush=True)


def print_note(text: str) -> None:
    """Print a note, unless it has come as a warning already."""
    if text not in _noted:
        _noted.add(text)
        print_message(f"Note: {text}")


def is_closed_pipe(error: BaseException) -> bool:
    """Recognise Windows's error for a closed pipe, and stop writing. Typer does so elsewhere."""
    invalid = error.args == (errno.EINVAL, os.strerror(errno.EINVAL))
    if os.name != "nt" or not invalid or getattr(error, "filename", None):
        return False
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return True


def print_error(error: BaseException) -> None:
    """Print an error's message."""
    text = str(error)
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}." if error.filename else error.strerror
    for line in f"Error: {text or 'There is not enough memory.'}".split("\n"):
        print_message(line)


def print_json(values: Mapping[str, Any]) -> None:
    """Print strict JSON, in which a score that is not finite is null."""

    def strict(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: strict(each) for key, each in value.items()}
        return None if isinstance(value, float) and not math.isfinite(value) else value

    print_result(json.dumps(strict(values), indent=2))


def print_scores(columns: Mapping[str, Mapping[str, float]]) -> None:
    """Print a row for each score. With several columns, each has a heading."""
    names = list(next(iter(columns.values())))
    rows = [["", *columns]] * (len(columns) > 1)
    for name in names:
        values = (scores.get(name, math.nan) for scores in columns.values())
        digits = ".4f" if name.endswith(("accuracy", "r2")) else ".5g"
        rows.append([name, *(format(v, ",.0f" if 1e4 <= v < 1e9 else digits) for v in values)])
    width = max(map(len, names))
    for name, *cells in rows:
        print_result(name.ljust(width) + "".join(cell.rjust(13) for cell in cells))
