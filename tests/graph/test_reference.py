"""The values of every primitive but the sliding ones, against NumPy."""

import itertools
import math

import numpy as np
import pytest

from numerics import assert_matches, magnitude, run, run_each, sample
from xpnet.graph.primitives import COMPARISONS, ELEMENTWISE, LEAVES, REDUCTIONS, VIEWS
from xpnet.graph.primitives import Primitive as P
from xpnet.graph.reference import REFERENCE
from xpnet.graph.tracer import emit

FLOATS = ["float32", "float64"]
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FAMILIES = [*FLOATS, "uint8", "int32", "int64", "bool"]


def erf(x):
    return np.vectorize(math.erf, otypes=[float])(x)


# For each primitive: the kinds of dtype that it takes, its number of operands, and its meaning.
MEANINGS = {
    P.IDENTITY: ("biuf", 1, np.copy),
    P.STOP_GRADIENT: ("biuf", 1, np.copy),
    P.NEGATIVE: ("iuf", 1, np.negative),
    P.ABS: ("iuf", 1, np.abs),
    P.RELU: ("f", 1, lambda x: np.maximum(x, 0)),
    P.FLOOR: ("f", 1, np.floor),
    P.SQRT: ("f", 1, np.sqrt),
    P.EXP: ("f", 1, np.exp),
    P.EXPM1: ("f", 1, np.expm1),
    P.LOG: ("f", 1, np.log),
    P.LOG1P: ("f", 1, np.log1p),
    P.TANH: ("f", 1, np.tanh),
    P.ERF: ("f", 1, erf),
    P.SIN: ("f", 1, np.sin),
    P.COS: ("f", 1, np.cos),
    P.ADD: ("iuf", 2, np.add),
    P.SUBTRACT: ("iuf", 2, np.subtract),
    P.MULTIPLY: ("iuf", 2, np.multiply),
    P.DIVIDE: ("f", 2, np.divide),
    P.FMOD: ("f", 2, np.fmod),
    P.POW: ("f", 2, np.power),
    P.FLOOR_DIVIDE: ("iu", 2, np.floor_divide),
    P.MAXIMUM: ("iuf", 2, np.maximum),
    P.MINIMUM: ("iuf", 2, np.minimum),
    P.BITWISE_AND: ("biu", 2, np.bitwise_and),
    P.BITWISE_OR: ("biu", 2, np.bitwise_or),
    P.BITWISE_XOR: ("biu", 2, np.bitwise_xor),
    P.EQUAL: ("biuf", 2, np.equal),
    P.LESS: ("iuf", 2, np.less),
    P.LESS_EQUAL: ("iuf", 2, np.less_equal),
}


def edge_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        sizes = [0, 1e-30, 1e-7, 0.3, 0.5, 1, 2, 2.5, 3, 9.5, 40, 87, 100, 800, 1e4, 1e30, np.inf]
        return np.array([*sizes, *np.negative(sizes), np.nan], dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = [low, low + 1, -7, -2, -1, 0, 1, 2, 3, 7, 100, high // 2 + 1, high - 1, high]
    return np.array([value for value in values if value >= low], dtype)


def check_elementwise(backend, a, b):
    meanings = {op: row[1:] for op, row in MEANINGS.items() if a.dtype.kind in row[0]}

    def record(a, b):
        return {
            op: emit(op, [a, b][:arity], a.shape, bool if op in COMPARISONS else a.dtype)
            for op, (arity, _) in meanings.items()
        }

    for op, actual in run(backend, record, a, b).items():
        arity, meaning = meanings[op]
        with np.errstate(all="ignore"):
            operands = [x.astype(float) if x.dtype.kind == "f" else x for x in (a, b)]
            expected = np.asarray(meaning(*operands[:arity]))
            assert_matches(actual, expected.astype(bool if op in COMPARISONS else a.dtype), op)


def test_every_primitive_has_a_reference_and_every_elementwise_one_a_meaning():
    assert set(REFERENCE) == set(P) - {P.INPUT, P.READ, P.SCAN}  # The interpreter runs those.
    apart = {P.CAST, P.WHERE, P.BITWISE_LEFT_SHIFT, P.BITWISE_RIGHT_SHIFT}
    assert set(MEANINGS) == ELEMENTWISE - apart
    assert (len(LEAVES), len(VIEWS), len(REDUCTIONS)) == (4, 4, 4)


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, "bool"])
def test_elementwise_on_every_pair_of_edge_values(backend, dtype):
    check_elementwise(backend, *(x.copy() for x in np.meshgrid(*[edge_values(dtype)] * 2)))


