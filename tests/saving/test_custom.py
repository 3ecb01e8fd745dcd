"""Users' code and values: nothing is lost unnoticed, and little keeps a model from being saved."""

import collections
import copy
import dataclasses
import enum
import itertools
import pathlib
import threading
import types

import numpy as np
import pytest

import xpnet
from numerics import require
from saved_models import X, Y, assert_trains_alike, reloaded, rewrite, steps, train
from xpnet import Input, Sequential
from xpnet.errors import ModelFileError
from xpnet.layers import Dense


def stack(*layers):
    return Sequential([Input((4,)), *layers])


def test_lambdas_come_back_by_the_names_that_the_error_gives(tmp_path):
    hidden = [Dense(2, lambda x: x * x, name=f"odd_{n}") for n in range(2)]
    loss, metric = lambda y, p: (y - p) ** 4, lambda y, p: abs(y - p)
    model = stack(*hidden, Dense(1))
    model.compile("adam", loss, [metric], jit=False)
    train(model, y=Y)
    model.save(tmp_path / "m")
    message = r"lambda_1 \(the function from line \d+ of test_custom.py in <Dense 'odd_0'>\).*"
    with pytest.raises(ModelFileError, match=message + r"'lambda_3': \.\.\.}"):
        xpnet.load(tmp_path / "m")
    with pytest.raises(TypeError, match="Pass a dict"):
        xpnet.load(tmp_path / "m", custom_objects=[loss])
    given = {"lambda_1": lambda x: x * x, "lambda_2": loss, "lambda_3": metric}
    assert_trains_alike(xpnet.load(tmp_path / "m", custom_objects=given), model, y=Y)


def times(factor):
    class Times(xpnet.Layer):
        def call(self, x):
            return factor * x

    def activation(x):
        return factor * x

    return Times, activation


def test_two_classes_or_functions_of_one_name(tmp_path):
    (a, f), (b, g) = times(2), times(3)
    stack(a(), b(), *map(xpnet.layers.Activation, (f, g, g))).save(tmp_path / "m")
    with pytest.raises(ModelFileError, match=r"Times_2 \(the class.*activation_2 \(the function"):
        xpnet.load(tmp_path / "m", custom_objects=[a, f])
    with pytest.raises(TypeError, match="Pass a dict"):
        xpnet.load(tmp_path / "m", custom_objects=[a, b])
    given = {"Times": a, "Times_2": b, "activation": f, "activation_2": g}
    np.testing.assert_allclose(xpnet.load(tmp_path / "m", custom_objects=given)(X), 108 * X, 1e-6)


@dataclasses.dataclass
class Config:
    width: object = 3
    activation: str = "relu"


class Options(dict):
    __getattr__ = dict.__getitem__


class Block(xpnet.Layer):
    def __init__(self, config):
        super().__init__()
        self.dense, self.config = Dense(config.width, config.activation), config

    def call(self, x):
        return self.dense(x)


@pytest.mark.parametrize("kind", [Config, Options, types.SimpleNamespace])
def test_one_configuration_that_is_changed_between_layers(kind, tmp_path):
    first = Block(config := kind(width=3, activation="relu"))
    (config if kind is Options else vars(config)).update(width=5, activation="tanh")
    model = stack(first, Block(config))
    a, b, c, d = model.get_weights()
    expected = np.tanh(np.maximum(X @ a + b, 0) @ c + d)
    np.testing.assert_allclose(reloaded(model, tmp_path, Block, kind)(X), expected, atol=1e-6)


class Mutable(xpnet.Layer):
    activations = itertools.cycle(["relu", "tanh", "elu", "selu", "softplus"])

    def __init__(self):
        super().__init__()
        self.activation = xpnet.layers.Activation(next(self.activations))
        self.seen, self.recent = set(), collections.deque(maxlen=2)
        self.space, self.config = types.SimpleNamespace(gain=1.0), Config([1.0])
        self.hidden = Config(xpnet.Variable(1.0, trainable=False))
        self.mode, self.lock = self.same, threading.Lock()

    def same(self, x):
        return x

    def double(self, x):
        return 2 * x

    def call(self, x):
        self.xp = xpnet.array_namespace(x)
        gain = (1 + len(self.seen) + len(self.recent)) * self.space.gain * self.config.width[0]
        return self.mode(self.activation(x)) * gain * self.hidden.width.value


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.seen.add("a"),
        lambda layer: layer.recent.append(1),
        lambda layer: setattr(layer.space, "gain", 2.0),
        lambda layer: layer.config.width.insert(0, 2.0),
        lambda layer: layer.hidden.width.assign(2.0),
        lambda layer: setattr(layer, "mode", layer.double),
    ],
)
def test_changes_in_place_and_constructors_that_vary(change, tmp_path):
    change(layer := Mutable())
    (model := stack(layer))(X)
    loaded = reloaded(model, tmp_path, Mutable, Config)
    np.testing.assert_allclose(loaded(X), 2 * layer.activation(X))


