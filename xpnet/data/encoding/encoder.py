"""Preprocessing for tables."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from xpnet._base.arguments import integer
from xpnet._base.text import first_few
from xpnet.backends import Array
from xpnet.backends.cupy_arrays import on_gpu_of_arguments
from xpnet.data.encoding import narrowing, roles, scaling, surprises
from xpnet.data.encoding.fields import OTHER, Field, Numbers, columns_of, key_of
from xpnet.data.preprocessing import Preprocessing
from xpnet.data.tables import Table, read_table
from xpnet.data.tables.options import option, several
from xpnet.data.tables.table import Layout
from xpnet.errors import DataError

Columns: TypeAlias = str | int | Iterable[str | int] | None


class TableEncoder(Preprocessing):
    """Turns a table into a network's input, finding its columns by name.

    It scales numbers, fills in missing values, one-hot encodes categories and the parts of dates,
    and weights the words of free text by TF-IDF. Make one with `TableEncoder.fit`, which works out
    the constructor's arguments. `width` is then the size of the network's input.

    Args:
        layout: The training table's `Table.layout`, by which new rows are read.
        fields: For each column of `numbers`: the table's column, the part of it (such as "number",
            "category" or "words"), its categories or words, whether letter case counts, and whether
            it is a trend.
        statistics: The fill values, centres, scales and category codes that `transform` uses.
        targets: The names of the target columns.
        notes: Sentences for the user, such as which columns were left out.
        profiles: What each column was like in training, which `surprises` compares new rows with.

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
        profiles: Numbers | None = None,
    ) -> None:
        self.layout, self.targets, self.notes = layout, tuple(targets), tuple(notes)
        self.__fields, self.__statistics = [Field(*field) for field in fields], statistics
        self.__profiles = profiles
        self.features = _names(self.__fields)
        self.parts = [field.part for field in self.__fields]
        self.columns = [field.column for field in self.__fields]
        self.shape = (len(fields),)
        self.width = sum(block.stop - block.start for block in self.blocks.values())

    @classmethod
    def fit(
        cls,
        data: Any,
        target: Columns = None,
        *,
        ignore: Columns = (),
        keep: Columns = (),
        max_width: int | None = None,
    ) -> Self:
        """Return an encoder that is fitted to training rows.

        Columns are given by name or by position from 1, either one or a list.

        Args:
            data: A `Table`, a data frame, or whatever else `read_table` takes.
            target: The columns to predict, which are not inputs.
            ignore: Other columns that are not inputs.
            keep: Columns to use even if they look like identifiers or names.
            max_width: The greatest `width`. The rarest words and categories are dropped to meet it.
                If numbers and dates alone need more, `DataError` is raised.
        """
        whole = data if isinstance(data, Table) else read_table(data)
        targets, kept = names_in(whole, target), names_in(whole, keep)
        table = whole.drop(*targets, *names_in(whole, ignore))
        fields, notes = _choose_fields(table, kept, [whole[name] for name in targets])
        columns = list(columns_of(fields, table))
        statistics = scaling.fit(fields, columns)
        width = sum(block.shape[1] for block in statistics.values())
        if max_width is not None and width > (max_width := integer(max_width, "max_width")):
            fields, note = narrowing.narrowed(fields, columns, width, max_width)
            columns, notes = list(columns_of(fields, table)), [*notes, note]
            statistics = scaling.fit(fields, columns)
        if not statistics:
            raise DataError(" ".join([f"{table.source} has no column to learn from.", *notes]))
        for field, column in zip(fields, columns, strict=True):
            notes += _category_notes(table, field, column) if field.part == "category" else []
        layout = whole.layout({field.column for field in fields}, next(iter(targets), None))
        profiles = surprises.profiles(fields, columns, table)
        return cls(layout, list(map(list, fields)), statistics, targets, notes, profiles)

    @property
    def categories(self) -> Mapping[str, Sequence[Any]]:
        """For each categorical feature, the values that `numbers` codes as 0, 1 and so on."""
        return {field.name: field.levels for field in self.__fields if field.part == "category"}

    @property
    def vocabulary(self) -> Mapping[str, Sequence[str]]:
        """For each column of free text, its words in the order of the "words" block."""
        found: dict[str, list[str]] = {}
        for field in self.__fields:
            if field.part == "words":
                found.setdefault(field.column, []).extend(field.levels)
        return found

    @property
    def blocks(self) -> Mapping[str, slice]:
        """The columns of `transform`'s output that each kind of block fills, in their order.

        The kinds are "linear", "log", "one_hot", "missing" and "words". An empty one is absent.
        """
        return scaling.slices(self.__statistics)

    def numbers(self, raw: Any, what: str = "x") -> Numbers:
        """Turn rows into numbers, on the host. Exported models take these.

        Args:
            raw: A `Table`, or whatever `read_table` takes, with the columns that the encoder uses.
            what: Not used: errors name the table's own source, row and column.

        Returns:
            A float64 column for each of `features`. NaN is a missing value, and -1 a category that
            training had seldom or never. Free text has a column for every 24 words of its
            `vocabulary`, with a bit for each.
        """
        table = raw if self.__has_read(raw) else read_table(raw, like=self.layout)
        numbers = np.empty((len(table), *self.shape))
        for place, column in enumerate(columns_of(self.__fields, table)):
            numbers[:, place] = column
        return numbers

    def surprises(self, table: Table) -> list[str]:
        """Describe inputs that are blank, have shifted, or hold values unlike those of training.

        Args:
            table: New rows, as from `read_table(data, like=encoder.layout)`.

        Returns:
            A message for each finding, which names its column.
        """
        x = self.numbers(table)
        return surprises.find(self.__fields, self.__statistics, self.__profiles, table, x)

    @on_gpu_of_arguments
    def transform(self, x: Array) -> Array:
        """Fill in, scale and encode a batch, into `width` float32 columns.

        Args:
            x: A batch of rows from `numbers`, on any backend.
        """
        return scaling.apply(self.__statistics, x)

    def __has_read(self, raw: Any) -> bool:
        """Tell whether `raw` is a Table that is already as the training rows were."""
        return isinstance(raw, Table) and len(raw) > 0 and raw.follows(self.layout)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_fields" in state:  # As the first release pickled it.
            fields, names = list(map(list, state["_fields"])), ("_statistics", "targets", "notes")
            state = vars(TableEncoder(state["layout"], fields, *(state[name] for name in names)))
        vars(self).update(state)

    def __repr__(self) -> str:
        return (
            f"<TableEncoder of {first_few(dict.fromkeys(self.columns))} into {self.width:,} inputs>"
        )


