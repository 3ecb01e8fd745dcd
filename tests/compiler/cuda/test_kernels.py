"""Generated kernels give the interpreter's results, whatever the order of blocks and threads."""

import functools
import itertools

import numpy as np
import pytest

import random_graphs
from compiler.cuda.cases import CASES, with_gradients
from numerics import primitives_in, sample
from xpnet import array_namespace, jit, ops
from xpnet.compiler.cuda import lowering, plan
from xpnet.compiler.cuda.cublas import LibraryProduct
from xpnet.compiler.cuda.tasks import GpuTarget
from xpnet.compiler.cuda.tiling import candidates
from xpnet.graph.primitives import Primitive


@pytest.mark.parametrize("name", CASES)
def test_results_match_the_interpreter(engine, name):
    engine.check(*CASES[name])


@pytest.mark.parametrize(
    "name", ["reductions of odd lengths", "normalisation", "matmul", "conv", "strided conv"]
)
def test_results_on_the_last_gpu(last_engine, name):
    """The emulator's has few processors and no asynchronous copies, so it gets other code."""
    last_engine.check(*CASES[name])


def test_a_card_before_volta_gets_tiles_that_fit_its_shared_memory(engine, monkeypatch):
    """CUDA 13 cannot compile for one, so another's code is planned within its limit."""
    monkeypatch.setattr(GpuTarget, "of", lambda *_, of=GpuTarget.of: of(61, 10, True))
    program = engine.check(CASES["matmul"][0], sample((300, 400)), sample((400, 500)))
    assert 2**15 < max(wave.shared_bytes for wave in program._single.plan.launches) <= 48 * 2**10


def test_the_cases_use_every_primitive():
    # The workloads' steps have Variables, and tests/distributed has ranks.
    used = {Primitive.READ, Primitive.ALL_REDUCE}
    for function, *arrays in CASES.values():
        used |= primitives_in(lambda *xs, f=function: f(array_namespace(), *xs), *arrays)
    assert used == set(Primitive)


@pytest.mark.parametrize("name", ["views", "strided conv", "pools", "rows", "normalisation"])
def test_indices_of_64_bits(engine, name, monkeypatch):
    monkeypatch.setattr(plan, "_NARROW_BELOW", 0)
    program = engine.check(*CASES[name])
    assert all(wave.wide for wave in program._single.plan.launches)


def _layouts(xp, a, b, c, d):
    return a @ b, c.T @ d.T


@pytest.mark.parametrize("tf32", [False, True], ids=["float32", "tf32"])
@pytest.mark.parametrize("seed", range(6))
def test_any_tiling_gives_the_product(engine, seed, tf32, monkeypatch):
    rng = np.random.default_rng(seed)

    def any_tiling(product, target):
        found = [tiling for tiling in candidates(product, target) if tiling.tf32 == tf32]
        return found[rng.integers(len(found))]

    monkeypatch.setattr(lowering, "choose_tiling", any_tiling)
    monkeypatch.setattr(lowering, "_DIRECT_UP_TO", 0)
    m, n, k = rng.choice([36, 65, 132], 3).tolist()
    arrays = [sample(shape, seed=i) for i, shape in enumerate([(m, k), (k, n), (k, m), (n, k)])]
    engine.check(_layouts, *arrays, tolerance=1e-3 if tf32 else 1e-5, tf32=tf32)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_library_products_in_every_layout(engine, dtype, monkeypatch):
    monkeypatch.setattr(lowering, "_LIBRARY_FROM", 0)
    monkeypatch.setattr(lowering, "_LIBRARY_FROM_WITH_TENSOR_CORES", 0)

    def products(xp, a, b):
        a, b = xp.tanh(a), xp.tanh(b)
        lefts = [a, a[0], a[1, ::2], xp.broadcast_to(a[:1], a.shape)]
        pairs = itertools.chain(((x, b) for x in lefts), [(b.mT, a.mT), (a, a.mT), (b.mT, b)])
        return xp.concat([xp.reshape(ops.relu(x @ y), (-1,)) for x, y in pairs])

    program = engine.check(
        with_gradients(products), sample((3, 37, 20), dtype), sample((20, 50), dtype)
    )
    assert sum(isinstance(each, LibraryProduct) for each in program._single.plan.launches) >= 7


@pytest.mark.parametrize("seed", range(100, 108))
def test_random_graphs(engine, seed):
    prepare = functools.partial(jit, compile=True)
    random_graphs.check(seed, prepare, engine.backend, large=seed % 4 == 0)
