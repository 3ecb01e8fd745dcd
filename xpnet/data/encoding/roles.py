"""Deciding from training rows what each column is good for."""

import collections
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet.data.encoding.fields import Field, finite, hours_of, key_of
from xpnet.data.tables import Table

MOST_CATEGORIES = 1000
_FEW = 20  # Up to this many categories, even one that occurs once is kept.
_ID_WORDS = {"id", "uuid", "key", "no", "nr", "number", "index", "serial"}
_CODE_WORDS = {"id", "code", "zip", "zipcode", "postcode"}
_TIME_WORDS = {"year", "month", "week", "day", "days", "hour", "time", "timestamp", "t", "age"}


def reason_to_leave_out(table: Table, name: str) -> str | None:
    """Say why a network could learn nothing from a column that holds for new rows."""
    values = table[name][~table.is_missing(name)]
    if not len(values):
        return "empty"
    if values.dtype == object:
        distinct = set(values.tolist())
        if len(distinct) == 1 and len(values) == len(table):
            return "the same in every row"
        many = len(distinct) > max(_FEW, len(values) / 2) or len(distinct) == len(values) >= 10
        if many and not _are_times(distinct):
            wordy = sum(len(text.split()) for text in distinct) > 1.5 * len(distinct)
            return "free text" if wordy else "an identifier"
    elif values.dtype.kind == "f" and _is_identifier(values, name, table.shape[1] == 1):
        return "an identifier"
    return None


def fields_of(table: Table, name: str) -> list[Field]:
    """Choose the numbers that stand for a column."""
    values = table[name][~table.is_missing(name)]
    if values.dtype.kind == "M":
        cycles = [Field(name, part) for part in ("month", "weekday", "hour")]
        return [Field(name, "days"), *(field for field in cycles if _recurs(field, table))]
    if values.dtype == object and _are_times(set(values.tolist())):
        return [Field(name, "time"), Field(name, "hour")]
    if values.dtype == object or (words_of(name)[-1] in _CODE_WORDS and are_whole(values)):
        counts = spellings(values)
        common = [level for level, n in counts.most_common() if n > 1 or len(counts) <= _FEW]
        return [Field(name, "category", sorted(common[:MOST_CATEGORIES]))]
    finite(table, name)
    return [Field(name, "number")]


def spellings(values: NDArray[Any]) -> collections.Counter[Any]:
    """Count each category, under its commonest spelling."""
    names: dict[Any, Any] = {}
    counts: collections.Counter[Any] = collections.Counter()
    for value, count in collections.Counter(values.tolist()).most_common():
        counts[names.setdefault(key_of(value), value)] += count
    return counts


def words_of(name: str) -> list[str]:
    """Split "PassengerId" or "passenger_id" into lower-case words. There is at least one."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()) or [""]


def are_whole(values: NDArray[np.float64]) -> bool:
    """Tell whether no value has a fraction."""
    return bool((values == np.floor(values)).all())


def _are_times(texts: set[str]) -> bool:
    return bool(texts) and all(hours_of(text) is not None for text in texts)


def _is_identifier(values: NDArray[np.float64], name: str, alone: bool) -> bool:
    """Recognise whole numbers that hardly repeat, by their name or as a count of the rows."""
    if len(values) < 10 or not are_whole(values):
        return False
    distinct, words = len(np.unique(values)), words_of(name)
    if words[-1] in _ID_WORDS and distinct > 0.9 * len(values):
        return True
    if words[-1] in _CODE_WORDS and distinct > max(_FEW, len(values) / 2):
        return True
    counts_rows = distinct == len(values) >= _FEW and np.ptp(values) < 2 * distinct
    return bool(counts_rows) and not alone and _TIME_WORDS.isdisjoint(words)


def _recurs(field: Field, table: Table) -> bool:
    """Tell whether a month, weekday or hour varies, with enough rows to learn each one's effect."""
    values = field.numbers(table)
    distinct = len(np.unique(values[~np.isnan(values)]))
    return distinct > 1 and len(values) >= 5 * distinct
