"""What the cells of a column mean. Every source, of any size, is read by these functions.

Training rows settle each column's conventions. New rows are read by those, and a cell that could
also mean something else is refused.
"""

import re
from collections.abc import Mapping
from datetime import date, datetime
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xpnet.data.tables import dates, numbers, zones
from xpnet.data.tables.cells import Cells, Typed, rows_of
from xpnet.data.tables.column import RawColumn
from xpnet.data.tables.conventions import Conventions
from xpnet.data.tables.kinds import are_true_or_false
from xpnet.data.tables.numbers import EITHER
from xpnet.data.tables.options import option
from xpnet.data.tables.table import Kind
from xpnet.data.tables.zones import Times, Zoned

Read: TypeAlias = tuple[NDArray[Any] | Zoned, Conventions]

TRUTHS = {"false": 0, "true": 1, "0": 0, "1": 1, "0.0": 0, "1.0": 1, "no": 0, "yes": 1}
BOOLEANS = ("False", "True")
BIRTH = re.compile(r"(?i)birth|(?<![a-z])(born|dob)(?![a-z])|geb[ou]+r|naissance|nas?ci[mt]")
DATE = re.compile(r"(?i:(?<![a-z])(?<!to.)(date|datum|fecha))(?![a-z])|(?<=[a-z])(?<!To)Date\b")
NEAR = 20
"""How many years from the training dates a serial date may be."""


def read_columns(columns: Mapping[str, RawColumn], kinds: Mapping[str, Kind]) -> dict[str, Read]:
    """Return each column's values, and the conventions by which they were read."""
    marks = Choice("decimal", [columns[name] for name in columns if kinds[name] == "number"])
    orders = Choice("dayfirst", [columns[name] for name in columns if kinds[name] == "date"])
    return {
        name: read_numbers(column, marks)
        if kinds[name] == "number"
        else read_dates(column, orders)
        if kinds[name] == "date"
        else read_text(column)
        for name, column in columns.items()
    }


class Choice:
    """The decimal mark, or the order of day and month: one of two ways to read a table's cells.

    `shown[name]` maps each way to the column's first cell that can only be read so, and `EITHER` to
    the first that has two readings, as 1.200 and 01/02/2024 do.
    """

    def __init__(self, convention: str, columns: list[RawColumn]) -> None:
        self.convention = convention
        self.ways = (".", ",") if convention == "decimal" else (True, False)
        self.shown = {column.name: self.shown_by(column) for column in columns}
        self.in_table = {way for found in self.shown.values() for way in found} - {EITHER}
        self.changed = {
            way
            for column in columns
            for way in self.shown[column.name]
            if way not in (EITHER, getattr(column.trained, convention, None))
        }

    def shown_by(self, column: RawColumn) -> Mapping[Any, str]:
        if self.convention == "decimal":
            return numbers.decimal_marks(column.written)
        return dates.orders(column.written) if column.iso_dates is None else {}

    def settle(self, column: RawColumn, usual: Any, hint: Any, unlikely: Any = None) -> Any:
        """Return the way to read a column, or None if nothing tells and nothing depends on it.

        Args:
            column: The column.
            usual: The way to read cells of this form if no cell tells, or None to refuse them.
            hint: The way that the form suggests, if it is not the form of the training data.
            unlikely: A way that only the column's own cells can prove.
        """
        if (stated := getattr(column.options, self.convention)) is not None:
            return stated
        shown, trained = self.shown[column.name], getattr(column.trained, self.convention, None)
        own = next((way for way in shown if way != EITHER), None)
        in_table = next(iter(self.in_table)) if len(self.in_table) == 1 else None
        if EITHER not in shown:
            return first_of(own, in_table, trained)
        if column.lenient:
            by_form = usual if self.convention == "decimal" and hint is not None else None
            way = first_of(own, in_table, by_form, trained, usual)
        elif trained is None:
            way = first_of(own, in_table, usual)
            way = None if own is None and way == unlikely else way
        else:
            signs = {own} if own is not None else self.changed if self.in_table else {hint}
            new_form = own is None and hint is not None
            doubted = signs - {trained, None} or (new_form and trained == unlikely)
            way = None if doubted else trained
        if way is None:
            raise column.error(shown[EITHER], self.question(trained is not None))
        return way

    def question(self, differs: bool) -> str:
        doubt = "a decimal mark or a thousands mark"
        if self.convention == "dayfirst":
            doubt = "its day or its month first"
        why = (
            "these rows are written unlike the training data" if differs else "no cell tells which"
        )
        first, second = (option(self.convention, way) for way in self.ways)
        return f"may have {doubt}, and {why}. Pass {first} or {second}."


