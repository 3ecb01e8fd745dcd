"""What happens to one model leaves the others alone, and a dropped model is freed at once."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import xpnet
from nets import blobs, classifier, echo
from xpnet import layers
from xpnet.compiler.cpu.pool import WorkspacePool

X, Y = blobs()


@pytest.mark.parametrize("backend", ["numpy-compiled"], indirect=True)
def test_other_models_leave_the_fast_path_and_the_packed_weights_alone(backend, monkeypatch):
    model, other = xpnet.Sequential([layers.Dense(64), layers.Dense(64)]), classifier(backend)
    x = np.ones((64, 64), "float32")
    model.predict(x)
    expected = model.predict(x)
    other.fit(X, Y, verbose=0)
    other.layers[3].rate, other.trainable = 0.3, False
    xpnet.Variable(0.0).assign(1.0)
    with monkeypatch.context() as patch:
        patch.delattr(WorkspacePool, "_prepare")
        patch.delattr("xpnet.network.inputs.checked")
        patch.delattr("xpnet.graph.recording.Assumptions._compare")
        np.testing.assert_array_equal(model.predict(x), expected)


def test_a_model_that_shares_a_layer_sees_its_training_and_its_settings(backend):
    trained, x = echo(backend, 4, loss="mse"), np.ones((64, 4), "float32")
    dense = trained.layers[0]
    user = xpnet.Sequential([xpnet.Input((4,)), dense])
    for step in (lambda: trained.fit(X, -X, verbose=0), lambda: trained.train_on_batch(X, X)) * 2:
        user.predict(x), user.predict(x), step()
        kernel, bias = dense.get_weights()
        np.testing.assert_allclose(user.predict(x), x @ kernel + bias, rtol=1e-5)
    dense.activation = "tanh"
    np.testing.assert_allclose(user.predict(x), np.tanh(x @ kernel + bias), rtol=1e-5)


class Subclass(xpnet.Model):
    def __init__(self):
        super().__init__()
        self.blocks = [layers.Dense(4, "relu"), layers.Dense(3)]

    def call(self, x):
        return self.blocks[1](self.blocks[0](x))


def functional():
    x, twice = xpnet.Input((4,)), layers.Dense(4)
    return xpnet.Model(x, layers.Dense(3)(twice(twice(x)) + x))


def convolutional():
    image = [layers.Dense(32), layers.Reshape((4, 4, 2)), layers.Conv2D(4, 3), layers.Dropout(0.1)]
    return xpnet.Sequential(
        [*image, layers.BatchNormalization(), layers.Flatten(), layers.Dense(3)]
    )


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("make", [Subclass, functional, convolutional])
def test_a_dropped_model_is_freed_without_the_collector(backend, no_collector, tmp_path, make):
    model = make()
    model.compile("adam", "crossentropy", ["accuracy"], jit=backend.jit)
    stopping = [xpnet.callbacks.EarlyStopping()]
    history = model.fit(
        X, Y, validation_split=0.2, callbacks=stopping, checkpoint=tmp_path, verbose=0
    )
    model.train_on_batch(X, Y), model.predict(X[:1]), model.predict_classes(X), model(X)
    model.save(tmp_path / "model.xpnet")
    models = [model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    models.append(xpnet.load(tmp_path / "model.xpnet", custom_objects=[Subclass]))
    assert history.model is model
    references = [
        weakref.ref(each) for one in models for each in (one, one.optimizer, *one.weights)
    ]
    del model, models, stopping
    assert [each() for each in references if each() is not None] == []
    assert (history.model, history.epoch) == (None, [0])


def test_a_layer_and_a_subclass_keep_their_symbols():
    x, dense, model = xpnet.Input((4,)), layers.Dense(2), Subclass()
    dense(x), model.build((None, 4))
    expected, (a, b) = model(X), (model.input, model.output)
    del model
    np.testing.assert_allclose(xpnet.Model(a, b)(X), expected)
    np.testing.assert_allclose(xpnet.Model(dense.input, dense.output)(X), dense(X))


class Private(xpnet.Model):
    """It uses private names that a framework might want for itself."""

    def __init__(self):
        super().__init__()
        self._layer, self._state, self._filters = layers.Dense(3), 1.0, 1.0

    def _forward(self, x):
        return self._layer(x) * self._state * self._filters

    _predict = _prepare = _check = _family = None

    def call(self, x):
        return self._forward(x)


class Dense(layers.Dense):
    """It has the name of its base, so Python mangles their private names alike."""

    __gain = 1.0

    def turn_up(self):
        self.__gain = 2.0

    def call(self, x):
        return super().call(x) * self.__gain


def test_a_subclass_keeps_its_private_names_also_in_a_file(backend, tmp_path):
    model = xpnet.Sequential([inner := Private(), last := Dense(3)])
    model.compile("sgd", "crossentropy", jit=backend.jit)
    model.fit(X, Y, verbose=0)
    inner._state, inner._filters = 2.0, 3.0
    last.turn_up()
    a, b, c, d = model.get_weights()
    model.save(tmp_path / "model.xpnet")
    for each in (model, xpnet.load(tmp_path / "model.xpnet", custom_objects=[Private, Dense])):
        np.testing.assert_allclose(each.predict(X), 2 * (6 * (X @ a + b) @ c + d), atol=1e-4)


class Wide(xpnet.Model):
    def __init__(self, filters):
        super().__init__()
        self.filters, self.dense = filters, layers.Dense(filters)  # Model has a method `filters`.

    def call(self, x):
        return self.dense(x) / self.filters


def test_an_attribute_may_hide_a_method():
    expected = (model := Wide(8))(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(X), expected)


def test_an_optimizer_may_be_assigned_by_name(backend):
    model = classifier(backend)
    model.optimizer = "sgd"
    with pytest.raises(ValueError, match="Unknown optimizer"):
        model.optimizer = "adamm"
    model.train_on_batch(X, Y)
    assert (type(model.optimizer), model.optimizer.iterations) == (xpnet.optimizers.SGD, 1)


def test_a_rate_may_be_a_variable(backend):
    model = xpnet.Sequential([xpnet.Input((4,)), dropout := layers.Dropout(0.1)])
    dropout.rate = xpnet.Variable(0.5, trainable=False, backend=model.backend)
    assert {*np.unique(model(np.ones((50, 4), "float32"), training=True))} == {0, 2}
