"""A data frame's columns are matched by name to those that a model was trained on."""

from typing import Any, TypeAlias

from xpnet._base.arguments import suggestion
from xpnet._base.text import first_few
from xpnet.errors import DataError

Header: TypeAlias = list[str] | None


def header_of(value: Any) -> Header:
    """Return the column names of a data frame, or `None` for anything without such names."""
    names = list(getattr(value, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def check_header(value: Any, known: Header, what: str) -> None:
    """Refuse a data frame that lacks one of the `known` columns, or has it twice."""
    found = header_of(value)
    if not found or not known or found == known:
        return
    present = set(found)
    if missing := [name for name in known if name not in present]:
        raise DataError(
            f"{what} lacks the column{'s' * (len(missing) > 1)} {first_few(missing)}, which the "
            f"training data has.{suggestion(missing[0], present - {*known})}"
        )
    if len(present) < len(found) and (twice := [n for n in known if found.count(n) > 1]):
        raise DataError(f"{what} has two columns named {twice[0]!r}. Rename or drop one.")


def by_name(value: Any, known: Header, what: str) -> Any:
    """Return the `known` columns of a data frame, in that order, and anything else as it is."""
    check_header(value, known, what)
    return value if not known or header_of(value) in (None, known) else value[known]
