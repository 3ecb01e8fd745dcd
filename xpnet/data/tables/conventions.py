"""How each column is written: settled from the training data, and kept with the model."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from xpnet.data.tables import dates


class Conventions(NamedTuple):
    """How one column is written. A default means that the data did not tell."""

    decimal: str | None = None
    unit: str = ""
    """What stands beside the numbers, such as "%", "$" or "kg"."""
    fractions: bool = False
    """Whether percentages were held as fractions, as in a sheet, whose export may have 0.125."""
    dayfirst: bool | None = None
    separator: str | None = None
    """What stood between the cells of a file of numbers, or between a date's day and month."""
    zones: tuple[str, ...] = ()
    """The time zones whose clock the times may be on. There are none if they had no offsets."""
    width: int = 0
    """For codes, the number of digits that they are filled to with zeros."""
    booleans: tuple[str, ...] = ()
    """For text that says false or true, how it does so."""
    largest: float | None = None
    """The greatest magnitude of percentages, or of numbers that are all from -1 to 1."""
    years: tuple[int, ...] = ()
    """The first and the last year of the dates."""
    last_year: int | None = None
    """The latest year that two digits may stand for. Dates that span a century may have none."""
    lenient: bool = False
    """Set for a layout that has one set of conventions for the whole table, as older models have.

    Such a model reads new rows as it always has: they overrule its conventions without an error.
    """

    def with_range(self, values: NDArray[Any]) -> Self:
        """Add what the training values tell of new ones that are written in another way."""
        if self.lenient or values.dtype == object or not len(values):
            return self
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        if np.isnan(low):
            return self
        if values.dtype.kind == "f":
            largest = float(max(-low, high))
            is_percent = self.unit == "%" and np.isfinite(largest)
            return self._replace(largest=largest if largest <= 1 or is_percent else None)
        first, last = (int(each.astype("M8[Y]").astype(int)) + 1970 for each in (low, high))
        last_year = dates.last_year_near(first, last) if last - first < 100 else self.last_year
        return self._replace(years=(first, last), last_year=last_year)

    def without_range(self) -> Self:
        return self._replace(largest=None, years=(), last_year=None)

    def plain(self) -> dict[str, Any]:
        """Return what differs from the defaults, in JSON's types."""
        return {
            key: list(value) if isinstance(value, tuple) else value
            for key, value in self._asdict().items()
            if value != self._field_defaults[key]
        }


def conventions_of(layout: Mapping[str, Any], name: str) -> Conventions:
    """Return the conventions that a `Table.layout` has for a column."""
    if "conventions" in layout:
        plain = layout["conventions"].get(name, {})
        fields: dict[str, Any] = {k: tuple(v) if type(v) is list else v for k, v in plain.items()}
        return Conventions(**fields)
    return Conventions(
        decimal=layout.get("decimal"),
        unit=layout.get("units", {}).get(name, ""),
        dayfirst=layout.get("dayfirst"),
        zones=("UTC",),
        width=layout.get("widths", {}).get(name, 0),
        lenient=True,
    )


def is_lenient(layout: Mapping[str, Any]) -> bool:
    return bool(layout) and "conventions" not in layout