def first_of(*ways: Any) -> Any:
    return next((way for way in ways if way is not None), None)


def read_numbers(column: RawColumn, marks: Choice) -> Read:
    """Read numbers, which must agree in their decimal mark and their unit."""
    data, source = column.data, column.table.conventions.get(column.position)
    decimal = decimal_mark(column, marks)
    found = (numbers.parse(cell, decimal or ".") for cell in column.options.missing)
    either = (
        numbers.parse(cell, ".") or numbers.parse(cell, ",") for cell in column.options.missing
    )
    missing = [each[0] for each in map(first_of, found, either) if each]
    units: dict[str | None, Any]  # Which values have each unit. Typed ones have None.
    if isinstance(data, np.ndarray) and data.dtype.kind != "M":
        values, rows = data, slice(None)
        units = {(source and source.unit) or None: True}
        if column.written and decimal not in column.written[0]:  # Each had a mark for thousands.
            values = np.round(values * 1000)
    else:
        parsed = [number_in(column, cell, decimal or ".") for cell in column.cells.values]
        values, rows = np.array([value for value, _ in parsed]), column.cells.codes  # type: ignore[assignment]
        every = np.array([unit for _, unit in parsed], object)
        units = {unit: every == unit for unit in dict.fromkeys(every)}
    if missing:
        marked = np.array(missing).astype(values.dtype if values.dtype.kind == "f" else float)
        values = np.where(np.isin(values, marked), np.nan, values)
    unit = column.trained.unit if column.trained else next(filter(None, units), "")
    for own, among in units.items():
        if own != unit and (own or unit == "%"):
            check_unit(column, np.where(among, values, np.nan)[rows], own, unit)
    separator = column.table.separator if decimal else None
    conventions = Conventions(decimal=decimal, unit=unit, separator=separator)
    return values[rows].astype(np.float64, copy=False), conventions


def decimal_mark(column: RawColumn, marks: Choice) -> str | None:
    cell, separator = marks.shown[column.name].get(EITHER, ""), column.table.separator
    pointed = "." in cell and "€" not in cell
    if column.lenient:
        usual, hint = pointed and separator != ";", "." if separator in (",", None) else None
        return marks.settle(column, "." if usual else None, hint)  # type: ignore[no-any-return]
    grouped = (
        numbers.grouping_mark(column.present) if cell and isinstance(column.data, Cells) else None
    )
    hint = None
    if column.trained and separator != column.trained.separator:
        hint = {".": ",", ",": "."}.get(grouped or "") or {";": ",", ",": "."}.get(separator or "")
    usual = pointed and separator in (",", " ", None)
    return marks.settle(column, "." if usual else None, hint, grouped)  # type: ignore[no-any-return]


def number_in(column: RawColumn, cell: str, decimal: str) -> tuple[float, str | None]:
    """Return a cell's number and its unit, which is None if the source had typed the number."""
    if not column.options.is_value(cell):
        return np.nan, None
    if not isinstance(cell, Typed):
        if found := numbers.parse(cell, decimal):
            return found
    elif not isinstance(cell.value, bool | datetime):
        return float(cell.value), None
    trained = column.trained
    if trained and (trained.lenient or trained.largest == 1) and cell.lower() in TRUTHS:
        return TRUTHS[cell.lower()], None
    raise column.stray(cell, "number")


