"""Gradients through many slices or gathers of one array: their values, and what they cost."""

import numpy as np
import pytest

import xpnet
from numerics import assert_matches, magnitude, primitives_in, run, sample
from xpnet.graph.primitives import VIEWS, Primitive
from xpnet.graph.tracing import Spec, trace


def steps(z):
    return range(z.shape[1])


def take(xp, z, indices, dtype="int32"):
    return xp.take(z, xp.asarray(np.array(indices, dtype)), axis=1)


# Each reads an array of shape (3, n, 4) about n times, on NumPy as well as in a trace.
READS = {
    "unstack": lambda xp, z: xp.unstack(z, axis=1),
    "steps": lambda xp, z: [z[:, t] for t in steps(z)],
    "reversed": lambda xp, z: [z[:, t] for t in reversed(steps(z))],
    "gaps": lambda xp, z: [z[:, t] for t in steps(z) if t % 3 == 1],
    "windows": lambda xp, z: [z[:, t : t + 3] for t in steps(z)],
    "backward windows": lambda xp, z: [z[::-1, t + 3 : t : -1] for t in steps(z)],
    "elements": lambda xp, z: [z[i, t] for t in steps(z) for i in (2, 0)],
    "halves": lambda xp, z: [x for t in steps(z) for x in (z[:, t, :1], z[:, t, 1:])],
    "same": lambda xp, z: [z[:, 2] for _ in steps(z)],
    "also whole": lambda xp, z: [z, *(z[:, t] for t in steps(z)), z[:, ::-1], z],
    "rows and columns": lambda xp, z: [z[1], z[..., 2], *(z[:, t] for t in steps(z))],
    "strided": lambda xp, z: [z[:, t :: z.shape[1] // 2 - 1] for t in steps(z)],
    "dilated": lambda xp, z: [z[:, t : t + 5 : 2, ::3] for t in steps(z)],
    "prefixes": lambda xp, z: [z[:, : 1 + t % 4] for t in steps(z)],
    "slices of slices": lambda xp, z: [z[:, t:][:, 0] for t in steps(z)],
    "new views": lambda xp, z: [xp.moveaxis(z, 1, 0)[t] for t in steps(z)],
    "new chains of views": lambda xp, z: [xp.reshape(z.T, (4, -1))[:, t] for t in steps(z)],
    "different views": lambda xp, z: [
        xp.permute_dims(z[..., first : first + 3], order)[t]
        for t in steps(z)
        for first, order in [(0, (1, 0, 2)), (0, (1, 2, 0)), (1, (1, 0, 2))]
    ],
    "take": lambda xp, z: [take(xp, z, [t, 0, -1]) for t in steps(z)],
    "two index types": lambda xp, z: [take(xp, z, [t], ("i4", "i8")[t % 2]) for t in steps(z)],
    "index arrays": lambda xp, z: [z[np.array([2, 0]), np.array([t, 1])] for t in steps(z)],
    "take and slice": lambda xp, z: [x for t in steps(z) for x in (z[:, t], take(xp, z, [t]))],
}


def cubes(read, weights=None):
    """Return the function that sums the cubes of what is read, each with a weight of its own."""

    def loss(z):
        xp = xpnet.array_namespace(z)
        flat = xp.concat([xp.reshape(x, (-1,)) for x in read(xp, z)])
        return xp.sum(flat * flat * flat * (1 if weights is None else weights))

    return loss


def assert_derivatives(backend, read, shape):
    z, direction = sample(shape), sample(shape, seed=1)
    positions = np.concat([np.ravel(x) for x in read(np, np.arange(z.size).reshape(shape))])
    weights = sample(positions.shape, seed=2)
    summed = np.bincount(positions, weights, z.size).reshape(shape)

    def derivatives(z, weights, direction):
        first = xpnet.grad(cubes(read, weights))
        return first(z), xpnet.grad(lambda z: xpnet.array_namespace(z).sum(first(z) * direction))(z)

    actual = run(backend, derivatives, z, weights, direction)
    for got, expected in zip(actual, [3 * summed * z**2, 6 * summed * z * direction], strict=True):
        assert_matches(got, expected.astype("float32"), scale=magnitude(expected))


@pytest.mark.parametrize("name", READS)
def test_derivatives_match_calculus(backend, name):
    assert_derivatives(backend, READS[name], (3, 8, 4))


def random_key(rng, shape):
    def along(length):
        start, stop = sorted(rng.integers(length + 1, size=2).tolist())
        step = int(rng.choice([1, 1, 1, 2, 2, 3]))
        keys = [slice(None), start % max(length, 1), slice(start, stop, step)]
        keys += [slice(start, None, step), slice(stop, start or None, -step)]
        return keys[rng.integers(len(keys))] if length else slice(None)

    return (*map(along, shape), ...)


@pytest.mark.parametrize("seed", range(20))
def test_derivatives_of_random_slices_match_calculus(backend, seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(1, 10, size=1 + seed % 3).tolist())
    keys = [random_key(rng, shape) for _ in range(rng.integers(2, 14))]
    inner = [
        random_key(rng, np.empty(shape)[key].shape) if rng.random() < 0.3 else ... for key in keys
    ]
    assert_derivatives(
        backend, lambda xp, z: [z[a][b] for a, b in zip(keys, inner, strict=True)], shape
    )


def test_empty_slices_have_a_gradient_of_zero(backend):
    assert_derivatives(backend, lambda xp, z: [z[:0], z[:, 2:2]], (3, 4))


def elements_computed(function, shape):
    nodes = trace(function, [Spec(shape, np.dtype("float32"))]).graph.nodes()
    free = {*VIEWS, Primitive.INPUT, Primitive.IDENTITY}
    return sum(node.size for node in nodes if node.op not in free)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", READS)
def test_work_grows_linearly(name, order):
    first = xpnet.grad(cubes(READS[name]))
    function = first if order == 1 else xpnet.grad(cubes(lambda xp, z: [first(z)]))
    short, long = (elements_computed(function, (3, n, 4)) for n in (40, 160))
    assert long < 4.4 * short


def test_work_on_a_triangle_grows_with_its_area():
    def read(xp, z):
        return [x for t in steps(z) for x in (z[:t, t], z[t, :t])]

    small, large = (elements_computed(xpnet.grad(cubes(read)), (n, n)) for n in (30, 60))
    assert large < 4.4 * small


def test_overlaps_cost_only_the_stretch_that_they_cover():
    gradient = xpnet.grad(cubes(lambda xp, z: [z[:t] for t in range(1, 20)] + [z[-1:]]))
    assert elements_computed(gradient, (100_000,)) < 110_000


def test_disjoint_slices_need_no_addition():
    def loss(z):
        xp = xpnet.array_namespace(z)
        return xp.sum(xp.exp(xp.stack(READS["halves"](xp, z))))

    used = primitives_in(xpnet.grad(loss), sample((3, 5, 2)))
    assert not used & {Primitive.ADD, Primitive.PAD}


def test_other_parts_are_added_as_they_come():
    """Otherwise a weight that every step uses would keep all its parts in memory."""

    def loss(z):
        return xpnet.array_namespace(z).sum(z @ (z @ (z @ z)))

    nodes = trace(xpnet.grad(loss), [Spec((3, 3), np.dtype("float32"))]).graph.nodes()
    names = [node.op.name for node in nodes if node.op in (Primitive.ADD, Primitive.MATMUL)]
    assert names[-4:] == ["MATMUL", "ADD", "MATMUL", "ADD"]
