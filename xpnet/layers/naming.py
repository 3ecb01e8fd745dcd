"""The automatic names of layers: dense, dense_1 and so on."""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from xpnet._base.arguments import snake_case
from xpnet.storage import rebuilding

if TYPE_CHECKING:
    from xpnet.layers.base import Layer

_numbers: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)


def stem(kind: Any) -> str:
    """Return the first automatic name for a layer of this class or function."""
    return snake_case(kind.__name__) or "layer"


def next_name(kind: Any) -> str:
    """Return an automatic name for a layer of this class or function."""
    if allowance := rebuilding.current():  # The file names it, once it is made.
        return f"{stem(kind)}#{next(allowance.numbers)}"
    number = next(_numbers[stem(kind)])
    return f"{stem(kind)}_{number}" if number else stem(kind)


def restart() -> None:
    """Give out the first names again."""
    _numbers.clear()


def check_names(layers: Sequence[Layer]) -> bool:
    """Refuse two layers of one name, and tell whether any had to be renamed.

    Automatic names repeat where layers were loaded or copied. The later layer gets another.
    """
    first = {layer.name: layer for layer in reversed(layers)}
    repeats = [layer for layer in dict.fromkeys(layers) if first[layer.name] is not layer]
    if chosen := [layer.name for layer in repeats if not _has_automatic_name(layer)]:
        raise ValueError(f"Two layers of the model are named {chosen[0]!r}. Rename one.")
    for layer in repeats:
        while first.setdefault(layer.name, layer) is not layer:
            layer.name = next_name(layer.__xpnet_namesake__())
    return bool(repeats)


def _has_automatic_name(layer: Layer) -> bool:
    return bool(re.fullmatch(rf"{re.escape(stem(layer.__xpnet_namesake__()))}(_\d+)?", layer.name))
