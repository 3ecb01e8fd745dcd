"""Making a table's model small enough that its C export fits in a given number of bytes.

The budget is for the code and the constants of the float export. What the encoder and the linear
model take is measured by exporting them. The rest goes to the networks.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpnet import layers
from xpnet.auto.table_models import Size
from xpnet.data.encoding import TableEncoder
from xpnet.data.tables.options import option
from xpnet.errors import DataError
from xpnet.models import Sequential

_CODE = 3000  # The most that was measured for a Cortex-M4 with -Os, with some to spare.
_SIZES = (
    Size(4, (96, 32), 40),
    Size(4, (64, 32), 24),
    Size(2, (64, 32), 24),
    Size(2, (48, 16), 16),
    Size(2, (32, 16), 16),
    Size(1, (48, 16), 16),
    Size(1, (32, 16), 12),
    Size(1, (24, 12), 8),
    Size(1, (16, 8), 8),
    Size(1, (32, 16), 0),
    Size(1, (16, 8), 0),
    Size(1, (8,), 0),
)


def fitting_encoder(
    fit: Callable[..., TableEncoder], classes: Sequence[Any] | None, max_bytes: int | None
) -> TableEncoder:
    """Return `fit(max_width=...)`, as wide as leaves room for the smallest network."""
    encoder = fit(max_width=None)
    while max_bytes and (needed := _bytes(encoder, classes)(_SIZES[-1], 0)) > max_bytes:
        width = encoder.width * max(max_bytes - _CODE, 0) // (needed - _CODE)
        try:
            encoder = fit(max_width=max(width, 1))
        except DataError:
            width = 0
        if not width:
            raise DataError(
                f"The smallest model of this table takes about {needed:,} bytes, which is more "
                f"than {max_bytes:,}. Pass {option('max_size', f'{-(-needed // 1000)}KB')}, or "
                "ignore some columns."
            )
    return encoder


def fitting_size(
    wanted: Size, encoder: TableEncoder, binned: int, classes: Sequence[Any] | None, max_bytes: int
) -> Size:
    """Return the largest size up to `wanted` that fits, given an encoder from `fitting_encoder`."""
    bytes_of = _bytes(encoder, classes)
    return next(size for size in (wanted, *_SIZES) if bytes_of(size, binned) <= max_bytes)


def _bytes(encoder: TableEncoder, classes: Sequence[Any] | None) -> Callable[[Size, int], int]:
    """Return a function from a `Size` and the binned columns' count to the export's bytes."""
    from xpnet.interop.c.export import flash_bytes  # Most runs need no exporter.

    outputs = len(classes or encoder.targets)
    line = layers.Dense(outputs, kernel_initializer=_different, bias_initializer=_different)
    model = Sequential([layers.Input((encoder.width,)), line], classes=classes, backend="numpy")
    model.preprocessing = encoder
    fixed = _CODE + flash_bytes(model) + 8 * outputs  # Two floats scale each target.

    def total(size: Size, binned: int) -> int:
        edges = binned * (1 + 4 * size.bins)  # A column's place, and four floats for each bin.
        return fixed + 4 * (size.weights(encoder.width, binned, outputs) + edges)

    return total


def _different(shape: Sequence[int]) -> Any:
    """Make weights that an export cannot store as one number."""
    return np.arange(1.0, 1 + math.prod(shape)).reshape(shape)
