"""Walk the functions that share a name with Keras's, and compare them with Keras itself."""

import functools
import operator

import numpy as np
import pytest

import xpnet
from keras_parity.names import keras
from keras_parity.ops_cases import CASES, Eager, Value
from numerics import require
from xpnet import ops
from xpnet.graph.tracing import leaves, map_leaves

NO_CALLS = {"activations.get", "random.SeedGenerator"}  # They return no arrays.
NAMES = [f"{part}.{name}" for part, cases in CASES.items() for name in cases]


def both(name):
    return map(operator.attrgetter(name), (xpnet, keras))


@pytest.mark.parametrize("part", CASES)
def test_every_shared_name_has_a_case(part):
    ours, theirs = both(part)
    shared = {name for name in ours.__all__ if hasattr(theirs, name)}
    assert {name for name in shared if f"{part}.{name}" not in NO_CALLS} == set(CASES[part])


@pytest.mark.parametrize("part", ["nn", "linalg", "numpy"])
def test_the_parts_of_ops_have_the_same_functions(part):
    ours, theirs = both(f"ops.{part}")
    for name in {*dir(theirs)} & {*ops.__all__}:
        assert getattr(ours, name) is getattr(ops, name)


def is_array(leaf):
    return isinstance(leaf, np.ndarray)


def of_arrays(function, call):
    """Return a function of the call's arrays that lists its results, and those arrays."""

    def run(*arrays):
        supply = iter(arrays)
        given = call.args, call.kwargs
        args, kwargs = map_leaves(lambda x: next(supply) if is_array(x) else x, given)
        result = function(*args, **kwargs)
        # Only on PyTorch does `nonzero` stack its results.
        several = isinstance(result, tuple) or function.__name__ == "nonzero"
        return leaves([*result] if several else result)

    return run, [x.copy() for x in leaves([call.args, call.kwargs]) if is_array(x)]


def keras_results(run, arrays):
    results = run(*map(keras.ops.convert_to_tensor, arrays))
    results = [keras.ops.convert_to_numpy(y) if keras.ops.is_tensor(y) else y for y in results]
    # Only on PyTorch does Keras return indices in int64.
    return [y.astype("int32") if is_array(y) and y.dtype == "int64" else y for y in results]


def weighted_sum(library, run, arrays, weights, floats):
    """Reduce the results to one number, as a function of the arrays of floats."""
    supply = iter(floats)
    given = [next(supply) if x.dtype.kind == "f" else library.convert_to_tensor(x) for x in arrays]
    pairs = zip(run(*given), weights, strict=True)
    return sum(library.sum(library.multiply(y, w)) for y, w in pairs if w is not None)


def keras_gradients(total, floats):
    tensors = [keras.ops.convert_to_tensor(x) for x in floats]
    if keras.backend.backend() == "jax":
        return require("jax").grad(total)(tensors)
    value = total([x.requires_grad_() for x in tensors])
    if value.requires_grad:
        value.backward()
    return [np.zeros(x.shape) if x.grad is None else x.grad.numpy() for x in tensors]


def assert_same(found, expected, what):
    assert len(found) == len(expected), what
    for ours, theirs in zip(found, expected, strict=True):
        if is_array(theirs) and np.ndim(ours) + theirs.ndim + hasattr(ours, "dtype"):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), what
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, err_msg=what)
        else:
            assert ours == theirs, what


@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith("random")])
def test_values_dtypes_and_gradients(name):
    part, _, short = name.rpartition(".")
    for number, call in enumerate(CASES[part][short]):
        (ours, arrays), (theirs, _) = (of_arrays(function, call) for function in both(name))
        expected = keras_results(theirs, arrays)
        assert_same(ours(*arrays), expected, f"call {number}")
        if isinstance(call, Eager):
            continue
        assert_same(xpnet.jit(ours, compile=False)(*arrays), expected, f"call {number}, traced")
        rng, floats = np.random.default_rng(0), [x for x in arrays if x.dtype.kind == "f"]
        weights = [
            rng.normal(size=y.shape).astype("float32") if is_array(y) and y.dtype == "f4" else None
            for y in expected
        ]
        if floats and not isinstance(call, Value) and any(w is not None for w in weights):
            found = xpnet.grad(functools.partial(weighted_sum, ops, ours, arrays, weights))(floats)
            total = functools.partial(weighted_sum, keras.ops, theirs, arrays, weights)
            for a, b in zip(found, keras_gradients(total, floats), strict=True):
                np.testing.assert_allclose(a, b, 1e-3, 1e-4, err_msg=f"call {number}, gradient")


@pytest.mark.parametrize("name", CASES["random"])
def test_draws(name):
    keras.utils.set_random_seed(0)
    for call in CASES["random"][name]:
        (ours, arrays), (theirs, _) = (of_arrays(f, call) for f in both(f"random.{name}"))
        (expected,) = keras_results(theirs, arrays)
        for (found,) in ours(*arrays), xpnet.jit(ours, compile=False)(*arrays):
            assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
            assert found.mean() == pytest.approx(expected.mean(), abs=0.06 * float(expected.std()))
            assert found.std() == pytest.approx(expected.std(), rel=0.06)


def test_backend_gives_the_same_answers():
    dtypes = ["uint8", "int32", np.float32, bool, float, None]
    calls = {
        "epsilon floatx image_data_format": [()],
        "standardize_dtype is_float_dtype is_int_dtype": [(each,) for each in dtypes],
        "result_type": [("int32", "float32"), ("uint8", int), ("bool", float), ("int8", "uint8")],
    }
    for names, cases in calls.items():
        for name in names.split():
            ours, theirs = both(f"backend.{name}")
            assert [ours(*args) for args in cases] == [theirs(*args) for args in cases]


def test_activations_go_by_the_same_names():
    for name in CASES["activations"].keys() - {"threshold"}:
        ours, theirs = (m.serialize(m.deserialize(name)) for m in both("activations"))
        assert ours == theirs
        assert xpnet.activations.get(ours) is getattr(xpnet.activations, name)
