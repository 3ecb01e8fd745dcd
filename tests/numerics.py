"""Running traced functions on the `backend` fixture, and comparing what they give."""

import importlib
import os

import numpy as np
import pytest

import xpnet
from xpnet.backends import is_array
from xpnet.graph.tracing import Spec, map_leaves, trace

TOLERANCE = {"float32": 2e-6, "float64": 1e-13}


def require(name):
    """Import an oracle. Without it a test is skipped, except in CI."""
    return importlib.import_module(name) if os.environ.get("CI") else pytest.importorskip(name)


def run(backend, function, *args):
    """Trace `function` and run it on the fixture's backend, with NumPy arrays in and out."""
    placed = map_leaves(lambda x: backend.asarray(x) if is_array(x) else x, args)
    results = backend.prepare(function)(*placed)
    return map_leaves(lambda x: backend.to_numpy(x) if is_array(x) else x, results)


def run_each(backend, cases, *args):
    """Run a dict of `function(xp, *args)` as one traced function, which is compiled once."""

    def together(*args):
        xp = xpnet.array_namespace()
        return {name: case(xp, *args) for name, case in cases.items()}

    return run(backend, together, *args)


def primitives_in(function, *arrays):
    return {node.op for node in trace(function, [Spec.of(x) for x in arrays]).graph.nodes()}


def assert_matches(actual, expected, label="", *, slack=1, scale=0):
    """Require equal shapes and dtypes, equal integers, and floats equal to within rounding.

    `slack` multiplies the tolerance. Elements smaller than `scale` get the tolerance of that size,
    as the results of sums that cancel need.
    """
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), label
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, err_msg=str(label))
        return
    rtol = slack * TOLERANCE[expected.dtype.name]
    # Compiled code flushes subnormal numbers to zero.
    atol = max(rtol * scale, 2 * float(np.finfo(expected.dtype).tiny))
    np.testing.assert_allclose(actual, expected, rtol, atol, err_msg=str(label))


def magnitude(array):
    """Return the size of the largest finite element, or 1 if that is more."""
    return float(np.max(np.abs(array), initial=1, where=np.isfinite(array)))


def sample(shape, dtype="float32", seed=0):
    """Return normal floats, integers from the dtype's whole range, or booleans."""
    rng, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype.kind == "f":
        return np.asarray(rng.normal(size=shape), dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))
