"""Putting users' values into messages."""

import re
from collections.abc import Iterable
from typing import Any

CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    """Write out the characters that a terminal would act on, as in \\x1b."""
    return CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def first_few(values: Iterable[Any], most: int = 12) -> str:
    """List the first few of `values`."""
    every = list(values)
    more = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(map(repr, every[:most])) + more
