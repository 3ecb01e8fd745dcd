"""The tracing namespace against NumPy, function by function."""

import math
import re
from pathlib import Path

import array_api_compat.numpy as reference
import numpy as np
import pytest

import xpnet
from numerics import assert_matches, require, run, run_each, sample
from xpnet.errors import ShapeError, TraceError
from xpnet.graph import namespace


def check(backend, cases, *arrays, scale=1):
    """Compare with NumPy, whose default dtypes are wider than a trace's."""
    wide = any(x.dtype == np.float64 for x in arrays)
    narrower = {"int64": "int32", "uint64": "int32", "float64": "float64" if wide else "float32"}
    for name, actual in run_each(backend, dict(enumerate(cases)), *arrays).items():
        case = cases[name]
        with np.errstate(all="ignore"):
            expected = np.asarray(case(reference, *arrays))
        expected = expected.astype(narrower.get(expected.dtype.name, expected.dtype))
        label = case.__defaults__ or f"the case on line {case.__code__.co_firstlineno}"
        assert_matches(actual, expected, label, slack=2, scale=scale)


def calls(names, arity=1, **options):
    return [
        lambda xp, a, b, name=name: getattr(xp, name)(*[a, b][:arity], **options)
        for name in names.split()
    ]


UNARY = """abs acos acosh asin asinh atan atanh ceil conj cos cosh exp expm1 floor isfinite isinf
isnan log log10 log1p log2 logical_not negative positive real reciprocal round sign sin sinh sqrt
square tan tanh trunc"""
BINARY = """add atan2 divide equal greater greater_equal hypot less less_equal logaddexp logical_and
logical_or logical_xor maximum minimum multiply not_equal pow subtract"""


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_of_floats(backend, dtype):
    sizes = [0, 1e-20, 1e-4, 0.3, 0.5, 0.9999, 1, 1.0001, 1.5, 2.5, 3, 20, 1e4, 1e25, np.inf]
    values = np.array([*sizes, *np.negative(sizes), np.nan], dtype)
    a, b = (x.copy() for x in np.meshgrid(values, values))
    signs = [
        lambda xp, a, b: xp.signbit(a[:, :-1]),
        lambda xp, a, b: xp.copysign(a, b)[:-1],
        lambda xp, a, b: xp.clip(a, b),
        lambda xp, a, b: xp.clip(a, max=b),
    ]
    check(backend, calls(UNARY) + calls(BINARY, 2) + signs, a, b, scale=0)


