"""Writing columns as CSV in which text stays text, in a spreadsheet or a terminal."""

import csv
import re
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from xpnet._base.text import escape_controls
from xpnet.data.tables.cells import cell_text

FORMULA = re.compile(r"\s*(?![-+]([0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?)?$)[-+=@]")


def escape_cell(text: str) -> str:
    """Spell text so that no terminal or spreadsheet acts on it. A signed number stays a number."""
    return "'" * bool(FORMULA.match(text)) + escape_controls(text)


def write_csv(columns: Mapping[str, Any], file: IO[str], separator: str = ",") -> None:
    """Write a header and the rows. Each number gets the fewest digits that tell it apart."""
    writer = csv.writer(file, delimiter=separator, lineterminator="\n")
    writer.writerow(map(escape_cell, columns))
    writer.writerows(zip(*(map(cell, values) for values in columns.values()), strict=True))


def cell(value: Any) -> str:
    if isinstance(value, np.datetime64):
        value = value.item()
    return escape_cell(value) if isinstance(value, str) else cell_text(value)