@pytest.mark.parametrize("dtype", FLOATS)
def test_elementwise_over_many_magnitudes(backend, dtype):
    rng = np.random.default_rng(0)
    a = rng.choice([-1, 1], 4099) * 10 ** rng.uniform(-4, 2, 4099)
    check_elementwise(backend, a.astype(dtype), sample((4099,), dtype))


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_elementwise_on_scalars_and_empty_arrays(backend, dtype, shape):
    check_elementwise(backend, sample(shape, dtype), sample(shape, dtype, seed=1))


def test_shifts_by_every_distance(backend):
    pairs = [
        [x.copy() for x in np.meshgrid(edge_values(t), np.arange(np.iinfo(t).bits, dtype=t))]
        for t in INTEGERS
    ]
    results = run(backend, lambda pairs: [(x << n, x >> n) for x, n in pairs], pairs)
    for (x, n), (left, right) in zip(pairs, results, strict=True):
        assert_matches(left, x << n)
        assert_matches(right, x >> n)


@pytest.mark.parametrize("source", [*FLOATS, *INTEGERS, "bool"])
def test_cast_to_every_dtype(backend, source):
    targets = [*FLOATS, *INTEGERS, "bool"]
    edges = edge_values(source)

    def operand(target):
        # A float outside an integer dtype's range has no defined result.
        if edges.dtype.kind != "f" or target not in INTEGERS:
            return edges
        return edges[(edges >= np.iinfo(target).min) & (edges <= np.iinfo(target).max)]

    cases = {t: lambda xp, given, t=t: xp.astype(given[t], t) for t in targets}
    given = {target: operand(target) for target in targets}
    for target, actual in run_each(backend, cases, given).items():
        assert_matches(actual, given[target].astype(target), target)


@pytest.mark.parametrize("dtype", FAMILIES)
def test_where_ignores_the_side_not_chosen(backend, dtype):
    a, b = (x.copy() for x in np.meshgrid(*[edge_values(dtype)] * 2))
    mask = sample(a.shape, bool)
    (actual,) = run_each(backend, {0: lambda xp, *args: xp.where(*args)}, mask, a, b).values()
    assert_matches(actual, np.where(mask, a, b))


def test_constants_and_iota(backend):
    constants = {dtype: edge_values(dtype) for dtype in FAMILIES}
    cases = {dtype: lambda xp, x=x: xp.asarray(x) for dtype, x in constants.items()}
    cases |= {n: lambda xp, n=n: xp.arange(n) for n in (0, 1, 67)}
    for key, actual in run_each(backend, cases).items():
        assert_matches(actual, constants[key] if key in constants else np.arange(key, dtype="i4"))


MOVES = {
    "broadcast": lambda xp, x: xp.broadcast_to(x[:, :1, :], (2, 3, 4, 17)),
    "broadcast last": lambda xp, x: xp.broadcast_to(x[:, :, 2:3], (3, 5, 9)),
    "broadcast scalar": lambda xp, x: xp.broadcast_to(x[1, 2, 3], (2, 3)),
    "broadcast to nothing": lambda xp, x: xp.broadcast_to(x[:1], (0, 5, 17)),
    "reshape": lambda xp, x: xp.reshape(x, (17, 15)),
    "reshape a transpose": lambda xp, x: xp.reshape(xp.permute_dims(x, (2, 0, 1)), (5, 51)),
    "reshape a slice": lambda xp, x: xp.reshape(x[:, 1:, :16], (8, 24)),
    "reshape a broadcast": lambda xp, x: xp.reshape(xp.broadcast_to(x[:, :1], (3, 2, 17)), (-1,)),
    "transpose": lambda xp, x: xp.permute_dims(x, (1, 2, 0)),
    "transpose twice": lambda xp, x: xp.permute_dims(xp.permute_dims(x, (1, 0, 2)), (0, 2, 1)),
    "slice": lambda xp, x: x[1:, ::2, 3:16:5],
    "slice backwards": lambda xp, x: x[::-1, 3:0:-2, ::-1],
    "slice a slice": lambda xp, x: x[:, ::-1, 1::2][1:, 1::3, ::-3],
    "slice nothing": lambda xp, x: x[:, 4:2],
    "one element": lambda xp, x: x[-1, 0, 16],
    "concat first": lambda xp, x: xp.concat([x, x[:1], x[:0]]),
    "concat middle": lambda xp, x: xp.concat([x[:, 3:], x[:, ::-1]], axis=1),
    "concat last": lambda xp, x: xp.concat([x[..., :1], x, x[..., 2:7]], axis=2),
    "concat one": lambda xp, x: xp.concat([x], axis=1),
}