def _choose_fields(
    table: Table, kept: Sequence[str], targets: Sequence[Any]
) -> tuple[list[Field], list[str]]:
    """Return the fields of all columns, and notes on those that are left out or read as words."""
    reasons = {n: None if n in kept else roles.reason_to_leave_out(table, n) for n in table.names}
    alone = sum(reason is None for reason in reasons.values()) == 1
    left_out, fields, notes = collections.defaultdict[str, list[str]](list), [], []
    for name, reason in reasons.items():
        if not reason and roles.is_free_text(table, name):
            are_names = not alone and name not in kept and roles.are_names(table, name)
            if words := roles.vocabulary_of(table, name, targets if are_names else None):
                fields += roles.word_fields(name, words)
                notes.append(f"{name!r} is read as free text, by the words that recur in it.")
                continue
            if name not in kept and roles.hardly_repeat(roles.counts_of(table, name)):
                reason = "names" if are_names else "text with no words to learn from"
        if reason:
            left_out[reason].append(name)
        else:
            fields += roles.fields_of(table, name)
    notes += [f"Left out as {reason}: {first_few(names)}." for reason, names in left_out.items()]
    if guessed := [*left_out.get("an identifier", ()), *left_out.get("names", ())]:
        notes.append(f"To use a column that was left out, pass {option('keep', guessed[0])}.")
    return fields, notes


def _category_notes(table: Table, field: Field, codes: Numbers) -> list[str]:
    """Say which values of a column are not told apart."""
    notes, listed = [], {key_of(level, "counts") for level in field.levels}
    if rare := np.count_nonzero(codes == OTHER):
        notes.append(
            f"In {field.column!r}, {len(field.levels):,} common categories are told apart. The "
            f"others, in {rare:,} of {len(table):,} rows, count as one."
        )
    written = {key_of(value, "counts") for value in set(table[field.column][codes >= 0].tolist())}
    if merged := sorted(written - listed):
        notes.append(
            f"In {field.column!r}, letter case does not tell categories apart. Read as other "
            f"spellings: {first_few(merged, 5)}."
        )
    return notes


def _names(fields: Sequence[Field]) -> list[str]:
    """Name each field. Those of one text are numbered from 1."""
    names, counts = [], collections.Counter[str]()
    for field in fields:
        counts[field.name] += 1
        names.append(f"{field.name}{counts[field.name]}" if field.part == "words" else field.name)
    return names


def names_in(table: Table, columns: Columns) -> list[str]:
    """Return the names of one column or several, each given by name or by position from 1."""
    return list(dict.fromkeys(map(table.find, several(columns))))
