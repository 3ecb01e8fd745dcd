"""The options of `read_table`, which every command that takes data shares."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

MOST_SKIPPED = 1_000_000


def _option(kind: Any, help: str, metavar: str | None = None) -> Any:
    return Annotated[kind | None, Option(help=help, metavar=metavar, show_default=False)]


OPTIONS = {
    "missing": _option(list[str], "A value that means 'no value'. May be repeated.", "VALUE"),
    "text": _option(list[str], "Read a column as categories. May be repeated.", "COLUMN"),
    "numeric": _option(list[str], "Read codes such as 007 as numbers. May be repeated.", "COLUMN"),
    "header": _option(bool, "Whether the first row holds the columns' names."),
    "separator": _option(str, "What stands between cells: a character, tab or space.", "CHAR"),
    "decimal": _option(str, "The decimal mark: '.' or ','.", "MARK"),
    "dayfirst": _option(bool, "Whether 01/02/2024 is in February."),
    "encoding": _option(str, "The file's encoding, such as cp1250.", "NAME"),
    "sheet": _option(str, "A workbook's sheet, by name or position.", "SHEET"),
    "skip": _option(list[str], "Lines to leave out, such as 1-3,57.", "LINES"),
    "keep_totals": _option(bool, "Keep rows that are the sums of other rows."),
}


def with_table_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the options in place of a command's `**reading`, and pass on those given."""

    @functools.wraps(command)
    def run(**values: Any) -> None:
        if values["skip"]:
            values["skip"] = parse_line_ranges(",".join(values["skip"]))
        unset = [name for name in OPTIONS if values[name] in (None, [])]
        command(**{name: value for name, value in values.items() if name not in unset})

    *own, _ = inspect.signature(command).parameters.values()
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in OPTIONS.items()
    ]
    run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in (*own, *shared)}
    return run


def parse_line_ranges(text: str) -> list[int]:
    """Read "1-3,57" as 1, 2, 3 and 57."""
    lines: list[int] = []
    for part in text.split(","):
        found = re.fullmatch(r"([0-9]+)(?:-([0-9]+))?", part.strip())
        first, last = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
        if not 1 <= first <= last < first + MOST_SKIPPED - len(lines):
            raise ValueError(
                f"--skip takes up to {MOST_SKIPPED:,} lines, counted from 1, as in 1-3,57. "
                f"It cannot take {part!r}."
            )
        lines += range(first, last + 1)
    return lines
