"""Functions of `(xp, *arrays)` that between them reach every kind of task, with their inputs."""

import numpy as np

import xpnet
from numerics import sample
from xpnet import ops

FLOATS = ("float32", "float64")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")


def with_gradients(function):
    """Add the gradients by every float argument, for an uneven gradient of the result."""

    def both(xp, *arrays):
        floats = [x for x in arrays if x.dtype.kind == "f"]
        others = arrays[len(floats) :]

        def loss(floats):
            y = function(xp, *floats, *others)
            return xp.sum(y * xp.asarray(sample(y.shape, y.dtype, seed=9))), y

        return xpnet.grad(loss, has_aux=True)(floats)

    return both


def _floats(xp, a, b):
    unary = (xp.abs, xp.floor, xp.exp, xp.expm1, xp.tanh, xp.sin, xp.cos, ops.erf, ops.relu)
    binary = (xp.add, xp.subtract, xp.multiply, xp.maximum, xp.minimum, xp.equal, xp.less)
    size = xp.abs(a) + 1
    positive = [xp.sqrt(size), xp.log(size), xp.log1p(size), size**b, b / size, b % size]
    casts = [xp.astype(xp.where(xp.isfinite(a), a, 0) * 9, kind) for kind in (xp.int32, xp.bool)]
    return [f(-a) for f in unary], [f(a, b) for f in binary], positive, casts, a <= -np.inf


def _integers(xp, a, b):
    shift = b & 7
    arithmetic = [a + b, a - b, a * b, a // b, a // (shift - 2), -a, xp.abs(a), xp.maximum(a, b)]
    bits = [a & b, a | b, a ^ b, a << shift, a >> shift, a < b, xp.astype(a, xp.float32)]
    reduced = [xp.max(a, axis=0), xp.min(a), xp.sum(a, dtype=a.dtype), xp.prod(a | 1, axis=1)]
    return arithmetic, bits, reduced, a @ b.T, xp.any(a < b, axis=0), xp.all(a != b)


def _with_specials(x):
    x.flat[:3] = [np.nan, np.inf, -np.inf]
    return x


def _reductions(xp, x):
    axes = (None, 0, 1, 2, (0, 1), (0, 2), (1, 2))
    return [[xp.sum(x * x, axis=axis), xp.max(x, axis=axis)] for axis in axes]


def _normalise(xp, x, scale):
    centred = x - xp.mean(x, axis=(0, 1))
    return centred * scale / xp.sqrt(xp.mean(centred * centred, axis=(0, 1)) + 1e-3)


def _views(xp, x):
    parts = [x[1:, ::-1], x[:-1, :] * 2, xp.broadcast_to(x[:1], (3, x.shape[1]))]
    return ops.pad(xp.concat(parts)[:, 1:9].T, [(1, 2), (3, 0)]) + 1


def _pools(xp, x):
    pooled = [
        pool(x, *settings)
        for pool in (ops.max_pool, ops.average_pool)
        for settings in ((2,), (3, 2, "same"), ((1, 2), 3))
    ]
    return xp.concat([xp.reshape(y, (-1,)) for y in pooled])


def _classifier(xp, x, first, second, labels):
    logits = xp.tanh(x @ first) @ second
    return xp.sum(ops.log_softmax(logits) * ops.one_hot(labels, second.shape[1]), axis=1)


def _conv(shape, kernel, *settings, dtype="float32"):
    function = with_gradients(lambda xp, x, w: xp.tanh(ops.conv(x, w, *settings) / 8))
    return function, sample(shape, dtype), sample(kernel, dtype)


def _fixed_conv(xp, x):
    """Without the kernel's gradient, each row could have a block of its own."""
    return xp.tanh(ops.conv(x, xp.asarray(sample((2, 4, 8))), 2))


def _loop(xp, x, w):
    """Slots of an odd size hold vectors of four, and the sequence runs backwards in both axes."""

    def step(h, x):
        new = xp.tanh(h + xp.concat([x[:4] * h[:4] @ w, x[:1]]))
        return new, new[:4] * x[4:8]

    last, ys = xpnet.scan(step, x[0, :5], xp.tanh(x)[::-1], reverse=True)
    return ys * last[:4] + xpnet.scan(lambda h, x: (h * x, None), w[0], x[:, 4:0:-1])[0]


def _rows(count, length):
    return np.random.default_rng(count).integers(-2, length + 2, count)


def _padded(count, length):
    """Runs of every size, which start and end inside blocks."""
    return np.random.default_rng(count).geometric(0.5, count) % (length + 2) - 2


def _taken(xp, table, rows):
    values = xp.take(table, rows, axis=0)
    return xp.where(xp.isnan(values), 0, values)


_matmul = with_gradients(lambda xp, a, b: a @ b)

CASES = {
    **{k: (_floats, _with_specials(sample((5, 12), k)), sample((5, 12), k, 1)) for k in FLOATS},
    **{k: (_integers, sample((6, 8), k), sample((6, 8), k, 1)) for k in INTEGERS},
    "reductions of odd lengths": (_reductions, sample((131, 7, 37))),
    "reductions in vectors": (_reductions, sample((300, 12, 32))),
    "long sum in float64": (lambda xp, x: xp.sum(x * x), sample((50_001,), "float64")),
    "normalisation": (with_gradients(_normalise), sample((70, 65, 8)), sample((8,))),
    "views": (with_gradients(_views), sample((7, 12))),
    "pools": (with_gradients(_pools), sample((3, 7, 9, 5))),
    "pools in vectors": (with_gradients(_pools), sample((5, 12, 11, 8))),
    "rows": (with_gradients(_taken), sample((13, 5)), _rows(37, 13)),
    "many rows": (with_gradients(_taken), sample((700, 8)), _rows(1500, 700)),
    "mostly one row": (with_gradients(_taken), sample((40, 6)), _padded(9000, 40)),
    "chain with a short last block": (
        with_gradients(_classifier),
        *map(sample, [(37, 3), (3, 5), (5, 4)]),
        np.arange(37) % 4,
    ),
    "loop": (with_gradients(_loop), sample((5, 9)), sample((4, 4))),
    "matmul": (_matmul, sample((67, 531)), sample((531, 131))),
    "matmul of many terms": (_matmul, sample((3, 9001)), sample((9001, 2))),
    "batched matmul": (_matmul, sample((3, 36, 68)), sample((3, 68, 44))),
    "matmul in float64": (_matmul, sample((19, 33), "float64"), sample((33, 12), "float64")),
    "conv": _conv((3, 12, 11, 8), (3, 3, 8, 20), 1, "same"),
    "conv of one channel": _conv((5, 14, 13, 1), (5, 3, 1, 7)),
    "strided conv": _conv((2, 23, 19, 5), (4, 3, 5, 12), (3, 2), "same"),
    "stride beyond the kernel": _conv((3, 11, 12, 8), (1, 2, 8, 12), (2, 4)),
    "patches": _conv((2, 24, 25, 4), (8, 8, 4, 36), 8),
    "as many phases as rows": (with_gradients(_fixed_conv), sample((2, 32, 4))),
    "many phases": _conv((2, 43, 6), (9, 6, 40), 5, "same"),
    "strided and dilated": _conv((2, 17, 20, 3), (3, 4, 3, 8), (2, 4), "same", None, (3, 2)),
    "dilated conv in three axes": _conv((2, 7, 6, 9, 3), (2, 3, 2, 3, 4), 1, "same", None, 2),
    "conv in float64": _conv((2, 9, 4), (3, 4, 8), 2, "same", dtype="float64"),
}