@pytest.mark.parametrize("dtype", FAMILIES)
def test_views_and_concat(backend, dtype):
    x = sample((3, 5, 17), dtype)
    for name, actual in run_each(backend, MOVES, x).items():
        assert_matches(actual, MOVES[name](np, x), name, slack=0)


@pytest.mark.parametrize("dtype", FAMILIES)
def test_pad(backend, dtype):
    x = sample((2, 3, 5), dtype)
    layouts = [
        ((2, 3, 5), (range(2), range(3), range(5))),
        ((4, 3, 17), (range(1, 3), range(3), range(9, 14))),
        ((3, 8, 14), (range(0, 3, 2), range(1, 8, 3), range(2, 12, 2))),
        ((2, 7, 6), (range(1, -1, -1), range(5, 0, -2), range(4, -1, -1))),
    ]

    def record(x):
        nothing = emit(P.PAD, [x[:0]], (2, 3, 5), dtype, (range(0), range(3), range(5)))
        return nothing, [emit(P.PAD, [x], shape, dtype, spans) for shape, spans in layouts]

    nothing, results = run(backend, record, x)
    assert_matches(nothing, np.zeros_like(x))
    for (shape, spans), actual in zip(layouts, results, strict=True):
        expected = np.zeros(shape, dtype)
        expected[np.ix_(*spans)] = x
        assert_matches(actual, expected, spans, slack=0)


def check_reductions(backend, x, axes_choices, ops=(P.SUM, P.PROD, P.MAX, P.MIN)):
    def reduced(x, op, axes):
        shape = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
        return emit(op, [x], shape, x.dtype, axes)

    keys = list(itertools.product(ops, axes_choices))
    results = run(backend, lambda x: [reduced(x, *key) for key in keys], x)
    wide = x.astype(float) if x.dtype.kind == "f" else x
    for (op, axes), actual in zip(keys, results, strict=True):
        with np.errstate(all="ignore"):
            expected = getattr(np, op.name.lower())(wide, axes, keepdims=True).astype(x.dtype)
        assert_matches(actual, expected, (op, axes), slack=5, scale=magnitude(expected))


@pytest.mark.parametrize("dtype", [*FLOATS, "int8", "uint8", "int32", "uint32", "int64"])
def test_reductions_over_every_set_of_axes(backend, dtype):
    x = sample((3, 5, 17), dtype)
    x = np.copysign(np.exp(x / 8), x) if dtype in FLOATS else x | 1  # Keeps products from 0.
    check_reductions(backend, x, [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)])


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_reductions_notice_a_special_value_at_every_position(backend, special):
    x = -np.exp(sample((35, 35)) / 8)
    np.fill_diagonal(x, special)
    x[-1, :] = special
    check_reductions(backend, x, [(0,), (1,), (0, 1)])


def test_empty_sums_and_products(backend):
    check_reductions(backend, sample((3, 0)), [(0,), (1,), (0, 1)], ops=(P.SUM, P.PROD))
    check_reductions(backend, sample((3, 0)), [(0,)], ops=(P.MAX, P.MIN))


def test_long_float32_sums_keep_their_digits(backend):
    x = 50 + sample((64, 33, 33, 3))
    cases = {a: lambda xp, x, a=a: xp.sum(x, axis=a) for a in [None, (0, 1, 2), (1, 2, 3)]}
    cases["rows"] = lambda xp, x: xp.sum(xp.reshape(x, (-1, 3)), axis=0)
    for name, actual in run_each(backend, cases, x).items():
        assert_matches(actual, cases[name](np, x.astype(float)).astype("f4"), name, slack=2)


