"""Settling cells with two readings, such as 1.200 and 01/02/2024, by the cells with only one."""

from collections.abc import Mapping
from typing import Any, Literal

from xpnet.data.tables import dates, numbers
from xpnet.data.tables.column import RawColumn
from xpnet.data.tables.numbers import EITHER
from xpnet.data.tables.options import option


class Choice:
    """The decimal mark, or the order of day and month: one of two ways to read a table's cells.

    `shown[name]` maps each way to the column's first cell that can only be read so, and `EITHER` to
    the first that has two readings.
    """

    def __init__(self, convention: Literal["decimal", "dayfirst"], columns: list[RawColumn]):
        self.convention = convention
        self.shown = {column.name: self.shown_by(column) for column in columns}
        self.in_table = {way for found in self.shown.values() for way in found} - {EITHER}
        self.changed = {  # The ways that some column shows now, and did not have in training.
            way
            for column in columns
            for way in self.shown[column.name]
            if way not in (EITHER, self.trained(column))
        }

    def shown_by(self, column: RawColumn) -> Mapping[Any, str]:
        if self.convention == "decimal":
            return numbers.decimal_marks(column.written)
        return dates.orders(column.written) if column.iso_dates is None else {}

    def trained(self, column: RawColumn) -> Any:
        return getattr(column.trained, self.convention, None)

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
        shown, trained = self.shown[column.name], self.trained(column)
        own = next((way for way in shown if way != EITHER), None)
        in_table = next(iter(self.in_table)) if len(self.in_table) == 1 else None
        if EITHER not in shown:
            return first_of(own, in_table, trained)
        if column.lenient:
            way = first_of(own, in_table, hint, trained, usual)
        elif trained is None:
            guess = first_of(in_table, usual)
            way = first_of(own, None if guess == unlikely else guess)
        else:  # The training data's way holds, unless there is a sign of the other.
            if own is not None:
                signs = {own}
            elif self.in_table and (hint is None or trained != unlikely):
                signs = self.changed
            else:
                signs = {hint}
            way = None if signs - {trained, None} else trained
        if way is None:
            raise column.error(shown[EITHER], self.question(trained is not None))
        return way

    def question(self, differs: bool) -> str:
        doubt, ways = {
            "decimal": ("a decimal mark or a thousands mark", (".", ",")),
            "dayfirst": ("its day or its month first", (True, False)),
        }[self.convention]
        why = (
            "these rows are written unlike the training data" if differs else "no cell tells which"
        )
        first, second = (option(self.convention, way) for way in ways)
        return f"may have {doubt}, and {why}. Pass {first} or {second}."


def first_of(*ways: Any) -> Any:
    return next((way for way in ways if way is not None), None)
