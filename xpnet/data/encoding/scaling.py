"""The compiled half of encoding: filling in, scaling, one-hot and TF-IDF, and their statistics."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np
from numpy.typing import NDArray

from xpnet.backends import Array
from xpnet.data.encoding.fields import Field, Numbers
from xpnet.data.encoding.words import PER_NUMBER
from xpnet.graph.tracer import array_namespace

Statistics: TypeAlias = Mapping[str, NDArray[Any]]
"""By block of the output, a matrix with a column for each of its inputs to the network.

The first row holds the place of the field that it is computed from. The other rows are:

| "linear"  | fill, centre, scale               |
| "log"     | fill, origin, knee, centre, scale |
| "one_hot" | code                              |
| "missing" |                                   |
| "words"   | inverse document frequency        |

A word's place is that of its text's first field. If a field of "linear" or "log" is a trend, that
block has two more rows: the least and the greatest value that count.
"""

_REACH = 5.0  # No training value is scaled to more than this.
_LIMIT = 8.0  # Beyond this a new value counts only by its logarithm.
_HEAVY_TAIL = 12.0  # The greatest distance from the median, in typical distances.
_HEAVY_LIMIT = 4 * _REACH  # New values in such a tail often pass all of training's.
_HUGE = 1e30
_FREE = (-float(np.finfo(np.float32).max), float(np.finfo(np.float32).max))


def fit(fields: Sequence[Field], columns: Sequence[Numbers]) -> Statistics:
    """Find the statistics of the training rows' numbers."""
    blocks: dict[str, list[Any]] = {name: [] for name in (*_BLOCKS, "words")}
    starts: dict[str, int] = {}
    for place, (field, column) in enumerate(zip(fields, columns, strict=True)):
        values, start = column[~np.isnan(column)], starts.setdefault(field.column, place)
        if field.is_quantity:
            median = float(np.median(values)) if len(values) else 0.0
            ends = (values.min(), values.max()) if field.is_trend and len(values) else _FREE
            blocks["linear"].append((place, median, *_centre_and_scale(values), *ends))
            if bend := _bend(values, median):
                origin, knee = bend
                logs = _signed_log((values - origin) / knee)
                blocks["log"].append((place, median, origin, knee, *_centre_and_scale(logs), *ends))
        elif field.part == "words":
            counts = word_counts(field, values)
            blocks["words"] += [(start, 1 + np.log((1 + len(values)) / (1 + n))) for n in counts]
        else:
            blocks["one_hot"] += [(place, code) for code in np.unique(values[values >= 0])]
        if len(values) < len(column) and place == start:
            blocks["missing"].append((place,))
    for name in ("linear", "log"):
        if all(row[-2:] == _FREE for row in blocks[name]):
            blocks[name] = [row[:-2] for row in blocks[name]]
    return {name: np.array(rows, np.float64).T.copy() for name, rows in blocks.items() if rows}


def word_counts(field: Field, numbers: Numbers) -> list[int]:
    """Return how many rows have each of a field's words."""
    bits = np.nan_to_num(numbers).astype(np.int32)
    return [int(np.count_nonzero(bits & (1 << n))) for n in range(len(field.levels))]


def apply(statistics: Statistics, x: Array) -> Array:
    """Return the float32 input of the network for a batch of numbers."""
    xp, parts = array_namespace(x), []
    for name, block in _BLOCKS.items():
        if name in statistics:
            places, *rows = statistics[name]
            chosen = x
            if not np.array_equal(places, np.arange(x.shape[1])):
                indices = xp.asarray(places.astype(np.int32), device=compat.device(x))
                chosen = xp.take(x, indices, axis=1)
            given = (xp.asarray(row, dtype=x.dtype, device=compat.device(x)) for row in rows)
            parts.append(xp.astype(block(chosen, *given), xp.float32))
    if "words" in statistics:
        starts, weights = statistics["words"]
        parts += [_tf_idf(x, int(start), weights[starts == start]) for start in np.unique(starts)]
    return xp.concat(parts, axis=1) if len(parts) > 1 else parts[0]


def slices(statistics: Statistics) -> dict[str, slice]:
    """Return the columns of `apply`'s result that each block fills."""
    found, start = {}, 0
    for name in (*_BLOCKS, "words"):
        if name in statistics:
            found[name] = slice(start, start := start + statistics[name].shape[1])
    return found


