"""Deciding from training rows what each column is good for."""

import collections
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet.data.encoding import words
from xpnet.data.encoding.fields import Case, Field, finite, hours_of, is_plainly_cased, key_of
from xpnet.data.tables import Table

MOST_CATEGORIES = 1000
_FEW = 20  # Up to this many categories, even one that occurs once is kept.
_ID_WORDS = {"id", "uuid", "key", "no", "nr", "number", "index", "serial"}
_CODE_WORDS = {"id", "code", "zip", "zipcode", "postcode"}
_TIME_WORDS = {"year", "month", "week", "day", "days", "hour", "time", "timestamp", "t", "age"}
_NAME_WORDS = {"name", "names", "nom", "nombre", "nome", "naam", "full", "first", "last"}
_PERSONAL_WORDS = {
    *("fullname", "surname", "address", "street", "person", "customer", "client", "patient"),
    *("passenger", "employee", "student", "user", "member", "owner", "contact", "author", "player"),
    *("applicant", "candidate", "borrower", "buyer", "seller", "guest", "driver", "manager"),
    *("doctor", "physician", "nurse", "teacher", "agent", "rep", "host", "reviewer", "donor"),
    *("tenant", "holder", "recipient", "sender", "participant", "kunde", "cliente", "klant"),
}
_YEAR_WORDS = {"year", "yr", "jahr", "année", "annee", "año", "ano", "anno", "jaar", "rok", "år"}
_PERIOD_WORDS = _YEAR_WORDS | {"quarter", "month", "week", "day", "date", "period", "timestamp"}
_CLOCK_WORDS = {"time", "t", "ts", "epoch", "datetime", "years", "months", "weeks", "days", "trend"}
_UNIT_WORDS = {
    "elapsed",
    "since",
    "start",
    "step",
    "stamp",
    "in",
    "s",
    "sec",
    "seconds",
    "ms",
    "min",
}
_RATE_WORDS = {"per", "a", "each", "this", "last", "past", "prev", "previous", "next"}
_CYCLE_ENDS = {"quarter": (4,), "month": (12,), "week": (52, 53), "day": (1, 7, 30, 31, 365, 366)}
# Years, and the same as 202403 and 20240331; then seconds and milliseconds since 1970.
_STAMPS = ((1700, 2200), (1900e2, 2200e2), (1900e4, 2200e4), (3e8, 4e9), (3e11, 4e12))
_SLIPS = 0.05  # A spelling with less than this share of its category is a slip.
_ANSWERS = {"yes", "no", "ok", "ja", "si", "sí", "on", "true", "false", "male", "female"}
_INITIALS = ({"y", "n"}, {"t", "f"}, {"m", "f"})
_GENOTYPE = re.compile(r"(?:([a-z])\1++\W*)+")


def reason_to_leave_out(table: Table, name: str) -> str | None:
    """Say why a network could learn nothing from a column that holds for new rows."""
    if table.kinds[name] == "text":
        if not (counts := counts_of(table, name)):
            return "empty"
        if len(counts) == 1 and counts.total() == len(table):
            return "the same in every row"
        is_unique = hardly_repeat(counts) and not (_are_times(counts) or is_free_text(table, name))
        return "an identifier" if is_unique else None
    if not len(values := table[name][~table.is_missing(name)]):
        return "empty"
    is_unique = values.dtype.kind == "f" and _is_identifier(values, name, table.shape[1] == 1)
    return "an identifier" if is_unique else None


def counts_of(table: Table, name: str) -> collections.Counter[Any]:
    """Count the values of a column of text, as they are written."""
    counts = collections.Counter(table[name].tolist())
    del counts[None]
    return counts


def is_free_text(table: Table, name: str) -> bool:
    """Tell whether a column's words say more than its whole values, too many of which are rare."""
    if table.kinds[name] != "text" or words_of(name)[-1] in _ID_WORDS:
        return False
    if hardly_repeat(counts := counts_of(table, name)):
        return words.mean_length(counts) > 1.5 and not _are_times(counts)
    listed = sum(n for _, n in counts.most_common(MOST_CATEGORIES) if n > 1)
    return len(counts) > _FEW and listed < 0.95 * counts.total() and words.mean_length(counts) >= 4