def test_float_division_rounds_down(backend):
    a, b = np.meshgrid(np.float32([-7.5, -2, 0, 0.25, 6]), np.float32([-2, -0.5, 0, 1.5, 4]))
    cases = [*calls("floor_divide remainder", 2), lambda xp, a, b: abs(a) % math.inf]
    check(backend, cases, a, b)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float_division_gives_numpys_very_bits(backend, dtype):
    """In floats 1.0 // 0.1 is 9, and 1e10 % 3 is exact."""
    sizes = [*np.arange(41) / 10, 1 / 3, 7e-6, 12345.678, 2.0**28, 1e10, 3e30, np.inf]
    values = np.array([*sizes, *np.negative(sizes), np.nan], dtype)
    a, b = (x.copy() for x in np.meshgrid(values, values))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(
            run(backend, lambda a, b: [a // b, a % b], a, b), divmod(a, b)
        )
    assert np.signbit(run(backend, lambda x: x % -2, np.array([4, -4], dtype))).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_hyperbolic_functions_overflow_only_where_their_results_do(backend, dtype):
    largest = np.finfo(dtype).max
    edge = (math.log(largest) + np.array([-1, 0.2, 0.69, 0.7])).astype(dtype)
    check(backend, calls("sinh cosh"), np.concatenate([edge, -edge]), edge)
    huge = np.array([2**29, 2**31, largest / 1.5, largest], dtype)
    check(backend, calls("asinh acosh"), np.concatenate([huge, -huge]), huge)
    slope = run(backend, xpnet.grad(lambda x: namespace.sum(namespace.sinh(x))), edge[:3])
    assert_matches(slope, np.cosh(edge[:3]), slack=2)


@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_functions_of_integers(backend, dtype):
    values = np.array([-7, -1, 0, 1, 2, 3, 200]).astype(dtype)
    cases = [
        *calls("abs bitwise_invert ceil floor isfinite isinf isnan round sign square trunc"),
        *calls("bitwise_and bitwise_or bitwise_xor divide floor_divide remainder", 2),
        lambda xp, a, b: xp.bitwise_left_shift(a, b & 3) + xp.bitwise_right_shift(a, b & 3),
        lambda xp, a, b: a ** (b & 7) + a**2 + a**5 + 2 ** (b & 3),
        lambda xp, a, b: a / 256,
        lambda xp, a, b: a * 0.5,
        lambda xp, a, b: xp.stack([a == -1, a < 300, a > -(2**40), a <= 2**40]),
        lambda xp, a, b: xp.clip(a, 1, 3),
        lambda xp, a, b: a @ b,
        lambda xp, a, b: xp.astype(xp.sum(a, axis=0) + xp.cumulative_sum(a, axis=1), xp.int32),
        lambda xp, a, b: xp.mean(a) + xp.std(b),
    ]
    check(backend, cases, *(x.copy() for x in np.meshgrid(values, values)))


CONSTANT = np.arange(1, 6, dtype="float32")
GROUPS = {
    "operators": [
        lambda xp, x, i: (2 + x) * (3 - x) / (1 + 2 / (4 + x)) + -x + (+x) * abs(x),
        lambda xp, x, i: x**0 + x**1 + x**2 + x**3 + abs(x) ** 0.5 + abs(x) ** 1.5 + 2**x,
        lambda xp, x, i: x**-2,
        lambda xp, x, i: 7 // (i + 9) + 7 % (i + 9) + (1 << abs(i)) + (64 >> abs(i)),
        lambda xp, x, i: (3 & i) + (3 | i) + (3 ^ i) + ~i,
        lambda xp, x, i: ((x > 0) & (x <= 1)) | ~(x >= -1) ^ (x != x[0]),
        lambda xp, x, i: (CONSTANT - x) * (x < CONSTANT) + CONSTANT**x + np.float32(2) / CONSTANT,
        lambda xp, x, i: CONSTANT @ x.mT,
        lambda xp, x, i: x.T,
        lambda xp, x, i: sum(row * len(x) for row in x) / x.size,
        lambda xp, x, i: x * (x > 0) + (1 - (x > 0)) + i[0, 0],
        lambda xp, x, i: xp.where(x > 0, 1, 0),
        lambda xp, x, i: xp.where(x[0] > 0, x, -xp.inf) * xp.pi * xp.e,
        lambda xp, x, i: xp.clip(x, -0.5, 0.5) + xp.clip(x, min=0) + xp.clip(x),
        lambda xp, x, i: xp.astype(3 * x, xp.int8),
        lambda xp, x, i: xp.finfo(x.dtype).eps * 1e7 * x + xp.iinfo(xp.int8).max,
    ],
    "creation": [
        lambda xp, x, i: xp.asarray([[1.5, 2]], device=x.device),
        lambda xp, x, i: xp.asarray(i, dtype=xp.float32),
        lambda xp, x, i: xp.zeros((2, 3)) + xp.ones(3) + xp.full((2, 1), 2.5),
        lambda xp, x, i: xp.full(3, True),
        lambda xp, x, i: xp.zeros_like(i) + xp.ones_like(i) + xp.full_like(i, 7),
        lambda xp, x, i: xp.zeros_like(x, dtype=xp.bool),
        lambda xp, x, i: xp.concat([xp.empty((0, 4, 5)), xp.empty_like(x[:0]), x]),
        lambda xp, x, i: xp.arange(2, 11, 4),
        lambda xp, x, i: xp.arange(9, 0, -2, dtype=xp.uint8),
        lambda xp, x, i: xp.arange(0, 1, 0.3),
        lambda xp, x, i: xp.arange(5, 2),
        lambda xp, x, i: xp.linspace(-1, 2, 7) + xp.linspace(0, 1, 7, endpoint=False),
        lambda xp, x, i: xp.eye(3, 4, k=1) + xp.eye(4)[1:],
        lambda xp, x, i: xp.tril(x, k=1) + 2 * xp.triu(x, k=-1),
        lambda xp, x, i: xp.stack(xp.meshgrid(x[0, 0], x[0, :, 0], x[:, 0, 0])),
        lambda xp, x, i: xp.stack(xp.meshgrid(x[0, 0], x[0, :, 0], indexing="ij")),
    ],
    "shaping": [
        lambda xp, x, i: xp.reshape(x, (-1, 6)),
        lambda xp, x, i: xp.permute_dims(x, (2, 0, 1)),
        lambda xp, x, i: xp.moveaxis(x, (0, 1), (-1, 0)),
        lambda xp, x, i: xp.matrix_transpose(x),
        lambda xp, x, i: xp.expand_dims(x, axis=-2),
        lambda xp, x, i: xp.squeeze(x[:1, :, :1], axis=(0, 2)),
        lambda xp, x, i: xp.flip(x) + xp.flip(x, axis=1),
        lambda xp, x, i: xp.concat([x, x[0]], axis=None),
        lambda xp, x, i: xp.concat([x[0, :2, :3], i], axis=-1),
        lambda xp, x, i: xp.stack(xp.unstack(x, axis=1), axis=-1),
        lambda xp, x, i: xp.roll(x, 7) + xp.roll(x, (1, -2), axis=(0, 2)) + xp.roll(x, 4, axis=1),
        lambda xp, x, i: xp.tile(x, (2, 3)),
        lambda xp, x, i: xp.tile(i, (2, 1, 2)),
        lambda xp, x, i: xp.repeat(i, 2),
        lambda xp, x, i: xp.repeat(x, 3, axis=1),
        lambda xp, x, i: xp.repeat(x, np.array([2, 0, 1]), axis=0),
        lambda xp, x, i: xp.stack(xp.broadcast_arrays(x[:, :1], x[0])),
        lambda xp, x, i: xp.broadcast_to(i, xp.broadcast_shapes((4, 1, 1), i.shape)),
    ],
    "indexing": [
        lambda xp, x, i: x[1],
        lambda xp, x, i: x[..., -1],
        lambda xp, x, i: x[xp.newaxis, 1:, ..., None, ::-2],
        lambda xp, x, i: x[np.int64(2), -9:9, 4:1],
        lambda xp, x, i: x[()],
        lambda xp, x, i: x[i],
        lambda xp, x, i: x[:, i],
        lambda xp, x, i: x[..., [0, -1, 0]],
        lambda xp, x, i: x[[]],
        lambda xp, x, i: x[i[0, 0]],
        lambda xp, x, i: x[i, :, i[0]],
        lambda xp, x, i: x[:, i, i[0]],
        lambda xp, x, i: x[1, 1:, i],
        lambda xp, x, i: x[None, i, 2],
        lambda xp, x, i: x[xp.arange(3), i[0]],
        lambda xp, x, i: x[xp.astype(i % 3, xp.uint8)] + x[xp.astype(i, xp.int64)],
        lambda xp, x, i: xp.take(x, i[0], axis=-1),
        lambda xp, x, i: xp.take(x[0, 0], i[1]),
        lambda xp, x, i: xp.take_along_axis(x[0, :2], i, axis=1),
        lambda xp, x, i: xp.take_along_axis(x, i[..., None].mT[:1, :, :1], axis=0),
    ],
    "reducing": [
        *(
            case
            for options in [{}, {"axis": 1}, {"axis": (-1, 0), "keepdims": True}]
            for case in calls("sum prod max min mean var std count_nonzero", **options)
        ),
        *calls("argmax argmin"),
        *calls("argmax argmin", axis=1, keepdims=True),
        *calls("cumulative_sum cumulative_prod", axis=-1, include_initial=True),
        *calls("var std", axis=0, correction=1),
        lambda xp, x, i: xp.sum(x, axis=()),
        lambda xp, x, i: xp.sum(x > 0, axis=0),
        lambda xp, x, i: xp.stack([xp.any(x > 1, axis=0), xp.all(x > -1, axis=0)]),
        lambda xp, x, i: xp.stack([xp.max(x > 1, axis=0), xp.min(x > -1, axis=0)]),
        lambda xp, x, i: xp.stack([xp.any(x[:0] > 0), xp.all(x[:0] > 0)]),
        lambda xp, x, i: xp.argmax(x > 0, axis=2) + xp.argmin(xp.round(x), axis=2),
        lambda xp, x, i: xp.argmax(xp.log(x + 1), axis=2) + xp.argmin(xp.log(x + 1), axis=2),
        lambda xp, x, i: xp.diff(x, axis=1, n=2),
        lambda xp, x, i: xp.diff(x, prepend=0.0, append=x[..., :2]),
    ],
    "linalg": [
        lambda xp, x, i: xp.matmul(x, x[0].T),
        lambda xp, x, i: x[0] @ x.mT,
        lambda xp, x, i: x[:, None] @ x.mT,
        lambda xp, x, i: x @ x[0, 0],
        lambda xp, x, i: x[0, :, 0] @ x,
        lambda xp, x, i: x[0, 0] @ x[1, 1],
        lambda xp, x, i: xp.vecdot(x, x[0], axis=-2),
        lambda xp, x, i: xp.tensordot(x, x[0]),
        lambda xp, x, i: xp.tensordot(x[0], x[0, 0], axes=0),
        lambda xp, x, i: xp.tensordot(x, x.T, axes=((2, 0), (0, 2))),
        lambda xp, x, i: xp.linalg.outer(x[0, 0], x[0, :, 1]),
        lambda xp, x, i: xp.linalg.cross(x, x[:, ::-1], axis=0),
        *(lambda xp, x, i, k=k: xp.linalg.diagonal(x, offset=k) for k in (-5, -1, 0, 3)),
        *(lambda xp, x, i, k=k: xp.linalg.trace(x.mT, offset=k) for k in (-2, 0, 1, 4)),
        *(
            lambda xp, x, i, p=p: xp.linalg.vector_norm(x, axis=(0, 2), ord=p)
            for p in (2, 1, 0, 3, -1, np.inf, -np.inf)
        ),
        *(lambda xp, x, i, p=p: xp.linalg.matrix_norm(x, ord=p) for p in ("fro", 1, -np.inf)),
    ],
    "sorting": [
        lambda xp, x, i: xp.sort(xp.log(x + 1)),
        lambda xp, x, i: xp.sort(x, axis=0, descending=True),
        lambda xp, x, i: xp.argsort(xp.round(x), axis=1),
        lambda xp, x, i: xp.argsort(xp.round(x), descending=True),
        *(
            lambda xp, x, i, side=side: xp.searchsorted(CONSTANT - 3, xp.round(2 * x), side=side)
            for side in ("left", "right")
        ),
        lambda xp, x, i: xp.searchsorted(x[0, 0, :2], x, sorter=xp.argsort(x[0, 0, :2])),
        lambda xp, x, i: xp.isin(i, xp.asarray([2, -3])),
        lambda xp, x, i: xp.isin(xp.round(x), i, invert=True),
    ],
}


@pytest.mark.parametrize("group", GROUPS)
def test_group(backend, group):
    check(backend, GROUPS[group], sample((3, 4, 5)), np.int32([[2, -3, 0], [-1, 1, 1]]), scale=4)


@pytest.mark.parametrize("length", [0, 1, 2, 7, 8, 33, 1000])
def test_sorting_is_stable_at_any_length(length):
    x = sample((3, length), "uint8") // 16
    actual = xpnet.jit(lambda x: namespace.argsort(x), compile=False)(x)
    np.testing.assert_array_equal(actual, np.argsort(x, stable=True))


def test_gradients_of_composed_functions_match_torch(backend):
    torch = require("torch")
    theirs = require("array_api_compat.torch")
    cases = [
        *calls("acos asin asinh atan atanh cosh sinh tan"),
        *calls("atan2 hypot logaddexp remainder", 2),
        *calls("sort cumulative_sum cumulative_prod std", axis=0),
        lambda xp, a, b: xp.acosh(a + 2),
        lambda xp, a, b: xp.linalg.vector_norm(a) + xp.linalg.vector_norm(a * 0, ord=3),
        lambda xp, a, b: xp.linalg.vector_norm(a * 0) + xp.std(a * 0),
    ]
    a, b = np.array([0.5, -0.9, 0, 0.7, -0.2]), np.array([0.5, 0.2, -2, -0.3, 3])
    weighted = [lambda a, b, xp, f=f: xp.sum(f(xp, a, b) * (b + 1)) for f in cases]
    results = run(backend, lambda *x: [xpnet.grad(f)(*x, namespace) for f in weighted], a, b)
    for case, function, actual in zip(cases, weighted, results, strict=True):
        expected = torch.func.grad(function)(torch.tensor(a), torch.tensor(b), theirs)
        assert_matches(actual, expected.numpy(), case.__defaults__, scale=1)


def test_float64_scalars_and_integers_never_widen_float32(backend):
    cases = {
        "scalar": lambda xp, x: np.sqrt(2) * x / np.sqrt(2),
        "integers": lambda xp, x: x + xp.zeros(2, dtype=xp.int64),
        "list": lambda xp, x: x * [1.0, 1.0],
    }
    for name, actual in run_each(backend, cases, np.float32([1, 2])).items():
        assert_matches(actual, np.float32([1, 2]), name)


def test_the_same_code_runs_on_real_arrays(backend):
    def layer(x):
        xp = xpnet.array_namespace(x)
        top = xp.sort(xp.clip(x, max=1.0), axis=-1, descending=True)[..., :3]
        first = xp.take_along_axis(x, xp.argsort(xp.round(x))[..., :3], axis=-1)
        return xp.atan2(top, first) / xp.linalg.vector_norm(x, axis=-1, keepdims=True)

    x = sample((4, 33))
    assert_matches(run(backend, layer, x), backend.to_numpy(layer(backend.asarray(x))), scale=1)


def test_traced_indices_outside_the_array_read_as_nan(backend):
    cases = {
        "rows": lambda xp, x, i: x[i, 0],
        "columns": lambda xp, x, i: x[0, i],
        "along": lambda xp, x, i: xp.take_along_axis(x[:1], i[None], axis=1)[0],
    }
    results = run_each(backend, cases, np.ones((3, 3), "f4"), np.int64([2, 3, -3, -4, 2**32]))
    for name, actual in results.items():
        assert_matches(actual, np.float32([1, np.nan, 1, np.nan, np.nan]), name)


def test_the_namespace_holds_only_standard_names_and_each_is_tested():
    public = {name for name in vars(namespace) if not name.startswith("_")}
    assert public <= set(require("array_api_strict").__all__)
    functions = {n for n in public if callable(f := getattr(namespace, n)) and type(f) is not type}
    assert functions <= set(re.findall(r"\w+", Path(__file__).read_text()))


def test_dtype_functions():
    def inspect(x):
        xp = xpnet.array_namespace(x)
        assert xp.result_type(x, xp.uint8, 1) == xp.int16
        assert xp.can_cast(x, xp.int32) and not xp.can_cast(xp.int32, x.dtype)
        assert xp.isdtype(x.dtype, "signed integer") and xp.iinfo(x).min == -128
        return x.ndim

    assert xpnet.jit(inspect, compile=False)(np.int8([1])) == 1


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda xp, x: x + x.T, ShapeError, r"\(2, 3\) and \(3, 2\) do not broadcast"),
        (lambda xp, x: x @ x, ShapeError, "cannot be multiplied"),
        (lambda xp, x: xp.tensordot(x, x.T), ShapeError, "differ in length"),
        (lambda xp, x: xp.reshape(x, (4, -1)), ShapeError, "6 elements"),
        (lambda xp, x: xp.broadcast_to(x, (3,)), ShapeError, "cannot be broadcast"),
        (lambda xp, x: xp.sum(x, axis=2), ShapeError, "no axis 2"),
        (lambda xp, x: xp.sum(x, axis=(1, -1)), ShapeError, "twice"),
        (lambda xp, x: xp.max(x[:0]), ShapeError, "no maximum"),
        (lambda xp, x: xp.permute_dims(x, (0,)), ShapeError, "every axis"),
        (lambda xp, x: xp.moveaxis(x, (0, 1), 0), ShapeError, "as many places"),
        (lambda xp, x: xp.squeeze(x, 0), ShapeError, "not 1"),
        (lambda xp, x: xp.concat([x, x.T]), ShapeError, "cannot be joined"),
        (lambda xp, x: xp.concat([]), ShapeError, "no arrays"),
        (lambda xp, x: xp.cumulative_sum(x), ShapeError, "which axis"),
        (lambda xp, x: xp.take_along_axis(x, xp.arange(2)), ShapeError, "as many axes"),
        (lambda xp, x: x[2], IndexError, "outside an axis of length 2"),
        (lambda xp, x: x[:, [0, -4]], IndexError, "-4 is outside"),
        (lambda xp, x: x[0, 0, 0], IndexError, "only 2 axes"),
        (lambda xp, x: x[..., ...], IndexError, "only one"),
        (lambda xp, x: x[x > 0], TraceError, "xp.where"),
        (lambda xp, x: x[True], TraceError, "boolean"),
        (lambda xp, x: x[x], TraceError, "must be integers"),
        (lambda xp, x: x & x, TraceError, "needs integers or booleans"),
        (lambda xp, x: xp.asarray([x, x]), TraceError, "xp.stack"),
        (lambda xp, x: xp.astype(x, "complex64"), TraceError, "complex64"),
        (lambda xp, x: xp.linalg.matrix_norm(x, ord="nuc"), TraceError, "singular values"),
        (lambda xp, x: xp.concatenate([x]), AttributeError, "Write xp.concat"),
        (lambda xp, x: xp.linalg.norm(x), AttributeError, "Write xp.linalg.vector_norm"),
        (lambda xp, x: xp.linalg.svd(x), AttributeError, "xp.linalg.svd is not available"),
        (lambda xp, x: xp.nonzero(x), AttributeError, "depend on values"),
        (lambda xp, x: xp.random, AttributeError, "xpnet.random"),
    ],
)
def test_mistakes_are_explained(mistake, error, message):
    with pytest.raises(error, match=message):
        xpnet.jit(lambda x: mistake(namespace, x))(sample((2, 3)))
