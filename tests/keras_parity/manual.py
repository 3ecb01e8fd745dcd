"""The differences from Keras that the manual lists, which are the only ones allowed.

The first cell of a row names what it is about in code, such as `Adam(epsilon)`. A name may leave
out its module, and may hold `*` or `?`. `Nadam(...)` means any arguments.
"""

import dataclasses
import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "keras-differences.md"


@dataclasses.dataclass(frozen=True)
class Mention:
    """A name in a row's first cell, with the arguments in its brackets."""

    name: str
    arguments: frozenset[str]


@dataclasses.dataclass(frozen=True)
class Row:
    section: str
    topic: str

    def __str__(self):
        return self.topic

    @property
    def is_bare(self):
        """Tell whether the cell only lists names, with no words that narrow it to a situation."""
        return not re.sub(r"`.*?`|, | and ", "", self.topic)

    @property
    def mentions(self):
        found = re.findall(r"`([\w.*?]+)(?:\((.*?)\))?`", self.topic)
        return [Mention(name, frozenset(re.findall(r"[\w.]+", given))) for name, given in found]


def _rows():
    for section in re.split(r"(?m)^## ", PAGE.read_text(encoding="utf-8"))[1:]:
        title = section.partition("\n")[0]
        for table in re.findall(
            r"(?m)^\| .* \| xpnet \| Keras \|\n\|[-|]+\n((?:\|.*\n)+)", section
        ):
            yield from (Row(title, line.split("|")[1].strip()) for line in table.splitlines())


_ROWS = list(_rows())
SIGNATURE_ROWS = [row for row in _ROWS if row.section == "Arguments"]
BEHAVIOUR_ROWS = [row for row in _ROWS if row.section != "Arguments"]
