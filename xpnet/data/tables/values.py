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
from xpnet.data.tables.cells import Cells, Percentage, Typed, rows_of
from xpnet.data.tables.choice import Choice, first_of
from xpnet.data.tables.column import RawColumn
from xpnet.data.tables.conventions import Conventions
from xpnet.data.tables.kinds import TRUTHS, are_true_or_false, serial_in
from xpnet.data.tables.numbers import EITHER
from xpnet.data.tables.options import option
from xpnet.data.tables.table import Kind
from xpnet.data.tables.zones import Times, Zoned

Read: TypeAlias = tuple[NDArray[Any] | Zoned, Conventions]

BOOLEANS = ("False", "True")
BIRTH = re.compile(r"(?i)birth|(?<![a-z])(born|dob)(?![a-z])|geb[ou]+r|naissance|nas?ci[mt]")
DATE = re.compile(
    r"(?i:(?<![a-z])(?<!to.)(date(time)?|datum|fecha))(?![a-z])|(?<=[a-z])(?<!To)Date\b"
)
AS_OF = re.compile(r"(?i)[a-z][\W_]+(at|on|by|per|since|until|before|after)[\W_].*date")
"""The name of an amount, such as "salary at hire date"."""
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


def read_numbers(column: RawColumn, marks: Choice) -> Read:
    """Read numbers, which must agree in their decimal mark and their unit."""
    data, source = column.data, column.table.conventions.get(column.position)
    decimal = decimal_mark(column, marks)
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
    if missing := column.options.missing_numbers():
        precision = values.dtype if values.dtype.kind == "f" else float  # -9.9 in float32 differs.
        values = np.where(np.isin(values, np.array(missing, precision)), np.nan, values)
    unit = column.trained.unit if column.trained else next(filter(None, units), "")
    for own, among in units.items():
        if own != unit and (own or unit == "%"):
            check_unit(column, np.where(among, values, np.nan)[rows], own, unit)
    separator = column.table.separator if decimal or column.table.separator in (";", "\t") else None
    fractions = unit == "%" and not column.written
    conventions = Conventions(decimal, unit, fractions, separator=separator)
    return values[rows].astype(np.float64, copy=False), conventions


def decimal_mark(column: RawColumn, marks: Choice) -> Any:
    """Settle a column's decimal mark. Where commas separate cells, a point is the usual one."""
    cell, separator = marks.shown[column.name].get(EITHER, ""), column.table.separator
    if column.lenient:
        usual = "." if "." in cell and "€" not in cell and separator != ";" else None
        return marks.settle(column, usual, usual if separator in (",", None) else None)
    grouping, hint = None, None
    if cell and isinstance(column.data, Cells):
        grouping = numbers.grouping_mark(column.present)
    if column.trained and separator != column.trained.separator:
        by_separator = {";": ",", ",": "."}.get(separator or "")
        hint = {".": ",", ",": "."}[grouping] if grouping else by_separator
        separator = separator or column.trained.separator
    pointed = "." in cell and numbers.unit_of(cell) not in numbers.OTHER_CURRENCIES
    usual = "." if pointed and separator in (",", " ", None) else None
    return marks.settle(column, usual, hint, unlikely=grouping)


def number_in(column: RawColumn, cell: str, decimal: str) -> tuple[float, str | None]:
    """Return a cell's number and its unit, which is None for a bare number that came typed."""
    if not column.options.is_value(cell):
        return np.nan, None
    if not isinstance(cell, Typed):
        if found := numbers.parse(cell, decimal):
            return found
    elif not isinstance(cell.value, bool | datetime):
        return float(cell.value), "%" if isinstance(cell.value, Percentage) else None
    trained = column.trained
    if trained and (trained.lenient or trained.largest == 1) and cell.lower() in TRUTHS:
        return TRUTHS[cell.lower()], None
    raise column.stray(cell, "number")


