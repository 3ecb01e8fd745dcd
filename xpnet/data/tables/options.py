"""The choices that a caller can make about how a table is read."""

import dataclasses
from collections.abc import Collection, Iterable
from typing import Any

from xpnet._base.arguments import flag, integer
from xpnet.data.tables.numbers import is_blank, parse
from xpnet.data.tables.table import Layout

SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclasses.dataclass
class ReadOptions:
    """The arguments of `read_table`, checked."""

    missing: Collection[Any]
    text: Collection[str | int]
    numeric: Collection[str | int]
    header: bool | None
    separator: str | None
    decimal: str | None
    dayfirst: bool | None
    encoding: str | None
    sheet: str | int | None
    skip: Collection[int]
    keep_totals: bool
    like: Layout

    def __post_init__(self) -> None:
        marks = [*several(self.missing), *self.like.get("missing", ())]
        self.missing = list(dict.fromkeys(str(mark).strip() for mark in marks))
        self.text, self.numeric = several(self.text), several(self.numeric)
        self.skip = {integer(line, "A line in skip") for line in several(self.skip)}
        for name in ("header", "dayfirst", "keep_totals"):
            if getattr(self, name) is not None:
                setattr(self, name, flag(getattr(self, name), name))
        self.keep_totals = self.keep_totals or self.like.get("keep_totals", False)
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.separator is not None:
            self.separator = SEPARATOR_NAMES.get(self.separator, self.separator)
            if len(self.separator) != 1 or self.separator in '"\r\n':
                raise ValueError(
                    f"separator must be one character, 'tab' or 'space', not {self.separator!r}."
                )

    def is_value(self, cell: str) -> bool:
        """Tell whether a cell among numbers or dates holds a value."""
        return cell not in self.missing and not is_blank(cell)

    def missing_numbers(self) -> list[float]:
        """Return the marks in `missing` that are numbers, under either decimal mark."""
        parsed = (parse(mark, ".") or parse(mark, ",") for mark in self.missing)
        return [number for number, _ in filter(None, parsed)]


def several(value: Any) -> list[Any]:
    """Return a list, given a list, one value or None."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def option(name: str, value: Any) -> str:
    """Spell an option for both Python and the command line."""
    if isinstance(value, bool):
        return f"{name}={value} (--{'' if value else 'no-'}{name.replace('_', '-')})"
    plain = isinstance(value, int) or value.isidentifier()
    return f"{name}={value!r} (--{name.replace('_', '-')} {value if plain else repr(value)})"
