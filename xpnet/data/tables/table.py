"""Named, typed columns that remember where they came from."""

import dataclasses
import functools
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xpnet._base.arguments import suggestion
from xpnet._base.text import first_few
from xpnet.data.tables.conventions import Conventions, conventions_of
from xpnet.data.tables.zones import Zoned
from xpnet.errors import DataError

Kind: TypeAlias = Literal["number", "date", "text"]
Layout: TypeAlias = Mapping[str, Any]

KINDS: dict[str, Kind] = {"f": "number", "M": "date", "O": "text"}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Table:
    """What `read_table` returns. `table[name]` is a NumPy array of one of three kinds.

    | Kind     | Type             | A missing value |
    |----------|------------------|-----------------|
    | "number" | float64          | NaN             |
    | "date"   | datetime64[ms]   | NaT             |
    | "text"   | objects, all str | None            |

    Args:
        columns: The array of each column, by name.
        source: The file's name, or words such as "the data frame".
        lines: Where each row starts in the source, counting from 1.
        unit: What `lines` counts: "line" for a text file, and "row" for other sources.
        header: Whether the source named the columns. If not, they are "column 1", "column 2" and so
            on.
        notes: What the user should be told about how the source was read.
        missing: The values that were stated to mean "no value".
        padded: The columns of numbers that the source writes with two digits, as 01.
        conventions: How each column was read: its decimal mark, unit, time zone and so on.
        zoned: For each column of times with a zone, their offsets from UTC.
        keep_totals: Whether rows that are sums were kept. They are then kept in new rows too.
        emptied: The `lines` of totals and repeated headers among new rows, which have no values.
    """

    columns: Mapping[str, NDArray[Any]]
    source: str
    lines: NDArray[np.int64]
    unit: str = "line"
    header: bool = True
    notes: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    padded: frozenset[str] = frozenset()
    conventions: Mapping[str, Conventions] = dataclasses.field(default_factory=dict)
    zoned: Mapping[str, Zoned] = dataclasses.field(default_factory=dict)
    keep_totals: bool = False
    emptied: tuple[int, ...] = ()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickle a table. One from version 0.1.0 has a single `spelling` for all its columns."""
        if (spelling := state.pop("spelling", None)) is not None:
            state["conventions"] = {
                name: conventions_of(spelling, name)._replace(zones=(), lenient=False)
                for name in state["columns"]
            }
            state |= {"missing": tuple(spelling.get("missing", ())), "zoned": {}}
        vars(self).update(state)

    @property
    def names(self) -> list[str]:
        """The columns' names, in order."""
        return list(self.columns)

    @functools.cached_property
    def kinds(self) -> dict[str, Kind]:
        """The kind of each column, by name: "number", "date" or "text"."""
        return {name: KINDS[values.dtype.kind] for name, values in self.columns.items()}

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return len(self), len(self.columns)

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: object) -> bool:
        return name in self.columns

    def __getitem__(self, column: str | int) -> NDArray[Any]:
        return self.columns[self.find(column)]

    def __repr__(self) -> str:
        return f"<Table of {len(self):,} rows from {self.source}: {first_few(self.columns)}>"

    def find(self, column: str | int) -> str:
        """Return a column's exact name, or raise `DataError` if there is no such column.

        Args:
            column: A name in any letter case, or a position from 1.
        """
        if isinstance(column, str) and (name := match(column, self.columns)) is not None:
            return name
        if str(column).isdecimal() and 1 <= int(column) <= len(self.columns):
            return self.names[int(column) - 1]
        choices = f"one of {first_few(self.columns)}, or " if self.header else ""
        raise DataError(
            f"{self.source} has no column {column!r}.{suggestion(str(column), self.columns)} "
            f"Give {choices}a position from 1 to {len(self.columns)}."
        )

    def is_missing(self, column: str | int) -> NDArray[np.bool_]:
        """Return a mask of the rows that have no value in a column.

        Args:
            column: A name in any letter case, or a position from 1.
        """
        values = self[column]
        absent = np.equal(values, np.array(None)) if values.dtype == object else np.isnan(values)
        return np.asarray(absent)

    def where(self, row: int, column: str | None = None) -> str:
        """Name a row or a cell for a message, as in "ages.csv, line 7, column 'age'".

        Args:
            row: The row's number in this table, counted from 0.
            column: The column's name, to name one cell.
        """
        return place(self.source, self.unit, int(self.lines[row]), column)

    def take(self, rows: ArrayLike | slice) -> Self:
        """Return a table with only some rows. They keep their `lines`.

        Args:
            rows: Row numbers counted from 0, a mask or a slice.
        """
        index = rows if isinstance(rows, slice) else np.atleast_1d(rows)
        if not isinstance(index, slice) and not index.size:
            index = slice(0)
        columns = {name: values[index] for name, values in self.columns.items()}
        zoned = {name: times.take(index) for name, times in self.zoned.items()}
        return dataclasses.replace(self, columns=columns, lines=self.lines[index], zoned=zoned)

    def drop(self, *columns: str | int) -> Self:
        """Return the table without some columns.

        Args:
            *columns: Names in any letter case, or positions from 1.
        """
        dropped = {self.find(column) for column in columns}
        kept = {name: values for name, values in self.columns.items() if name not in dropped}
        return dataclasses.replace(self, columns=kept)

    def as_written(self, name: str) -> Self:
        """Return the table with a `padded` column as the text that the source has, such as "01".

        Args:
            name: The column's exact name. If it is not in `padded`, nothing changes.
        """
        if name not in self.padded:
            return self
        text = np.array([None if n != n else f"{n:02.0f}" for n in self[name].tolist()], object)
        conventions = {**self.conventions, name: Conventions(width=2)}
        columns, padded = {**self.columns, name: text}, self.padded - {name}
        return dataclasses.replace(self, columns=columns, conventions=conventions, padded=padded)

    def layout(self, used: Iterable[str] | None = None, target: str | None = None) -> Layout:
        """Describe this table in plain values, for `read_table(new_rows, like=layout)`.

        The `used` columns and the `target` are read with the kinds and conventions that they have
        here. Other columns are not checked.

        Args:
            used: The names of the columns that new rows must have. By default all.
            target: The name of a column that new rows may lack.
        """
        kinds = self.kinds
        wanted = set(kinds if used is None else used) | {target}
        conventions = {
            name: self.conventions.get(name, Conventions()).with_range(values).plain()
            for name, values in self.columns.items()
            if name in wanted
        }
        return {
            "names": self.names,
            "kinds": [kind if name in wanted else None for name, kind in kinds.items()],
            "target": target,
            "header": self.header,
            "missing": list(self.missing),
            "keep_totals": self.keep_totals,
            "conventions": {name: each for name, each in conventions.items() if each},
        }

    def follows(self, layout: Layout) -> bool:
        """Tell whether the table is already as `read_table(table, like=layout)` would return it.

        Args:
            layout: The `layout` of a table of training rows.
        """
        return list(self.missing) == layout.get("missing") and all(
            self.kinds.get(name) == kind
            and self.conventions.get(name, Conventions()).without_range()
            == conventions_of(layout, name).without_range()
            for name, kind in zip(layout["names"], layout["kinds"], strict=True)
            if kind and (name in self.columns or name != layout["target"])
        )


def numbered(count: int) -> list[str]:
    """Return the names of columns that have no header."""
    return [f"column {position}" for position in range(1, count + 1)]


def match(name: str, names: Iterable[str]) -> str | None:
    """Return `name` if it is in `names`, or else the only one that differs in case and spacing."""
    if name in names:
        return name
    close = [each for each in names if normalized_name(each) == normalized_name(name)]
    return close[0] if len(close) == 1 else None


def normalized_name(name: str) -> str:
    """Return what is left of a name without letter case, spaces and underscores."""
    return "".join(unicodedata.normalize("NFKC", name).replace("_", " ").casefold().split())


def place(source: str, unit: str, line: int, column: str | None = None) -> str:
    """Name a line or a cell for a message."""
    return f"{source}, {unit} {line}" + ("" if column is None else f", column {column!r}")