def check_unit(column: RawColumn, values: NDArray[Any], own: str | None, unit: str) -> None:
    """Refuse values whose `own` unit is not the column's, unless they can mean only one thing."""
    trained = column.trained or Conventions()
    largest, sizes = trained.largest, np.abs(values)
    wrong, fix = sizes >= 0, f"Convert it, and write it {f'with {unit!r}' if unit else 'bare'}"
    if unit == "%" and not own:
        # 0.5 may be 50% or 0.5%. Programs hold percentages as fractions, and text may do either.
        if column.lenient:
            wrong = (sizes > 1) & isinstance(column.data, Cells)
        elif own == "" and not trained.fractions:
            wrong = sizes > 0
        else:
            usual = largest or 1
            wrong = sizes > (2 * usual if usual > 1 else min(1, 2 * usual))
        fix = "Write it as a percentage, as in 12.5%"
    elif own == "%" and not unit:  # 12.5% is 0.125 if the training data were fractions.
        fractions = largest is not None and np.fmax.reduce(sizes) * 100 > 10 * largest
        wrong = (sizes > 0) & (not fractions and not column.lenient)
        fix = "Write it as there: 12.5% as either 12.5 or 0.125"
    elif not unit and own in numbers.CURRENCIES:
        return
    if wrong.any():
        has, had = (repr(each) if each else "no unit" for each in (own, unit))
        message = f"has {has}, where {column.others} had {had}. {fix}{column.as_text}{{skip}}."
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
        if zones.are_several_places(names):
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
    is_new_form = separator != trained.separator and not column.lenient
    dayfirst = orders.settle(column, usual, usual if is_new_form else None)
    if (cell := shown.get(not dayfirst)) is not None:
        first = "day" if dayfirst else "month"
        raise column.error(cell, f"cannot have its {first} first like the rest. Mend it{{skip}}.")
    latest = latest_date(column)
    moments = moments_in(column, bool(dayfirst), latest or dates.LATEST)
    last_year = latest.year if latest else None
    return (
        rows_of(zones.from_datetimes(moments), column.cells.codes),
        Conventions(dayfirst=dayfirst, separator=separator, last_year=last_year),
    )


def latest_date(column: RawColumn) -> date | None:
    """Return the last day that a date with a two-digit year may stand for, if there are any."""
    if column.lenient:
        return dates.LATEST
    if not (years := dates.short_years(column.written)):
        return None
    today, trained = dates.today(), column.trained or Conventions()
    if trained.years and not trained.last_year:
        raise column.error(
            next(iter(years.values())),
            "may be in either of two centuries, as the training data span {} to {}. Write the "
            "year with four digits{{skip}}.".format(*trained.years),
        )
    if BIRTH.search(column.name):
        return min(today, date(trained.last_year or today.year, 12, 31))
    if trained.last_year:
        return date(trained.last_year, 12, 31)
    last_year = dates.last_year_for(years)
    if doubtful := [year for year in years if 0 < 2000 + year - today.year <= dates.AHEAD]:
        year = dates.full_year(max(doubtful), last_year)
        column.notes.append(
            f"In {column.name!r}, the year {max(doubtful)} is read as {year}. If that is "
            "wrong, write the years with four digits."
        )
    return date(last_year, 12, 31)


def moments_in(column: RawColumn, dayfirst: bool, latest: date) -> list[datetime | None]:
    """Read each different cell. A spreadsheet shows a date that has no format as its number."""
    cells = column.cells.values
    moments: list[datetime | None] = [None] * len(cells)
    others = []
    for n, cell in enumerate(cells):
        if column.options.is_value(cell):
            value = cell.value if isinstance(cell, Typed) else dates.parse(cell, dayfirst, latest)
            if isinstance(value, datetime):
                moments[n] = value
            else:
                others.append(n)
    if not others:
        return moments
    years = column.trained.years if column.trained else {each.year for each in moments if each}
    first, last = min(years, default=9999) - NEAR, max(years, default=0) + NEAR
    serials = [serial_in(cells[n], first, last, column.table.epoch) for n in others]
    if None in serials:
        raise column.stray(cells[others[serials.index(None)]], "date")
    for n, moment in zip(others, dates.from_serial(serials).tolist(), strict=True):
        moments[n] = moment
    column.notes.append(
        f"The numbers in {column.name!r} are read as Excel's serial dates, so {cells[others[0]]} "
        f"is {moments[others[0]]:%Y-%m-%d}."
    )
    return moments


def serial_dates(column: RawColumn, values: NDArray[np.float64]) -> NDArray[Any] | None:
    """Return training numbers as dates, if their name and size say that they are Excel's."""
    if not DATE.search(column.name) or AS_OF.search(column.name):
        return None
    days = values + column.table.epoch
    ends = (np.fmin.reduce(days), np.fmax.reduce(days))
    if not all(dates.is_serial(end, 1990, 2050) for end in ends):
        return None
    column.notes.append(
        f"{column.name!r} is read as Excel's serial dates, so {np.fmin.reduce(values):g} is "
        f"{dates.from_serial(ends[0]).astype('M8[D]')}. For amounts, pass "
        f"{option('numeric', column.name)}."
    )
    return dates.from_serial(days)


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
