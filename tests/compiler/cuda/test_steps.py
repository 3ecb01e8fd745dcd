"""Whole training steps of the six workloads."""

import numpy as np
import pytest

import xpnet
from benchmarks import with_xpnet, workloads
from benchmarks.workloads import WORKLOADS
from compiler.cuda.host import HostProgram
from xpnet import compiler
from xpnet.backends import NUMPY


def train(name, backend, jit):
    workload = WORKLOADS[name]
    xpnet.seed(0)
    model = with_xpnet.build(workload, backend, jit)
    # Adam would blow up the rounding noise in gradients that should be zero.
    model.compile(xpnet.optimizers.Adam(0.001, epsilon=0.01), "crossentropy", ["accuracy"], jit=jit)
    before = model.get_weights()
    x, y = workloads.make_data(workload, 6)
    history = model.fit(x, y, batch_size=3, epochs=1, verbose=0).history
    return history, [new - old for new, old in zip(model.get_weights(), before, strict=True)]


@pytest.mark.parametrize("name", WORKLOADS)
def test_training_matches_the_interpreter(engine, name, monkeypatch):
    if engine.backend is NUMPY:
        monkeypatch.setattr(compiler, "_compiler", lambda backend: HostProgram)
    expected_history, expected = train(name, NUMPY, False)
    history, moves = train(name, engine.backend, True)
    assert history == {k: pytest.approx(v, rel=1e-4) for k, v in expected_history.items()}
    for move, wanted in zip(moves, expected, strict=True):
        # A bias before a BatchNormalization moves by rounding alone.
        noise = 1e-6 * np.sqrt(move.size)
        assert np.linalg.norm(move - wanted) <= 0.01 * np.linalg.norm(wanted) + noise
