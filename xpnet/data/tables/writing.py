"""Writing columns as CSV in which text stays text, in a spreadsheet or a terminal."""

import csv
import re
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from xpnet.data.tables.cells import cell_text

CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
FORMULA = re.compile(r"\s*(?![-+]([0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?)?$)[-+=@]")


def escape_controls(text: str) -> str:
    """Write out the characters that a terminal would act on, as in \\x1b."""
    return CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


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
