"""Preprocessing for tables."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from xpnet._base.text import first_few
from xpnet.backends import Array
from xpnet.backends.cupy_arrays import on_gpu_of_arguments
from xpnet.data.encoding import roles, scaling
from xpnet.data.encoding.fields import OTHER, Field, Numbers
from xpnet.data.preprocessing import Preprocessing
from xpnet.data.tables import Table, read_table
from xpnet.data.tables.options import option, several
from xpnet.data.tables.table import Layout
from xpnet.errors import DataError

Columns: TypeAlias = str | int | Iterable[str | int] | None


class TableEncoder(Preprocessing):
    """Turns a table into a network's input, finding its columns by name.

    It scales numbers, fills in missing values, and one-hot encodes categories and the parts of
    dates. Make one with `TableEncoder.fit`, which works out the constructor's arguments. `width` is
    then the size of the network's input.

    Args:
        layout: The training table's `Table.layout`, by which new rows are read.
        fields: For each column of `numbers`: the table's column, the part of it (such as "number",
            "category" or "month"), and a category's values.
        statistics: The fill values, centres, scales and category codes that `transform` uses.
        targets: The names of the target columns.
        notes: Sentences for the user, such as which columns were left out.

    Examples:
        >>> homes = {"area": [50, 80, 120], "town": ["Ayr", "Ely", "Ayr"], "price": [1, 2, 4]}
        >>> encoder = xpnet.data.TableEncoder.fit(homes, "price")
        >>> encoder.features, encoder.width
        (['area', 'town'], 3)
        >>> encoder.numbers({"town": "Ely", "area": 60}).tolist()
        [[60.0, 1.0]]
    """

    def __init__(
        self,
        layout: Layout,
        fields: Sequence[Sequence[Any]],
        statistics: scaling.Statistics,
        targets: Sequence[str] = (),
        notes: Sequence[str] = (),
    ) -> None:
        self.layout, self.targets, self.notes = layout, tuple(targets), tuple(notes)
        self.__fields, self.__statistics = [Field(*field) for field in fields], statistics
        self.features = [field.name for field in self.__fields]
        self.columns = [field.column for field in self.__fields]
        self.shape = (len(fields),)
        self.width = sum(block.stop - block.start for block in self.blocks.values())

    @classmethod
    def fit(
        cls, data: Any, target: Columns = None, *, ignore: Columns = (), keep: Columns = ()
    ) -> Self:
        """Return an encoder that is fitted to training rows.

        Columns are given by name or by position from 1, either one or a list.

        Args:
            data: A `Table`, a data frame, or whatever else `read_table` takes.
            target: The columns to predict, which are not inputs.
            ignore: Other columns that are not inputs.
            keep: Columns to use even if they look like identifiers or free text.
        """
        whole = data if isinstance(data, Table) else read_table(data)
        targets, kept = names_in(whole, target), names_in(whole, keep)
        table = whole.drop(*targets, *names_in(whole, ignore))
        left_out, fields = collections.defaultdict[str, list[str]](list), []
        for name in table.names:
            if name not in kept and (reason := roles.reason_to_leave_out(table, name)):
                left_out[reason].append(name)
            else:
                fields += roles.fields_of(table, name)
        notes = [f"Left out as {reason}: {first_few(names)}." for reason, names in left_out.items()]
        if guessed := [*left_out.get("an identifier", ()), *left_out.get("free text", ())]:
            notes.append(f"To use a column that was left out, pass {option('keep', guessed[0])}.")
        columns = [field.numbers(table) for field in fields]
        if not (statistics := scaling.fit(fields, columns)):
            raise DataError(" ".join([f"{table.source} has no column to learn from.", *notes]))
        notes += [
            f"In {field.column!r}, {len(field.levels):,} common categories are told apart. The "
            f"others, in {rare:,} of {len(table):,} rows, count as one."
            for field, column in zip(fields, columns, strict=True)
            if field.part == "category" and (rare := np.count_nonzero(column == OTHER))
        ]
        layout = whole.layout({field.column for field in fields}, next(iter(targets), None))
        return cls(layout, list(map(list, fields)), statistics, targets, notes)

    @property
    def categories(self) -> Mapping[str, Sequence[Any]]:
        """For each categorical feature, the values that `numbers` codes as 0, 1 and so on."""
        return {field.name: field.levels for field in self.__fields if field.part == "category"}

    @property
    def blocks(self) -> Mapping[str, slice]:
        """The columns of `transform`'s output that each kind of block fills, in their order.

        The kinds are "linear", "log", "one_hot" and "missing". Those with no column are absent.
        """
        return scaling.slices(self.__statistics)

    @property
    def trends(self) -> list[int]:
        """The columns of `transform`'s output that count time. All are in the "linear" block."""
        places = self.__statistics["linear"][0] if "linear" in self.__statistics else ()
        return [n for n, place in enumerate(places) if self.__fields[int(place)].part == "days"]

    def numbers(self, raw: Any, what: str = "x") -> Numbers:
        """Turn rows into numbers, on the host. Exported models take these.

        Args:
            raw: A `Table`, or whatever `read_table` takes, with the columns that the encoder uses.
            what: Not used: errors name the table's own source, row and column.

        Returns:
            A float64 column for each of `features`. NaN is a missing value, and -1 a category that
            training had seldom or never.
        """
        table = raw if self.__has_read(raw) else read_table(raw, like=self.layout)
        numbers = np.empty((len(table), *self.shape))
        for place, field in enumerate(self.__fields):
            numbers[:, place] = field.numbers(table)
        return numbers

    def surprises(self, table: Table) -> list[str]:
        """Describe new categories, values far from those of training, and rows with no value.

        Args:
            table: New rows, as from `read_table(data, like=encoder.layout)`.

        Returns:
            A message for each finding, which names its first row.
        """
        notes, x = [], self.numbers(table)
        far = scaling.far_out(self.__statistics, x)
        if (blank := np.isnan(x).all(axis=1)).any():
            notes.append(
                f"{table.where(int(blank.argmax()))} has none of the model's inputs. Such rows, "
                f"{blank.sum():,} in all, get the answer for a row of missing values."
            )
        for place, field in enumerate(self.__fields):
            if (rows := far.get(place)) is not None:
                notes.append(
                    f"{table.where(rows[0], field.column)} holds {table[field.column][rows[0]]}, "
                    f"far outside what training had. Answers for such rows, {len(rows):,} in all, "
                    "are guesses."
                )
            if field.part == "category" and (other := x[:, place] == OTHER).any():
                row, count = int(other.argmax()), int(other.sum())
                notes.append(
                    f"{table.where(row, field.column)} holds {table[field.column].item(row)!r}, "
                    f"which training had seldom or never. Such values, {count:,} in that column, "
                    f"count as none of {first_few(field.levels, 5)}."
                )
        return notes

    @on_gpu_of_arguments
    def transform(self, x: Array) -> Array:
        """Fill in, scale and one-hot encode a batch, into `width` float32 columns.

        Args:
            x: A batch of rows from `numbers`, on any backend.
        """
        return scaling.apply(self.__statistics, x)

    def __has_read(self, raw: Any) -> bool:
        """Tell whether `raw` is a Table that is already as the training rows were."""
        return isinstance(raw, Table) and len(raw) > 0 and raw.follows(self.layout)

    def __repr__(self) -> str:
        return f"<TableEncoder of {first_few(self.features)} into {self.width:,} inputs>"


def names_in(table: Table, columns: Columns) -> list[str]:
    """Return the names of one column or several, each given by name or by position from 1."""
    return list(dict.fromkeys(map(table.find, several(columns))))
