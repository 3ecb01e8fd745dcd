"""What the caches keep."""

import gc

import numpy as np
import pytest

import xpnet
from xpnet import layers

pytestmark = pytest.mark.filterwarnings("ignore:This has been traced")


def test_a_second_epoch_over_many_lengths_traces_nothing(programs):
    traces = []
    spy = layers.Lambda(lambda x: traces.append(x.shape) or x)
    model = xpnet.Sequential(
        [xpnet.Input((None, 2)), spy, layers.GlobalMaxPooling1D(), layers.Dense(1)]
    )
    model.compile("sgd", "mse", jit=False)
    batches = [(np.ones((2, n, 2), "float32"), np.ones(2)) for n in range(1, 300)]
    for _ in range(2):
        traces.clear(), programs.clear()
        model.fit(lambda: iter(batches), verbose=0)
    assert not (traces or programs)


def test_all_caches_share_one_budget_and_drop_the_least_used(programs, monkeypatch):
    monkeypatch.setattr(xpnet.compiled, "_BUDGET", 10 * 2**20)
    functions = [xpnet.jit(lambda x: x + np.ones(x.shape), compile=False) for _ in range(2)]
    favourite = np.zeros(2**17)[::-1]  # Each program holds a constant of a megabyte.
    for extra in range(1, 21):
        for function in functions:
            assert function(np.zeros(2**17 + extra)).sum() == 2**17 + extra
        functions[0](favourite)
    gc.collect()
    assert len(programs) == 41
    assert 8 < sum(program() is not None for program in programs) <= 8 + 10  # Each keeps four.


def test_results_that_need_no_input_count_against_the_budget(programs, monkeypatch):
    monkeypatch.setattr(xpnet.compiled, "_BUDGET", 2**24)

    @xpnet.jit
    def causal_mean(x):
        xp = xpnet.array_namespace(x)
        return xpnet.ops.softmax(xp.tril(xp.ones((x.shape[0], x.shape[0])))) @ x

    for length in range(1000, 1020):  # Each program keeps a matrix of 4 MB.
        np.testing.assert_allclose(causal_mean(np.ones((length, 2), "float32")), 1, rtol=1e-4)
    gc.collect()
    assert sum(program() is not None for program in programs) <= 4 + 5