def far_out(statistics: Statistics, x: Numbers) -> dict[int, NDArray[np.intp]]:
    """Return, by the place of each field that has any, the rows beyond the linear range.

    A heavy tail may go further. A trend is far out once it has gone on for as long again as
    training had it.
    """
    found, heavy = {}, set(statistics["log"][0]) if "log" in statistics else set()
    for place, _, centre, scale, *ends in statistics["linear"].T if "linear" in statistics else ():
        reach = scale * (_HEAVY_LIMIT if place in heavy else _LIMIT)
        low, high = centre - reach, centre + reach
        if ends and tuple(ends) != _FREE:
            low, high = 2 * ends[0] - ends[1], 2 * ends[1] - ends[0]
        column = x[:, int(place)]
        if len(rows := np.flatnonzero((column < low) | (column > high))):
            found[int(place)] = rows
    return found


def _linear(x: Array, fill: Array, centre: Array, scale: Array, *ends: Array) -> Array:
    xp, z = array_namespace(x), _scaled(x, fill, centre, scale, *ends)
    within = xp.clip(z, -_LIMIT, _LIMIT)
    return within + _signed_log(z - within)


def _log(
    x: Array, fill: Array, origin: Array, knee: Array, centre: Array, scale: Array, *ends: Array
) -> Array:
    xp, logs = array_namespace(x), _signed_log(_scaled(x, fill, origin, knee, *ends))
    return xp.clip((xp.astype(logs, x.dtype) - centre) / scale, -_LIMIT, _LIMIT)


_BLOCKS: dict[str, Any] = {
    "linear": _linear,
    "log": _log,
    "one_hot": lambda x, code: x == code,
    "missing": lambda x: array_namespace(x).isnan(x),
}


def _tf_idf(x: Array, start: int, weights: Numbers) -> Array:
    """Unpack the bits of one text's words, weight them, and scale each row to length 1."""
    xp, device, size = array_namespace(x), compat.device(x), -(-len(weights) // PER_NUMBER)
    packed = xp.astype(x[:, start : start + size], xp.float32)
    packed = xp.where(xp.isnan(packed), xp.zeros_like(packed), packed)
    shifts = xp.asarray(0.5 ** np.arange(PER_NUMBER), dtype=xp.float32, device=device)
    shifted = xp.floor(xp.expand_dims(packed, axis=2) * shifts)
    bits = xp.reshape(shifted - 2 * xp.floor(shifted / 2), (-1, size * PER_NUMBER))
    found = bits[:, : len(weights)] * xp.asarray(weights, dtype=xp.float32, device=device)
    squares = xp.sum(found * found, axis=1, keepdims=True)
    return found / xp.sqrt(xp.clip(squares, 1.0, None))  # Each weight is at least 1.


def _scaled(x: Array, fill: Array, centre: Array, scale: Array, *ends: Array) -> Array:
    """Subtract before rounding to float32, which cannot tell one timestamp from the next."""
    xp = array_namespace(x)
    x = xp.where(xp.isnan(x), fill, x)
    z = ((xp.minimum(xp.maximum(x, ends[0]), ends[1]) if ends else x) - centre) / scale
    return xp.astype(xp.clip(z, -_HUGE, _HUGE), xp.float32)


def _signed_log(x: Array) -> Array:
    xp = array_namespace(x)
    size = xp.log(1 + xp.abs(x))
    return xp.where(x < 0, -size, size)


def _centre_and_scale(values: Numbers) -> tuple[float, float]:
    """Return the mean, and the standard deviation unless rare values would then be far out."""
    if not len(values):
        return 0.0, 1.0
    offsets = values - values[0]  # Measured from one of its values, a constant is exactly 0.
    centre = offsets.mean()
    scale = max(offsets.std(), np.abs(offsets - centre).max() / _REACH)
    varies = scale > np.finfo(np.float64).eps * abs(values[0])  # 0.3 and 0.1 + 0.2 are one value.
    return values[0] + centre, scale if varies else 1.0


def _bend(values: Numbers, median: float) -> tuple[float, float] | None:
    """For skewed values or outliers, return where a logarithm should start, and its unit."""
    distances = np.abs(values[values != median] - median)
    if len(distances) < 10 or distances.max() < _HEAVY_TAIL * (typical := np.median(distances)):
        return None
    if values.min() >= 0 and median <= 3 * typical:  # Amounts, for which ratios count.
        return 0.0, float(np.quantile(values[values > 0], 0.1))
    return median, float(typical)
