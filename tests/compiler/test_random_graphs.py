import pytest

import random_graphs

# The NumPy interpreter is the reference.
ENGINES = ["numpy-compiled", "strict", "cupy-interpreted", "cupy-compiled"]
pytestmark = pytest.mark.parametrize("backend", ENGINES, indirect=True)


@pytest.mark.parametrize("seed", range(40))
def test_awkward_shapes(backend, seed):
    random_graphs.check(seed, backend.prepare, backend.backend)


@pytest.mark.parametrize("seed", range(40, 46))
def test_float64(backend, seed):
    random_graphs.check(seed, backend.prepare, backend.backend, dtype="float64")


@pytest.mark.parametrize("seed", range(50, 56))
def test_work_that_is_split_across_threads_and_blocks(backend, seed):
    random_graphs.check(seed, backend.prepare, backend.backend, large=True)