def check_unit(column: RawColumn, values: NDArray[Any], own: str | None, unit: str) -> None:
    """Refuse values whose `own` unit is not the column's, unless they can mean only one thing."""
    largest, sizes = (column.trained or Conventions()).largest, np.abs(values)
    wrong, fix = sizes >= 0, f"Convert it, and write it {f'with {unit!r}' if unit else 'bare'}"
    if (
        unit == "%" and not own
    ):  # 0.5 may be 50% or 0.5%. Programs hold fractions, and text does not.
        if column.lenient:
            wrong = (sizes > 1) & isinstance(column.data, Cells)
        else:
            wrong = sizes > (0 if own == "" else min(1, 2 * (largest or 1)))
        fix = "Write it as a percentage, as in 12.5%"
    elif own == "%" and not unit:  # 12.5% is 0.125 if the training data were fractions.
        fractions = largest is not None and np.fmax.reduce(sizes) * 100 > 10 * largest
        wrong = (sizes > 0) & (not fractions and not column.lenient)
        fix = "Write it as there: 12.5% as either 12.5 or 0.125"
    elif not unit and own in tuple(numbers.CURRENCIES):
        return
    if wrong.any():
        has, had = (repr(each) if each else "no unit" for each in (own, unit))
        message = f"has {has}, where {column.others} had {had}. {fix}{{skip}}."
        raise column.error_at(int(wrong.argmax()), message)


def read_dates(column: RawColumn, orders: Choice) -> Read:
    """Read dates and times, on the local clock of the training data."""
    times, conventions = first_of(column.iso_dates, column.data), Conventions()
    if isinstance(times, Cells) or (isinstance(times, np.ndarray) and times.dtype.kind != "M"):
        times, conventions = parse_dates(column, orders)
    if not isinstance(times, Zoned):
        return times.astype("M8[ms]", copy=False), conventions
    if column.trained is None:
        names = zones.zones_fitting(times)
        if len(names) > 1 and names[0][0] in "+-":
            column.notes.append(
                f"The times in {column.name!r} have the offsets of several places. Each keeps its "
                "own clock."
            )
        return times, conventions._replace(zones=names)
    local, unclear = zones.on_clock_of(column.trained.zones, times)
    if unclear.any():
        had = "do not tell which zone they were in" if column.trained.zones else "had none"
        raise column.error_at(
            int(unclear.argmax()),
            f"has a time zone, and the times in the training data {had}. Write it as the clock "
            "there showed it, without an offset{skip}.",
        )
    return local, conventions


def parse_dates(column: RawColumn, orders: Choice) -> tuple[Times, Conventions]:
    """Read dates cell by cell. They must agree in the order of day and month."""
    shown, trained = orders.shown[column.name], column.trained or Conventions()
    told = first_of(column.options.dayfirst, trained.dayfirst) is not None
    if not told and (cell := dates.year_first(column.written)):
        raise column.error(
            cell,
            "may have its year first. If so, write the years with four digits. If not, pass "
            f"{option('dayfirst', True)} or {option('dayfirst', False)}.",
        )
    separator = next((dates.separator_in(cell) for cell in shown.values()), None)
    usual = True if dates.separator_in(shown.get(EITHER, "")) == "." else None  # As in 01.03.2024.
    dayfirst = orders.settle(column, usual, usual if separator != trained.separator else None)
    if (cell := shown.get(not dayfirst)) is not None:
        first = "day" if dayfirst else "month"
        raise column.error(cell, f"cannot have its {first} first like the rest. Mend it{{skip}}.")
    latest = latest_date(column)
    moments = [date_in(column, cell, bool(dayfirst), latest) for cell in column.cells.values]
    times = rows_of(zones.from_datetimes(moments), column.cells.codes)
    return times, Conventions(dayfirst=dayfirst, separator=separator)


