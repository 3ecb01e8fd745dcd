"""The compiled half of encoding: filling in, scaling and one-hot, with what they are fitted to."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np
from numpy.typing import NDArray

from xpnet.backends import Array
from xpnet.data.encoding.fields import Field, Numbers
from xpnet.graph.tracer import array_namespace

Statistics: TypeAlias = Mapping[str, NDArray[Any]]
"""By block of the output, a matrix with a column for each of its inputs to the network.

The first row holds the place of the field that it is computed from. The other rows are:

| "linear"  | fill, centre, scale               |
| "log"     | fill, origin, knee, centre, scale |
| "one_hot" | code                              |
| "missing" |                                   |
"""

_REACH = 5.0  # No training value is scaled to more than this.
_LIMIT = 8.0  # Beyond this a new value counts only by its logarithm.
_HEAVY_TAIL = 12.0  # The greatest distance from the median, in typical distances.
_HUGE = 1e30


def fit(fields: Sequence[Field], columns: Sequence[Numbers]) -> Statistics:
    """Find the statistics of the training rows' numbers."""
    blocks: dict[str, list[Any]] = {"linear": [], "log": [], "one_hot": [], "missing": []}
    for place, (field, column) in enumerate(zip(fields, columns, strict=True)):
        values = column[~np.isnan(column)]
        if field.is_quantity:
            median = float(np.median(values)) if len(values) else 0.0
            blocks["linear"].append((place, median, *_centre_and_scale(values)))
            if bend := _bend(values, median):
                origin, knee = bend
                logs = _signed_log((values - origin) / knee)
                blocks["log"].append((place, median, origin, knee, *_centre_and_scale(logs)))
        else:
            blocks["one_hot"] += [(place, code) for code in np.unique(values[values >= 0])]
        if len(values) < len(column) and (field.is_quantity or field.part == "category"):
            blocks["missing"].append((place,))
    return {name: np.array(rows, np.float64).T.copy() for name, rows in blocks.items() if rows}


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
    return xp.concat(parts, axis=1) if len(parts) > 1 else parts[0]


def slices(statistics: Statistics) -> dict[str, slice]:
    """Return the columns of `apply`'s result that each block fills."""
    found, start = {}, 0
    for name in _BLOCKS:
        if name in statistics:
            found[name] = slice(start, start := start + statistics[name].shape[1])
    return found


def far_out(statistics: Statistics, x: Numbers) -> dict[int, NDArray[np.intp]]:
    """Return, by the place of each field that has any, the rows beyond the linear range."""
    found = {}
    for place, _, centre, scale in statistics["linear"].T if "linear" in statistics else ():
        if len(rows := np.flatnonzero(np.abs(x[:, int(place)] - centre) > _LIMIT * scale)):
            found[int(place)] = rows
    return found


def _linear(x: Array, fill: Array, centre: Array, scale: Array) -> Array:
    xp, z = array_namespace(x), _scaled(x, fill, centre, scale)
    within = xp.clip(z, -_LIMIT, _LIMIT)
    return within + _signed_log(z - within)


def _log(x: Array, fill: Array, origin: Array, knee: Array, centre: Array, scale: Array) -> Array:
    xp, logs = array_namespace(x), _signed_log(_scaled(x, fill, origin, knee))
    return xp.clip((xp.astype(logs, x.dtype) - centre) / scale, -_LIMIT, _LIMIT)


_BLOCKS: dict[str, Any] = {
    "linear": _linear,
    "log": _log,
    "one_hot": lambda x, code: x == code,
    "missing": lambda x: array_namespace(x).isnan(x),
}


def _scaled(x: Array, fill: Array, centre: Array, scale: Array) -> Array:
    """Subtract before rounding to float32, which cannot tell one timestamp from the next."""
    xp = array_namespace(x)
    z = (xp.where(xp.isnan(x), fill, x) - centre) / scale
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
