"""Pickling and deep copies."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import xpnet
from saved_models import LABELS, X, Y, assert_trains_alike, classifier, reloaded, train
from xpnet import layers

COPIES = pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deep", "pickle"]
)


@COPIES
def test_a_copy_trains_as_the_original_and_apart_from_it(duplicate, tmp_path):
    model = classifier(xpnet.optimizers.Adam(use_ema=True), jit="auto")
    history = train(model)
    model.predict(X[:1])
    twin = duplicate(model)
    assert twin.history.history == history
    assert twin.layers[0].output.shape == (None, 5)
    assert not set(twin.weights) & set(model.weights)
    assert_trains_alike(twin, model)
    assert_trains_alike(reloaded(twin, tmp_path), model)


@COPIES
def test_a_loose_layer_and_optimizer(duplicate):
    layer, optimizer = layers.Dense(2), xpnet.optimizers.Adam()
    layer(X)

    def step(layer, optimizer):
        optimizer.apply([w.numpy() + 1 for w in layer.weights], layer.weights)
        return layer(X)

    step(layer, optimizer)
    copies = duplicate((layer, optimizer))
    np.testing.assert_array_equal(step(*copies), step(layer, optimizer))
    assert int(layers.Dense(1).name[6:]) == int(layer.name[6:] or 0) + 1


@COPIES
def test_a_very_deep_model(duplicate):
    x = y = xpnet.Input((4,))
    for _ in range(200):
        y = layers.Rescaling(1.0, 1.0)(y)
    np.testing.assert_allclose(duplicate(xpnet.Model(x, y))(X), X + 200, rtol=1e-5)


def test_deepcopy_takes_lambdas_and_keeps_the_backend(backend):
    model = xpnet.Sequential([layers.Dense(1, lambda x: 2 * x)])
    model.compile("sgd", lambda y, p: (y - p) ** 2, jit=backend.jit)
    train(model, y=Y)
    twin = copy.deepcopy(model)
    assert twin.backend == backend.backend
    assert_trains_alike(twin, model, y=Y)


EXTENDS = """
import pickle, sys, xpnet
model, x = pickle.load(sys.stdin.buffer)
longer = xpnet.Model(model.input, xpnet.layers.Dense(1)(model.output))
assert longer(x).shape == (len(x), 1)
print(model.backend.name, *model.predict_classes(x))
"""


@pytest.mark.parametrize("backend", ["strict", "cupy-compiled"], indirect=True)
def test_a_pickle_moves_to_a_process_without_that_backend(backend, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    train(model := classifier(), y=LABELS)
    found = subprocess.check_output([sys.executable, "-c", EXTENDS], input=pickle.dumps((model, X)))
    assert found.decode().split() == ["numpy", *model.predict_classes(X)]