def are_names(table: Table, name: str) -> bool:
    """Tell names, titles and addresses from prose: they are short, or have few lower-case words."""
    texts = counts_of(table, name)
    lower = sum(word.islower() for text in texts for word in text.split()) / len(texts)
    length = words.mean_length(texts)
    return length < 3 or (length < 8 and (lower < 0.3 * length or _is_personal(name)))


def vocabulary_of(table: Table, name: str, targets: Sequence[NDArray[Any]] | None) -> list[str]:
    """Choose the words of free text.

    Given `targets`, the texts are names. Those of things, such as products, have words only if
    these go with a target. Those of people have none.
    """
    if targets is not None and _is_personal(name):
        return []
    cells = table[name].tolist()
    counts = words.vocabulary(set(cells) - {None})
    if targets is not None:
        counts = words.telling(counts, cells, list(map(_few_classes, targets)))
    return list(counts)


def word_fields(name: str, vocabulary: Sequence[str]) -> list[Field]:
    """Return the fields that mark these words in a column."""
    starts = range(0, len(vocabulary), words.PER_NUMBER)
    return [Field(name, "words", vocabulary[n : n + words.PER_NUMBER]) for n in starts]


def fields_of(table: Table, name: str) -> list[Field]:
    """Choose the numbers that stand for a column that is not free text."""
    if table.kinds[name] == "date":
        cycles = [Field(name, part) for part in ("month", "weekday", "hour")]
        return [Field(name, "days", is_trend=True), *(f for f in cycles if _recurs(f, table))]
    if table.kinds[name] == "text":
        if _are_times(counts := counts_of(table, name)):
            return [Field(name, "time"), Field(name, "hour")]
        return [_category(name, counts)]
    if words_of(name)[-1] in _CODE_WORDS:
        values = table[name][~table.is_missing(name)]
        if are_whole(values):
            return [_category(name, collections.Counter(values.tolist()))]
    finite(table, name)
    return [Field(name, "number", is_trend=counts_time(table, name))]


def spellings(values: NDArray[Any]) -> collections.Counter[Any]:
    """Count each category, under its commonest spelling."""
    written = _merged(collections.Counter(values.tolist()), "counts")
    return _merged(written, _case_of(written))


