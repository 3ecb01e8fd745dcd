"""Pickling and deep copies."""

import copy
import io
import pickle
import subprocess
import sys
import threading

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


def test_a_pickle_names_no_class_that_could_move():
    named = set()

    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    train(model := classifier())
    Watching(io.BytesIO(pickle.dumps(model))).load()
    assert {name for name in named if name.startswith("xpnet")} == {
        "xpnet.backends.base._numpy",
        "xpnet.serialization.pickles.restore_model",
    }


def test_a_pickle_from_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("xpnet.serialization.pickles.VERSION", 99)
        data = pickle.dumps(classifier())
    with pytest.raises(xpnet.errors.ModelFileError, match="version 99"):
        pickle.loads(data)


@COPIES
@pytest.mark.parametrize("order", [1, -1], ids=["parts first", "whole first"])
def test_what_is_shared_in_one_pickle_stays_shared(duplicate, order):
    front = xpnet.Sequential([xpnet.Input((4,)), layers.Dense(5), layers.Dropout(0.2, seed=1)])
    whole = xpnet.Sequential([front, layers.Dense(1)])
    whole.compile("adam", "mse")
    train(whole, y=Y)
    things = [whole.weights[0], whole.layers[1], whole.optimizer, front, whole]
    weight, layer, optimizer, part, twin = duplicate(things[::order])[::order]
    assert twin.layers == [part, layer]
    assert (twin.optimizer is optimizer, twin.weights[0] is weight) == (True, True)
    assert not set(twin.weights) & set(whole.weights)
    assert layer.output.shape == (None, 1)
    assert_trains_alike(twin, whole, y=Y)


def test_a_shallow_copy_of_a_layer_shares_only_its_weights():
    layer = layers.Dense(2)
    expected, twin = layer(X), copy.copy(layer)
    twin.trainable = False
    assert (layer.trainable, twin.weights) == (True, layer.weights)
    del layer
    np.testing.assert_array_equal(twin(X), expected)


class Pair(xpnet.Model):
    def __init__(self):
        self.classes = ["no", "yes"]
        super().__init__()
        self.front, self.back = xpnet.Sequential([layers.Dense(3)]), layers.Dense(1)

    def build(self, input_shape):
        super().build(input_shape)

    def call(self, x):
        return self.back(self.front(x))


class Locked(Pair):
    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "lock"}


@COPIES
def test_a_part_that_comes_before_its_model_stays_its_part(duplicate):
    expected = (model := Pair())(X)
    front, twin = duplicate((model.front, model))
    assert (twin.front is front, twin.classes) == (True, ["no", "yes"])
    np.testing.assert_array_equal(twin(X), expected)
    np.testing.assert_array_equal(duplicate(twin)(X), expected)


@COPIES
def test_what_no_file_holds_is_copied_too(duplicate):
    train(model := classifier())
    model._threshold = 0.3
    twin = duplicate(model)
    assert (twin._threshold, twin.history.params) == (0.3, model.history.params)
    bare = xpnet.Sequential([layers.Dense(1)])
    bare.history, bare.optimizer = [1, 2], "sgd"
    twin = duplicate(bare)
    assert (twin.history, type(twin.optimizer)) == ([1, 2], xpnet.optimizers.SGD)


@COPIES
def test_a_subclass_may_choose_its_own_state(duplicate):
    expected = (model := Locked())(X)
    model.lock = threading.Lock()
    np.testing.assert_array_equal(duplicate(model)(X), expected)


def test_a_shallow_copy_of_a_model_has_its_own_classes_and_programs():
    model = xpnet.Sequential([xpnet.Input((4,)), layers.Dense(3), layers.Dense(2)])
    model.predict(X)
    twin = copy.copy(model)
    twin.pop()
    twin.classes = ["a", "b", "c"]
    assert (twin.predict(X).shape[1], model.predict(X).shape[1], model.classes) == (3, 2, None)
