"""Which rows of a file are totals or subtotals. Arithmetic decides, and their labels help."""

import re

import numpy as np

from xpnet.data.tables import numbers
from xpnet.data.tables.cells import Cells, Column, RawTable, Typed
from xpnet.data.tables.conventions import is_lenient
from xpnet.data.tables.dates import is_date
from xpnet.data.tables.options import ReadOptions
from xpnet.data.tables.sums import Floats, Mask, Rows, Signs, find_totals

MOST_COLUMNS = 24
"""How many columns of a wide table are added up."""
LABEL_COLUMNS = 4
"""A total's label, or the gap in its place, is in one of the first columns."""
TOTAL = re.compile(r"(?i)(grand )?totals?:?|sum:?")
WORDS = (
    *("total", "totals", "subtotal", "sum", "totale", "totales", "totaal", "totalt", "totaux"),
    *("summe", "zwischensumme", "gesamt", "insgesamt", "gesamtsumme", "ergebnis", "gesamtergebnis"),
    *("summa", "suma", "soma", "somma", "somme", "razem", "celkem", "toplam", "yhteensä", "jumlah"),
    *("összesen", "итог", "итого", "всего", "σύνολο", "المجموع", "합계", "소계", "총계"),
    *("合计", "小计", "总计", "合計", "小計", "總計", "総計"),
)
"""In lower case. A total needs none of them, but one whose numbers are few or small may."""


def totals_in(raw: RawTable, options: ReadOptions) -> Mask:
    """Tell for each row whether it is a total."""
    count, width = len(raw.lines), len(raw.columns)
    totals = np.zeros(count, bool)
    if count < 3 or options.keep_totals:
        return totals
    spread = np.linspace(0, width - 1, min(width, MOST_COLUMNS)).round().astype(int)
    amounts = {
        n: amounts_in(raw.columns[n], options) for n in {*spread, *range(width)[:LABEL_COLUMNS]}
    }
    columns = [each for each in amounts.values() if each is not None]
    if columns and not is_lenient(options.like):
        labels = raw.columns[:LABEL_COLUMNS]
        odd = [odd_cells(column, amounts[n]) for n, column in enumerate(labels)]
        worded = [has_word(column) for column in labels if isinstance(column, Cells)]
        signs = Signs(np.any(odd, axis=0), np.any([totals, *worded], axis=0))
        totals = find_totals(columns, signs)
        if are_events(raw.columns, np.flatnonzero(totals & ~signs.worded)):
            totals &= signs.worded
        if totals.any():
            totals |= labelled_alike(labels, totals)
    totals[-1] |= width > 1 and ends_with_total(raw)
    return totals


def amounts_in(column: Column, options: ReadOptions) -> Floats | None:
    """Return a column's numbers, with NaN for its other cells, or None if it has few numbers."""
    if isinstance(column, Cells):
        probes = list(filter(options.is_value, column.values[:: 1 + len(column.values) // 50]))
        if 2 * sum(numbers.unit_of(cell) is not None for cell in probes) <= len(probes):
            return None
        mark = options.decimal or decimal_mark(column.values)
        parsed = (numbers.parse(c, "." if isinstance(c, Typed) else mark) for c in column.values)
        values = np.array([found[0] if found else np.nan for found in parsed])[column.codes]
    else:
        values = np.asarray(column)
    if marks := options.missing_numbers():
        values = np.where(np.isin(values, marks), np.nan, values)
    return None if np.isnan(values).all() else values


def decimal_mark(cells: list[str]) -> str:
    """Guess a column's decimal mark. If all cells are like 1.200, they add up under either."""
    marks = numbers.decimal_marks(cell for cell in cells if not isinstance(cell, Typed))
    unclear = marks.pop(numbers.EITHER, "")
    return next(iter(marks), "," if "." in unclear else ".")


def odd_cells(column: Column, amounts: Floats | None) -> Mask:
    """Find the gaps in a column that is mostly full, and the lone labels among recurring ones."""
    if amounts is not None:
        odd = np.isnan(amounts)
    elif isinstance(column, Cells):
        counts = np.bincount(column.codes, minlength=len(column.values))
        empty = np.fromiter(map(len, column.values), int) == 0
        lone = counts == 1
        odd = (empty | (lone & (2 * lone.sum() <= len(column.codes))))[column.codes]
    else:
        return np.zeros(len(np.asarray(column)), bool)
    return odd if odd.mean() <= 0.5 else np.zeros_like(odd)


def has_word(column: Cells) -> Mask:
    """Find the cells that say "total" in some language."""
    text = "\n".join(column.values).lower()  # One search is quick even in a million names.
    if not (words := [word for word in WORDS if word in text]):
        return np.zeros(len(column.codes), bool)
    # Chinese and Japanese have no spaces between words.
    pattern = re.compile("|".join(w if w[-1] in "计計" else rf"\b{w}\b" for w in words))
    worded: Mask = np.array([bool(pattern.search(c.lower())) for c in column.values])[column.codes]
    return worded if worded.mean() <= 0.6 else np.zeros_like(worded)


def are_events(columns: list[Column], rows: Rows) -> bool:
    """Tell whether many rows have a day of their own, as a payment has that settles some bills.

    A total has no day, or that of a row beside it.
    """
    for column in columns:
        if isinstance(column, Cells) and len(rows):
            probes = rows[:: 1 + len(rows) // 50]
            beside = np.pad(column.codes.astype(np.intp), 1, constant_values=-1)
            codes = column.codes[probes]
            own = codes[(codes != beside[probes]) & (codes != beside[probes + 2])]
            if 3 * sum(is_day(column.values[code]) for code in own.tolist()) >= len(probes):
                return True
    return False


def is_day(cell: str) -> bool:
    """Tell a date from other text, and from a month such as 2024-03, which may label a total."""
    return is_date(cell) and len(re.findall(r"\d+|[^\W\d]+", cell)) > 2


def labelled_alike(columns: list[Column], totals: Mask) -> Mask:
    """Find the rows that say "total" just as most totals do. Their sums may be 0, or stale."""
    alike = np.zeros_like(totals)
    for column in columns:
        if isinstance(column, Cells):
            every = np.bincount(column.codes)
            among = np.bincount(column.codes[totals], minlength=len(every))
            usual = (among > 1) & (3 * among >= 2 * every)
            alike |= usual[column.codes] & has_word(column)
    return alike


def ends_with_total(raw: RawTable) -> bool:
    """Tell whether the last row, and no other, starts with the plain word "Total" or "Sum"."""
    for column in raw.columns:
        if not isinstance(column, Cells):
            if not np.isnan(np.asarray(column)[-1]):
                return False
        elif cell := column.values[column.codes[-1]]:
            if not TOTAL.fullmatch(cell):
                return False
            says = np.array([bool(TOTAL.fullmatch(each)) for each in column.values])
            return bool(says[column.codes].sum() == 1)
    return False