def test_a_drawn_activation_that_the_trial_happens_to_draw_too(tmp_path, monkeypatch):
    monkeypatch.setattr(Mutable, "activations", iter(["tanh", "tanh", "relu"]))
    np.testing.assert_allclose(reloaded(stack(Mutable()), tmp_path, Mutable)(X), np.tanh(X), 1e-5)


def test_a_file_names_no_method_of_xpnet(tmp_path):
    stack(Mutable()).save(tmp_path / "m")

    def change(document):
        owner = {"object": document["model"]}
        method = {"mode": {"method": [owner, "save"]}}
        steps(document, "layer")[-1].update(do="set", attributes=method)

    rewrite(tmp_path / "m", change)
    with pytest.raises(ModelFileError, match="'save' is no method"):
        xpnet.load(tmp_path / "m", custom_objects=[Mutable])


class Mode(enum.Enum):
    FAST = 1


Pair = collections.namedtuple("Pair", "low high")


class Holder(xpnet.Layer):
    def __init__(self, value):
        super().__init__()
        self.value = value

    def call(self, x):
        return x


def test_everyday_arguments(tmp_path):
    value = [
        *(Mode.FAST, Pair(1, (2,)), np.s_[..., 1:3], pathlib.Path("a", "b"), float, np.tanh),
        *(frozenset({1}), collections.OrderedDict(b=1), collections.defaultdict(list, a=[1])),
    ]
    loaded = reloaded(stack(Holder(value)), tmp_path, Holder, Mode, Pair, np.tanh)
    assert repr(loaded.layers[0].value) == repr(value)


class Scaled(xpnet.Layer):
    def __init__(self):
        super().__init__()
        self.scaler = require("sklearn.preprocessing").StandardScaler()

    def call(self, x):
        return x - self.scaler.mean_.astype("float32")


class Drawn(xpnet.Layer):
    def __init__(self):
        super().__init__()
        gain = np.random.default_rng().normal()
        self.function = lambda x: gain * x

    def call(self, x):
        return self.function(x)


def test_data_that_no_file_holds_is_refused_or_asked_for(tmp_path):
    scaled, drawn, outside = Scaled(), Drawn(), xpnet.Variable(2.0, trainable=False)
    scaled.scaler.fit(X)
    given = {
        "standard_scaler_1": scaled.scaler,
        "lambda_1": drawn.function,
        "lambda_2": lambda x: x * outside.value,
    }
    model = stack(scaled, drawn, Dense(1, given["lambda_2"]))
    with pytest.raises(xpnet.errors.SaveError, match=".*".join([*given, "partial=True"])):
        model.save(tmp_path / "m")
    assert not list(tmp_path.iterdir())
    model.save(tmp_path / "m", partial=True)
    with pytest.raises(ModelFileError, match=r"standard_scaler_1 \(a StandardScaler in the attr"):
        xpnet.load(tmp_path / "m", custom_objects=[Scaled, Drawn])
    loaded = xpnet.load(tmp_path / "m", custom_objects=given | {"Scaled": Scaled, "Drawn": Drawn})
    np.testing.assert_array_equal(loaded(X), model(X))


class Enclosing(xpnet.Layer):
    def __init__(self):
        super().__init__()
        self.gain = self.add_weight(initializer="ones")
        self.dense = Dense(1, lambda x: x * self.gain.value)
        self.paths = [lambda x, dense=self.dense: dense(x)]

    def call(self, x):
        self.xp = xpnet.array_namespace(x)
        return self.paths[0](x)


def test_a_deep_copy_of_a_lambda_uses_the_copied_weights(tmp_path):
    model = stack(Enclosing())
    model.compile("sgd", "mse", jit=False)
    twin, before = copy.deepcopy(model), model(X)
    twin.set_weights([np.array(3.0), np.ones((4, 1)), np.zeros(1)])
    np.testing.assert_allclose(twin(X), 3 * Y, atol=1e-5)
    assert_trains_alike(reloaded(twin, tmp_path, Enclosing), twin, y=Y)
    np.testing.assert_array_equal(model(X), before)


def test_slots_are_refused_at_once():
    with pytest.raises(TypeError, match="Remove __slots__ from Tight"):

        class Tight(xpnet.Layer):
            __slots__ = ("gain",)
