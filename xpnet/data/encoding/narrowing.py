"""Meeting a limit on an encoder's width, by dropping its rarest words and categories."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpnet._base.text import first_few
from xpnet.data.encoding.fields import Field, Numbers
from xpnet.data.encoding.roles import word_fields
from xpnet.data.encoding.scaling import word_counts
from xpnet.errors import DataError


def narrowed(
    fields: Sequence[Field], columns: Sequence[Numbers], width: int, most: int
) -> tuple[list[Field], str]:
    """Return fields for at `most` inputs, in place of those that give `width`, and a note."""
    found: list[tuple[int, str, Any]] = []
    marked = set()
    for field, column in zip(fields, columns, strict=True):
        if field.levels:
            counts = _counts(field, column)
            found += [(n, field.column, x) for n, x in zip(counts, field.levels, strict=True)]
            marked |= {field.column} if np.isnan(column).any() else set()
    if (fixed := width - len(found) - len(marked)) > most:
        needing = dict.fromkeys(field.column for field in fields if not field.levels)
        raise DataError(
            f"max_width={most} is too small: the numbers and dates in {first_few(needing)} alone "
            f"need {fixed:,} inputs. Raise it, or ignore some columns."
        )
    kept, room = collections.defaultdict[str, list[Any]](list), most - fixed
    for _, name, level in sorted(found, key=lambda each: -each[0]):
        if (cost := 1 + (name in marked and name not in kept)) <= room:  # With its mark for gaps.
            kept[name].append(level)
            room -= cost
    dropped = len(found) - sum(map(len, kept.values()))
    note = (
        f"For a width of {most:,}, the rarest words and categories are dropped, {dropped:,} in all."
    )
    if lost := dict.fromkeys(name for _, name, _ in found if name not in kept):
        note += f" That leaves out {first_few(lost)}."
    chosen = []
    for field in fields:
        if not field.levels:
            chosen.append(field)
        elif levels := kept.pop(field.column, None):
            if field.part == "words":
                chosen += word_fields(field.column, levels)
            else:
                chosen.append(field._replace(levels=sorted(levels)))
    return chosen, note


def _counts(field: Field, column: Numbers) -> list[int]:
    if field.part == "words":
        return word_counts(field, column)
    return list(np.bincount(column[column >= 0].astype(np.intp), minlength=len(field.levels)))
