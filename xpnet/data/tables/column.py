"""A column that is being read: its cells, what is known of them, and errors that name one."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from xpnet.data.tables import dates
from xpnet.data.tables.cells import Cells, Column, RawTable, Typed, as_cells, rows_of
from xpnet.data.tables.conventions import Conventions
from xpnet.data.tables.options import ReadOptions, option
from xpnet.data.tables.table import Kind, place
from xpnet.data.tables.zones import Times, Zoned
from xpnet.errors import DataError


@dataclasses.dataclass
class RawColumn:
    """One column of a `RawTable`."""

    name: str
    position: int
    table: RawTable
    options: ReadOptions
    trained: Conventions | None
    """For new rows, the column's conventions in the training data."""
    notes: list[str] = dataclasses.field(default_factory=list)

    @property
    def lenient(self) -> bool:
        return self.trained is not None and self.trained.lenient

    @functools.cached_property
    def data(self) -> Column:
        data = self.table.columns[self.position]
        return as_lenient_models_saw(data) if self.lenient else data

    @functools.cached_property
    def cells(self) -> Cells:
        return as_cells(self.data)

    @functools.cached_property
    def present(self) -> list[str]:
        """The different cells, without those that mean "no value" among numbers or dates."""
        return list(filter(self.options.is_value, self.cells.values))

    @functools.cached_property
    def written(self) -> Sequence[str]:
        """The cells that show how numbers or dates are written: those that came as text."""
        if isinstance(self.data, Cells):
            return [cell for cell in self.present if not isinstance(cell, Typed)]
        return self.table.samples.get(self.position, ())

    @functools.cached_property
    def iso_dates(self) -> Times | None:
        """The column as dates, if it is text in ISO 8601's form. It may have a million of them."""
        if not isinstance(self.data, Cells):
            return None
        missing = self.options.missing
        found = dates.all_iso(["" if cell in missing else cell for cell in self.data.values])
        return None if found is None else rows_of(found, self.data.codes)

    def row_of(self, cell: str) -> int:
        """Return the first row that holds a cell."""
        if isinstance(self.data, np.ndarray) and self.written:
            return int((self.data == float(cell.replace(",", "."))).argmax())
        holds = [each == cell and type(each) is type(cell) for each in self.cells.values]
        return int(np.array(holds)[self.cells.codes].argmax())

    def error(self, cell: str, what: str) -> DataError:
        """Describe the first row that holds `cell`. "{skip}" in `what` is its option."""
        line = int(self.table.lines[self.row_of(cell)])
        where = place(self.table.source, self.table.unit, line, self.name)
        skip = f", or leave the row out with {option('skip', line)}" * self.table.skippable
        return DataError(f"{where}: {cell[:60]!r} {what.replace('{skip}', skip)}")

    def error_at(self, row: int, what: str) -> DataError:
        return self.error(self.cells.values[self.cells.codes[row]], what)

    @property
    def others(self) -> str:
        """Words for what a cell should be like."""
        return "the other cells" if self.trained is None else "the training data"

    @property
    def as_text(self) -> str:
        """The advice to read the column as categories, which is open only in training."""
        advice = f", read the column as categories with {option('text', self.name)}"
        return advice if self.trained is None else ""

    def stray(self, cell: str, kind: Kind | str) -> DataError:
        """Describe a cell that is not of its column's kind."""
        return self.error(
            cell,
            f"is not a {kind} like {self.others}. Correct it, count it as missing with "
            f"{option('missing', cell[:60])}{self.as_text}{{skip}}.",
        )


def as_lenient_models_saw(data: Column) -> Column:
    """Return a column as such models were trained on it.

    They took all typed cells but floats for text, and midnight in a Python zone for a plain date.
    """
    if isinstance(data, Cells):
        kept = (c if isinstance(getattr(c, "value", 0), float) else str(c) for c in data.values)
        return data._replace(values=list(kept))
    if not isinstance(data, Zoned):
        return data
    if not data.from_python:
        return np.where(np.isnat(data.offsets), data.clocks, data.clocks - data.offsets)
    midnight = data.clocks == data.clocks.astype("M8[D]")
    return data._replace(offsets=np.where(midnight, np.timedelta64("NaT", "s"), data.offsets))
