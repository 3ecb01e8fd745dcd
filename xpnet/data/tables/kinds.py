"""Deciding whether a column holds numbers, dates or text, and reading it as that."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet.data.tables import dates, numbers
from xpnet.data.tables.cells import Cells, Column, RawTable, as_cells
from xpnet.data.tables.options import ReadOptions, option
from xpnet.data.tables.table import Kind, place
from xpnet.errors import DataError

BOOLEANS = {"true": "True", "false": "False"}
FEW = 10
"""Up to this many different values, a column may be a list of categories."""


class Converter:
    """Reads the columns of one table, which share a decimal mark and an order of day and month."""

    def __init__(self, raw: RawTable, options: ReadOptions) -> None:
        self.raw, self.options = raw, options
        self.missing = {"", *options.missing}
        found = (numbers.parse(cell, ".") or numbers.parse(cell, ",") for cell in options.missing)
        self.missing_numbers = [value for value, _ in filter(None, found)]
        self.decimal, self.dayfirst = options.decimal, options.dayfirst
        self.units: dict[str, str] = {}
        self.widths: dict[str, int] = {}
        self.padded: set[str] = set()
        self.codes: list[str] = []
        self.marks: dict[str, dict[str, str]] = {}
        self.orders: dict[str, dict[bool | None, str]] = {}

    def is_value(self, cell: str) -> bool:
        return cell not in self.missing and not numbers.is_blank(cell)

    def fault(self, name: str, cells: Cells, cell: str, what: str) -> DataError:
        """Describe the first cell that holds `cell`. "{skip}" in `what` is its option."""
        holds = np.array([value == cell for value in cells.values])[cells.codes]
        line = int(self.raw.lines[holds.argmax()])
        where = place(self.raw.source, self.raw.unit, line, name)
        skip = f", or leave the row out with {option('skip', line)}" * self.raw.skippable
        return DataError(f"{where}: {cell[:60]!r} {what.replace('{skip}', skip)}")

    def convert_iso_dates(self, column: Column) -> Column:
        """Convert a column of ISO dates, which may be a million different ones, in one go."""
        if not isinstance(column, Cells):
            return column
        found = dates.all_iso(["" if cell in self.missing else cell for cell in column.values])
        return column if found is None else found[column.codes]

    def kind(self, name: str, column: Column) -> Kind:
        """Tell what a column holds. Refuse one that holds numbers or dates with a few words."""
        if not isinstance(column, Cells):
            return "date" if column.dtype.kind == "M" else "number"
        values = list(filter(self.is_value, column.values))
        if not values:
            return "number"
        if numbers.are_codes(values):
            self.codes.append(name)
            return "text"
        probes = values[:: 1 + len(values) // 200]
        units = set(map(numbers.unit_of, probes))
        if len(units) == 1 and None not in units and (len(values) > FEW or units == {""}):
            return "number" if len(probes) == len(values) else self.mixed(name, column)
        if 2 * sum(numbers.is_number(p) or dates.is_date(p) for p in probes) < len(probes):
            return "text"
        return self.mixed(name, column)

    def mixed(self, name: str, cells: Cells) -> Kind:
        """Tell a column of numbers or dates from one of codes, some of which look like them."""
        counts = np.bincount(cells.codes, minlength=len(cells.values)).tolist()
        pairs = zip(cells.values, counts, strict=True)
        present = [(cell, count) for cell, count in pairs if self.is_value(cell)]
        dated = 2 * sum(dates.is_date(cell) for cell, _ in present[:20]) > len(present[:20])
        fits: Callable[[str], bool] = dates.is_date if dated else numbers.is_number
        words = {cell: count for cell, count in present if not fits(cell)}
        if not words or len(words) == len(present):
            return "date" if dated else "number"
        share = sum(words.values()) / sum(count for _, count in present)
        if len(present) - len(words) <= FEW:  # Such as 0, 1, 2 and 3+.
            stray = sum(words.values()) <= 2 and share <= 1 / 3
        else:
            stray = len(words) <= 3 or (share <= 0.1 and len(words) <= 2 * FEW)
        if stray:
            raise self.stray(name, cells, next(iter(words)), "date" if dated else "number", True)
        return "text"

    def stray(self, name: str, cells: Cells, cell: str, kind: Kind, guessed: bool) -> DataError:
        """Describe a cell that is not of its column's kind."""
        others = "the other cells" if guessed else "the training data"
        text = f", read the column as categories with {option('text', name)}" * guessed
        return self.fault(
            name,
            cells,
            cell,
            f"is not a {kind} like {others}. Correct it, count it as missing with "
            f"{option('missing', cell[:60])}{text}{{skip}}.",
        )

    def infer_formats(self, columns: dict[str, Column], kinds: dict[str, Kind]) -> None:
        """Learn from the cells that can be read in only one way how to read the others."""
        for name, column in columns.items():
            if isinstance(column, Cells) and kinds[name] != "text":
                cells = list(filter(self.is_value, column.values))
                if kinds[name] == "number":
                    self.marks[name] = numbers.decimal_marks(
                        c for c in cells if c not in column.typed
                    )
                else:
                    self.orders[name] = dates.orders(cells)
        marks = {mark for found in self.marks.values() for mark in found if mark != "either"}
        orders = {order for found in self.orders.values() for order in found if order is not None}
        if self.decimal is None:
            self.decimal = marks.pop() if len(marks) == 1 else self.raw.decimal
        if self.dayfirst is None:
            self.dayfirst = orders.pop() if len(orders) == 1 else self.options.like.get("dayfirst")

    def read(self, name: str, column: Column, kind: Kind, guessed: bool) -> NDArray[Any]:
        """Return a column as `Table` holds it."""
        if kind == "text":
            return self.text(name, as_cells(column))
        if not isinstance(column, Cells) and (column.dtype.kind == "M") != (kind == "date"):
            column = as_cells(column)
        if isinstance(column, Cells):
            parse = self.date_parser if kind == "date" else self.number_parser
            reader = parse(name, column)
            if numbers.are_padded(filter(self.is_value, column.values)):
                self.padded.add(name)
            values = [reader(cell) if self.is_value(cell) else "" for cell in column.values]
            if None in values:
                raise self.stray(name, column, column.values[values.index(None)], kind, guessed)
            typed = "datetime64[ms]" if kind == "date" else "float64"
            column = np.array([None if v == "" else v for v in values], typed)[column.codes]
        if kind == "date":
            return column.astype("datetime64[ms]", copy=False)
        if self.missing_numbers:
            column = np.where(np.isin(column, self.missing_numbers), np.nan, column)
        return column.astype(np.float64, copy=False)

    def text(self, name: str, cells: Cells) -> NDArray[Any]:
        width = self.options.like.get("widths", {}).get(name)
        if width:  # A spreadsheet or a data frame has dropped the zeros that training had.
            padded = [c.zfill(width * (c.isdecimal() and self.is_value(c))) for c in cells.values]
            cells = cells._replace(values=padded)
        values = [None if cell in self.missing else cell for cell in cells.values]
        if width or numbers.are_codes(filter(self.is_value, cells.values)):
            values = [cell if cell and self.is_value(cell) else None for cell in values]
            if numbers.one_width(codes := list(filter(None, values))):
                self.widths[name] = len(codes[0])
        elif all(cell is None or cell.lower() in BOOLEANS for cell in values):
            values = [cell and BOOLEANS[cell.lower()] for cell in values]
        return np.array(values, object).take(cells.codes)

    def number_parser(self, name: str, cells: Cells) -> Callable[[str], float | None]:
        """Return what reads this column's numbers, which must agree in decimal mark and unit."""
        marks, like = self.marks.get(name, {}), self.options.like
        own = next((mark for mark in marks if mark != "either"), None)
        decimal = self.options.decimal or own or self.decimal
        if decimal is None and (cell := marks.get("either")):
            usual = "." in cell and "€" not in cell and self.raw.separator != ";"
            if usual and self.raw.separator in (",", None):
                decimal = "."
            elif (decimal := like.get("decimal") or ("." if usual else None)) is None:
                raise self.fault(
                    name,
                    cells,
                    cell,
                    "may have a decimal mark or a thousands mark. Say which mark is the decimal "
                    f"one: {option('decimal', '.')} or {option('decimal', ',')}.",
                )
        parsed = {cell: numbers.parse(cell, decimal or ".") for cell in cells.values}
        parsed |= {cell: (float(cell), "") for cell in cells.typed if cell}
        trained = name in like.get("names", ())
        units = (each[1] for cell, each in parsed.items() if each and self.is_value(cell))
        usual_unit = like["units"].get(name, "") if trained else next(filter(None, units), "")
        if usual_unit:
            self.units[name] = usual_unit

        def read(cell: str) -> float | None:
            if (found := parsed[cell]) is None:
                return {"true": 1.0, "false": 0.0}.get(cell.lower()) if trained else None
            value, unit = found
            if unit and usual_unit:
                return value if unit == usual_unit else None
            if unit:
                return value if unit in ("%", *numbers.CURRENCIES) else None
            return None if usual_unit == "%" and abs(value) > 1 else value  # 12 among 12%.

        return read

    def date_parser(self, name: str, cells: Cells) -> Callable[[str], Any]:
        """Return what reads this column's dates, which must agree in their order."""
        orders = self.orders.get(name, {})
        own = [order for order in orders if order is not None]
        dayfirst = own[0] if own and self.options.dayfirst is None else self.dayfirst
        told = self.options.dayfirst is not None or self.options.like.get("dayfirst") is not None
        if not told and (cell := dates.year_first(list(filter(self.is_value, cells.values)))):
            raise self.fault(
                name,
                cells,
                cell,
                "may have its year first. If so, write the years with four digits. If not, pass "
                f"{option('dayfirst', True)} or {option('dayfirst', False)}.",
            )
        if dayfirst is None and "." in orders.get(None, "")[:3]:  # As is usual with 01.03.2024.
            dayfirst = True
        if dayfirst is None and None in orders:
            raise self.fault(
                name,
                cells,
                orders[None],
                "may have its day or its month first, and no other date tells which. Pass "
                f"{option('dayfirst', True)} or {option('dayfirst', False)}.",
            )
        if (cell := orders.get(not dayfirst)) is not None:
            first = "day" if dayfirst else "month"
            raise self.fault(
                name, cells, cell, f"cannot have its {first} first like the rest. Mend it{{skip}}."
            )
        return lambda cell: dates.parse(cell, bool(dayfirst))