@pytest.mark.parametrize("rest", [(), (1,), (17,), (2, 3)], ids=str)
@pytest.mark.parametrize(
    ("dtype", "index"), [("float32", "int32"), ("float64", "int64"), ("int32", "int64")]
)
def test_take_and_scatter_add_drop_rows_outside_the_table(backend, dtype, index, rest):
    limits = np.iinfo(index)
    wild = [-1, 7, limits.min, limits.max, limits.max // 2 + 2]
    rows = np.array([3, 0, 3, 6, *wild, 3, 1, 6, *[2] * 21], index)
    table, values = sample((7, *rest), dtype), sample((len(rows), *rest), dtype)

    def record(table, values, rows):
        return [
            emit(P.TAKE, [table, rows], values.shape, dtype),
            emit(P.TAKE, [table[:0], rows], values.shape, dtype),
            emit(P.TAKE, [table, rows[:0]], (0, *rest), dtype),
            emit(P.SCATTER_ADD, [values, rows], table.shape, dtype),
            emit(P.SCATTER_ADD, [values[:0], rows[:0]], table.shape, dtype),
        ]

    inside = (rows >= 0) & (rows < 7)
    missing = np.full_like(values, np.nan if dtype in FLOATS else 0)
    taken, added = missing.copy(), np.zeros_like(table)
    taken[inside] = table[rows[inside]]
    np.add.at(added, rows[inside], values[inside])
    expected = [taken, missing, table[:0], added, np.zeros_like(table)]
    for number, actual in enumerate(run(backend, record, table, values, rows)):
        assert_matches(actual, expected[number], number, scale=10)


@pytest.mark.parametrize("dtype", ["uint8", "bool"])
def test_take_of_bytes(backend, dtype):
    table, rows = sample((5, 33), dtype), np.array([4, 5, 0, -1], "int32")
    actual = run(backend, lambda *args: emit(P.TAKE, args, (4, 33), dtype), table, rows)
    assert_matches(actual, np.stack([table[4], table[0] & False, table[0], table[0] & False]))


@pytest.mark.parametrize(
    ("dtype", "batch", "rows", "depth", "columns"),
    [
        *[("float32", (), *sizes) for sizes in [(1, 1, 1), (5, 1, 17), (1, 65, 9), (33, 17, 1)]],
        *[("float32", (), *sizes) for sizes in [(13, 31, 65), (131, 523, 259)]],
        *[("float32", (), *sizes) for sizes in [(0, 3, 2), (3, 0, 2)]],
        ("float32", (3,), 5, 9, 17),
        ("float64", (), 17, 33, 9),
        ("float64", (2, 3), 2, 5, 3),
    ],
    ids=str,
)
def test_matmul_with_either_side_transposed(backend, dtype, batch, rows, depth, columns):
    a, b = sample((*batch, rows, depth), dtype), sample((*batch, depth, columns), dtype, seed=1)

    def record(a, b, a_t, b_t):
        return [a @ b, a_t.mT @ b, a @ b_t.mT, a_t.mT @ b_t.mT, (b_t @ a_t).mT]

    expected = (a.astype(float) @ b).astype(dtype)
    for number, actual in enumerate(run(backend, record, a, b, a.mT.copy(), b.mT.copy())):
        assert_matches(actual, expected, number, scale=magnitude(expected))


def test_matmul_keeps_nan_and_infinity_to_their_own_rows_and_columns(backend):
    a, b = sample((9, 17)), sample((17, 33))
    a[2, 16], a[3, 0], b[0, 32], b[5, 1] = np.nan, 0, np.inf, -np.inf
    with np.errstate(all="ignore"):
        expected = np.sum(a[:, :, None].astype(float) * b, axis=1).astype("f4")
    assert_matches(run(backend, lambda a, b: a @ b, a, b), expected, scale=10)


def test_float32_products_keep_full_precision(backend):
    x = np.full((64, 64), 2049, np.float32)
    assert_matches(run(backend, lambda a, b: a @ b, x, np.eye(64, dtype="f4")), x, slack=0)
