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
from xpnet.auto.scores import Scores, score_rows

_VALUE = r"""(?:'[^']*'|"[^"]*"|\w+)"""
_BOTH_SPELLINGS = re.compile(rf"\b\w+=(?:{_VALUE}|\{{.*?\}}) \((--[\w-]+(?: {_VALUE})?)\)")
_MOST_COLUMNS = 8
_BAR = 30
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
        if isinstance(value, list):
            return list(map(strict, value))
        return None if isinstance(value, float) and not math.isfinite(value) else value

    print_result(json.dumps(strict(values), indent=2))


def print_scores(scores: Scores, baseline: Scores | None = None) -> None:
    """Print a row for each score, with its interval. Several targets each get rows of their own."""
    rows = [["", "model", "95% interval", "baseline"]] if baseline else []
    for name, target, value, ends, rival in score_rows(scores, baseline):
        label = name if target is None else escape_controls(f"{name} of {target}")
        interval = " to ".join(_score(name, end) for end in ends)
        rest = [f"95%: {interval}"] if rival is None else [interval, _score(name, rival)]
        rows.append([label, _score(name, value), *rest])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        print_result("    ".join([name.ljust(first), *map(str.rjust, cells, widths)]))


def print_importance(importance: Mapping[str, float], classifies: bool) -> None:
    """Print the columns that matter most, each with a bar."""
    shown = [(escape_controls(name), lost) for name, lost in importance.items() if lost >= 0.001]
    if shown := shown[:_MOST_COLUMNS]:
        loss = "how much worse the probabilities get" if classifies else "the R2 that is lost"
        print_result(f"\nThe columns that matter most, by {loss} when each is shuffled:")
        width = max(len(name) for name, _ in shown)
        for name, lost in shown:
            bar = "#" * round(_BAR * lost / shown[0][1])
            print_result(f"{name:<{width}}  {lost:6.3f}  {bar}".rstrip())


def _score(name: str, value: float) -> str:
    digits = "z.4f" if name.endswith(("accuracy", "r2", "auc")) and value > -1e4 else ".5g"
    return format(value, ",.0f" if 1e4 <= value < 1e9 else digits)
