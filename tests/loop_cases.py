"""Functions with loops, and their values and gradients from PyTorch and a Python loop."""

import functools

import numpy as np

import xpnet
from numerics import require
from xpnet.graph.tracing import leaves, map_leaves


def lstm(xp, scan, x, w, u):
    def step(state, x):
        h, c = state
        z, n = x @ w + h @ u + w[0, :], u.shape[0]
        i, f, g, o = (xp.tanh(z[:, k * n : (k + 1) * n]) for k in range(4))
        c = f * c + i * g
        return (o * xp.tanh(c), c), o * xp.tanh(c)

    zeros = xp.zeros_like(x[0, :, :] @ w[:, : u.shape[0]])
    return scan(step, (zeros, zeros), x)


def backwards_with_a_readout(xp, scan, x, w, u):
    def step(h, x):
        new = xp.where(x[:, :1] > 0, xp.tanh(x @ w + h[:, : u.shape[0]] @ u), h)
        return new, {"old": h, "read": xp.sin(new @ w.mT), "input": 2 * x, "fixed": w[0, :]}

    return scan(step, x[0, :, :] @ w, x, reverse=True)


def swapping_and_counting(xp, scan, x, w, u):
    def step(state, x):
        a, b, n, total = state["a"], state["b"], state["n"], state["total"]
        grown = xp.tanh(a + x) * xp.astype(n, x.dtype)
        return {"total": total + a.mT @ x, "n": n + 1, "b": grown, "a": b}, n

    first = x[0, :, :]
    one = xp.astype(first[0, 0] < 99, xp.int32)
    return scan(step, {"a": first, "b": first * w[0, 0], "n": one, "total": first.mT @ first}, x)


def rows_that_mix(xp, scan, x, w, u):
    def step(h, x):
        h = xp.tanh(x + xp.flip(h, axis=0))
        return h, h - xp.mean(h, axis=0)

    return scan(step, x[0, :, :] * u[0, 0], x)


def nested(xp, scan, x, w, u):
    def step(h, x):
        h, inner = scan(lambda g, row: (xp.tanh(g @ u[:, : u.shape[0]] + row), g), h, u.mT[:2, :])
        return h + x @ w[:, : u.shape[0]], inner

    return scan(step, x[0, :, :] @ w[:, : u.shape[0]], x)


def recomputed_attention(xp, scan, x, w, u):
    keys = xp.permute_dims(x, (1, 2, 0))

    def step(_, queries):
        weights = xp.exp(queries[:, None, :] @ keys)
        return None, weights / xp.sum(weights, axis=-1, keepdims=True) @ keys.mT

    return scan(step, None, x * w[0, 0], recompute=True)


def without_a_sequence(xp, scan, x, w, u):
    def step(state, _):
        return [xp.cos(state[0]) * w[0, 0], state[1]], state[1]

    return scan(step, [x[0, :, :], w[:0, :]], length=3)


CASES = [
    lstm,
    backwards_with_a_readout,
    swapping_and_counting,
    rows_that_mix,
    nested,
    recomputed_attention,
    without_a_sequence,
]


def arrays(length=4, rows=5, features=3, units=2, dtype="float32"):
    rng = np.random.default_rng(0)
    shapes = (length, rows, features), (features, 4 * units), (units, 4 * units)
    return [(rng.normal(size=s) / s[-1] ** 0.5).astype(dtype) for s in shapes]


def _python_scan(f, carry, xs=None, length=None, reverse=False, recompute=False):
    ys = {}
    for t in range(length or len(xs))[:: -1 if reverse else 1]:
        carry, ys[t] = f(carry, None if xs is None else xs[t])
    columns = zip(*(leaves(ys[t]) for t in sorted(ys)), strict=True)
    return carry, map_leaves(lambda _: require("torch").stack(next(columns)), ys[0])


def _ordered(tree):
    if isinstance(tree, dict):
        return _ordered([tree[key] for key in sorted(tree)])
    if isinstance(tree, list | tuple):
        return [leaf for item in tree for leaf in _ordered(item)]
    return [] if tree is None else [tree]


def _score(xp, ys):
    """Give each element of each result a gradient of its own."""
    return sum(xp.sum(xp.sin(y + n)) for n, y in enumerate(ys) if "float" in str(y.dtype))


def results(case, *given):
    """Return a case's results in a list, by xpnet's scan."""
    return _ordered(case(xpnet.array_namespace(*given), xpnet.scan, *given))


def gradients(case, *given):
    return xpnet.grad(lambda xs: _score(xpnet.array_namespace(), results(case, *xs)))([*given])


def second_gradients(case, *given):
    return xpnet.grad(lambda xs: _score(xpnet.array_namespace(), gradients(case, *xs)))([*given])


@functools.cache
def expected(case, *sizes):
    """Return what those three functions must give for `arrays(*sizes)`, in float64."""
    torch, xp = require("torch"), require("array_api_compat.torch")
    given = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays(*sizes)]
    orders = [_ordered(case(xp, _python_scan, *given))]
    for _ in range(2):
        score = _score(xp, orders[-1])
        orders.append(torch.autograd.grad(score, given, create_graph=True, materialize_grads=True))
    return [[y.detach().numpy() for y in ys] for ys in orders]


def assert_close(actual, wanted, tolerance=2e-5):
    for a, b in zip(actual, wanted, strict=True):
        assert a.shape == b.shape
        np.testing.assert_allclose(a, b, 0, tolerance * abs(b).max(initial=1))