def words_of(name: str) -> list[str]:
    """Split "PassengerId" or "passenger_id" into lower-case words. There is at least one."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()) or [""]


def are_whole(values: NDArray[np.float64]) -> bool:
    """Tell whether no value has a fraction."""
    return bool((values == np.floor(values)).all())


def hardly_repeat(counts: collections.Counter[Any]) -> bool:
    """Tell whether too many values differ for them to be categories."""
    return len(counts) > max(_FEW, counts.total() / 2) or len(counts) == counts.total() >= 10


def _category(name: str, counts: collections.Counter[Any]) -> Field:
    written = _merged(counts, "counts")
    counts = _merged(written, case := _case_of(written))
    common = [level for level, n in counts.most_common() if n > 1 or len(counts) <= _FEW]
    return Field(name, "category", sorted(common[:MOST_CATEGORIES]), case)


def _merged(counts: collections.Counter[Any], case: Case) -> collections.Counter[Any]:
    names: dict[Any, Any] = {}
    merged: collections.Counter[Any] = collections.Counter()
    for value, count in counts.most_common():
        merged[names.setdefault(key_of(value, case), value)] += count
    return merged


def _case_of(counts: Mapping[Any, int]) -> Case:
    """Let the values that occur in several cases decide, each by its number of rows.

    If there are none, case counts where most values look like codes, as "AaBb" does.
    """
    groups = collections.defaultdict[Any, dict[str, int]](dict)
    for value, count in counts.items():
        groups[key_of(value, "ignored")][str(value).strip()] = count
    if any(groups.keys() <= initials for initials in _INITIALS):
        return "ignored"
    if len(groups) == len(counts):
        coded = sum(n for value, n in counts.items() if _is_code(str(value)))
        return "counts" if coded > sum(counts.values()) / 2 else "ignored"
    votes = sum(
        sum(group.values()) * (1 if _are_codes(key, group) else -1)
        for key, group in groups.items()
        if len(group) > 1
    )
    return "counts" if votes > 0 else "ignored"


def _is_code(text: str) -> bool:
    if text.islower() or text.isupper():
        return False
    return bool(_GENOTYPE.fullmatch(text.casefold())) or not is_plainly_cased(text)


def _are_codes(key: str, counts: Mapping[str, int]) -> bool:
    """Tell whether spellings are different things, as "mW" and "MW" are but "Ely" and "ELY" not."""
    if _GENOTYPE.fullmatch(key):
        return True
    usual = [text for text, n in counts.items() if n >= _SLIPS * sum(counts.values())]
    if key in _ANSWERS or len(usual) < 2:
        return False
    return len(key) <= 2 or not all(map(is_plainly_cased, usual))


def _is_personal(name: str) -> bool:
    """Recognise "Name", "customer_name" or "Billing address 2", but not "product_name"."""
    named = [word for word in words_of(name) if word not in _NAME_WORDS and not word.isdigit()]
    return named[-1] in _PERSONAL_WORDS if named else not name.isdigit()


def _few_classes(values: NDArray[Any]) -> NDArray[np.intp]:
    """Sort rows by the quartiles of a number, or by the ten commonest of other values."""
    if values.dtype == object:
        counts = collections.Counter(values.tolist())
        places = {value: n for n, (value, _) in enumerate(counts.most_common(10))}
        return np.array([places.get(value, 10) for value in values.tolist()])
    distinct, classes = np.unique(values, return_inverse=True)
    if len(distinct) <= 10:
        return classes
    return np.searchsorted(np.sort(classes), classes) * 4 // len(values)


def counts_time(table: Table, name: str) -> bool:
    """Recognise a year, a timestamp or a count of periods, by two of its name, size and order."""
    named = [word for word in words_of(name) if word not in _ID_WORDS | {"num", "idx"}] or [""]
    if not _RATE_WORDS.isdisjoint(named):  # As in "hours_per_week".
        named = [""]
    low, high = np.fmin.reduce(table[name]), np.fmax.reduce(table[name])
    stamps = any(first <= low and high <= last for first, last in _STAMPS)
    is_named = not (_PERIOD_WORDS | _CLOCK_WORDS).isdisjoint(named)
    if not (low < high and (stamps or is_named)):
        return False
    values = table[name][np.argsort(table.lines, kind="stable")]
    values = values[~np.isnan(values)]
    whole, steps = are_whole(values), np.diff(values)
    in_order = len(values) >= 10 and bool((steps >= 0).all() or (steps <= 0).all())
    if named[-1] in _PERIOD_WORDS and whole:
        return stamps or in_order or high not in _CYCLE_ENDS.get(named[-1], ())
    if stamps:
        return is_named or (in_order and whole)
    # A table may be sorted by a duration, such as "years_experience" or "cook_time".
    return in_order and set(named) <= _PERIOD_WORDS | _CLOCK_WORDS | _UNIT_WORDS


def _are_times(texts: Collection[str]) -> bool:
    return bool(texts) and all(hours_of(text) is not None for text in texts)


def _is_identifier(values: NDArray[np.float64], name: str, alone: bool) -> bool:
    """Recognise whole numbers that hardly repeat, by their name or as a count of the rows."""
    if len(values) < 10 or not are_whole(values):
        return False
    distinct, named = len(np.unique(values)), words_of(name)
    if named[-1] in _ID_WORDS and distinct > 0.9 * len(values):
        return True
    if named[-1] in _CODE_WORDS and distinct > max(_FEW, len(values) / 2):
        return True
    counts_rows = distinct == len(values) >= _FEW and np.ptp(values) < 2 * distinct
    return bool(counts_rows) and not alone and _TIME_WORDS.isdisjoint(named)


def _recurs(field: Field, table: Table) -> bool:
    """Tell whether a month, weekday or hour varies, with enough rows to learn each one's effect."""
    values = field.numbers(table)
    distinct = len(np.unique(values[~np.isnan(values)]))
    return distinct > 1 and len(values) >= 5 * distinct