def latest_date(column: RawColumn) -> date:
    """Return the last day that a date with a two-digit year may stand for."""
    if column.lenient:
        return dates.LATEST
    today, last_year = dates.today(), column.trained and column.trained.last_year
    if BIRTH.search(column.name):
        return min(today, date(last_year or today.year, 12, 31))
    if not last_year:
        years = dates.short_years(column.written)
        last_year = dates.last_year_for(years)
        if doubtful := [year for year in years if 0 < 2000 + year - today.year <= dates.AHEAD]:
            year = last_year - (last_year - max(doubtful)) % 100
            column.notes.append(
                f"In {column.name!r}, the year {max(doubtful)} is read as {year}. If that is "
                "wrong, write the years with four digits."
            )
    return date(last_year, 12, 31)


def date_in(column: RawColumn, cell: str, dayfirst: bool, latest: date) -> datetime | None:
    if not column.options.is_value(cell):
        return None
    value = cell.value if isinstance(cell, Typed) else dates.parse(cell, dayfirst, latest)
    if isinstance(value, datetime):
        return value
    if (
        column.trained and column.trained.years
    ):  # A spreadsheet shows a date's number if unformatted.
        first, last = column.trained.years
        found = (
            (value, "") if value is not None else numbers.parse(cell, "," if "," in cell else ".")
        )
        if found and not found[1] and dates.is_serial(float(found[0]), first - NEAR, last + NEAR):
            return dates.from_serial(float(found[0])).item()  # type: ignore[no-any-return]
    raise column.stray(cell, "date")


def serial_dates(column: RawColumn, values: NDArray[np.float64]) -> NDArray[Any] | None:
    """Return training numbers as dates, if their name and size say that they are Excel's."""
    if not DATE.search(column.name):
        return None
    ends = (np.fmin.reduce(values), np.fmax.reduce(values))
    if not all(dates.is_serial(end, 1990, 2050) for end in ends):
        return None
    column.notes.append(
        f"{column.name!r} is read as Excel's serial dates, so {ends[0]:g} is "
        f"{dates.from_serial(ends[0]).astype('M8[D]')}. For amounts, pass "
        f"{option('numeric', column.name)}."
    )
    return dates.from_serial(values)


def read_text(column: RawColumn) -> Read:
    """Read categories. Codes get their zeros back, and booleans have one spelling."""
    cells, missing = column.cells.values, {"", *column.options.missing}
    conventions = column.trained or text_conventions(column.present)
    if column.lenient and not conventions.width:  # Such a model goes by the new rows.
        plain = all(cell in missing or cell.lower() in ("true", "false") for cell in cells)
        width = int(numbers.are_codes(column.present))
        conventions = Conventions(width=width, booleans=BOOLEANS if plain else ())
    width, booleans = conventions.width, conventions.booleans

    def text(cell: str) -> str | None:
        if (width or booleans == BOOLEANS) and not column.options.is_value(cell):
            return None
        if width and cell.isdecimal():
            cell = cell.zfill(width)
        elif booleans and (truth := TRUTHS.get(cell.lower())) is not None:
            is_other = cell.lower() != booleans[truth].lower()
            cell = booleans[truth] if is_other or booleans == BOOLEANS else cell
        elif booleans == BOOLEANS:
            raise column.stray(cell, "boolean")
        return None if cell in missing else str(cell)

    values = [None if cell in missing else text(cell) for cell in cells]
    return np.array(values, object).take(column.cells.codes), conventions


def text_conventions(cells: list[str]) -> Conventions:
    if cells and numbers.are_codes(cells):
        return Conventions(width=len(cells[0]) if numbers.one_width(cells) else 1)
    if are_true_or_false(cells):
        return Conventions(booleans=BOOLEANS)
    spellings = {cell.lower(): str(cell) for cell in cells} if len(cells) <= 8 else {}
    for pair in (("no", "yes"), ("0", "1")):
        if spellings.keys() == set(pair):
            return Conventions(booleans=tuple(spellings[word] for word in pair))
    return Conventions()
