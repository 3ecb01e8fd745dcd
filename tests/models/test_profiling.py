import numpy as np
import pytest

import xpnet
from xpnet import layers

X = np.random.default_rng(0).normal(size=(20, 8, 8, 3)).astype(np.float32)
Y = np.arange(20) % 5
CONV_FLOPS, DENSE_FLOPS = 2 * 16 * (6 * 6) * (3 * 3 * 3 * 4), 2 * 16 * (6 * 6 * 4) * 5


def network(backend):
    xpnet.seed(0)
    parts = [layers.Conv2D(4, 3, name="conv"), layers.Dropout(0.5), layers.Flatten()]
    model = xpnet.Sequential([*parts, layers.Dense(5, name="dense")], backend=backend.backend)
    model.compile("adam", "crossentropy", jit=backend.jit)
    return model


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    monkeypatch.setattr("xpnet.diagnostics.profile._SECONDS", 0)


def test_each_layer_has_its_time_and_operations(backend):
    training, predicting = (network(backend).profile(X, y, batch_size=16) for y in (Y, None))
    for profile, passes in ((training, (2, 3)), (predicting, (1, 1))):
        flops = {layer.name: layer.flops for layer in profile.layers if layer.flops}
        assert flops == {"conv": passes[0] * CONV_FLOPS, "dense": passes[1] * DENSE_FLOPS}
        assert all(layer.seconds > 0 for layer in profile.layers)
        assert str(profile).splitlines()[-1].split()[::2] == ["Total", "100%"]


def test_a_loop_s_products_count_for_each_step(backend):
    model = xpnet.Sequential([layers.SimpleRNN(4, name="rnn")], backend=backend.backend)
    model.compile("sgd", "mse", jit=backend.jit)
    profile = model.profile(X[..., 0], batch_size=16)
    flops = sum(layer.flops for layer in profile.layers if layer.name.startswith("rnn"))
    assert flops == 8 * 2 * 16 * (8 + 4) * 4


def test_profiling_changes_nothing_about_later_training(backend):
    results = []
    for profiled in (False, True):
        model = network(backend)
        if profiled:
            model.profile(X, Y)
        results.append(model.fit(X, Y, epochs=2, verbose=0).history)
    assert results[0] == results[1]
