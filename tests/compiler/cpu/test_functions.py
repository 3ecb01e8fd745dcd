import math

import numpy as np
import pytest

import xpnet
from xpnet import ops

REFERENCES = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
    "erf": np.vectorize(math.erf),
}


def arguments():
    """Floats of every exponent and both signs, a dense stretch near zero, and the special ones."""
    spread = np.arange(0x00800000, 0x7F800000, 20011, dtype=np.int32).view(np.float32)
    dense = np.concatenate(
        [np.linspace(0, 5, 100_001), np.linspace(5, 105, 20_001), [np.inf, np.nan]]
    )
    positive = np.concatenate([spread, dense.astype(np.float32)])
    return np.concatenate([positive, -positive])


@pytest.mark.parametrize("name", REFERENCES)
def test_error_is_within_4_ulp(instruction_set, name):
    x = arguments()
    function = ops.erf if name == "erf" else lambda x: getattr(xpnet.array_namespace(x), name)(x)
    actual = xpnet.jit(function, compile=True)(x)
    with np.errstate(all="ignore"):
        exact = REFERENCES[name](x.astype(np.float64))
        rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    # Subnormal results are flushed to zero.
    tiny, size = np.finfo(np.float32).tiny, np.abs(rounded[finite])
    allowed = np.where(size < tiny, tiny, 4 * np.spacing(size))
    assert np.all(np.abs(actual[finite] - exact[finite]) <= allowed)
