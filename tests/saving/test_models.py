"""A loaded model behaves as the saved one did, or saving is refused."""

import dataclasses
import functools
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

import xpnet
from numerics import require
from saved_models import (
    LABELS,
    X,
    Y,
    assert_same_weights,
    assert_trains_alike,
    classifier,
    reloaded,
    train,
)
from xpnet import Input, Sequential, layers
from xpnet.errors import DataError, ModelFileError, SaveError
from xpnet.layers import Dense


def regressor(*stack, optimizer="adam", loss="mse", metrics=()):
    model = Sequential([Input((4,)), *stack, Dense(1)])
    model.compile(optimizer, loss, metrics, jit=False)
    return model


def check(model, folder, *custom):
    train(model, y=Y)
    loaded = reloaded(reloaded(model, folder, *custom), folder, *custom)
    assert [w.name for w in loaded.weights] == [w.name for w in model.weights]
    assert_trains_alike(loaded, model, y=Y)
    return loaded


def test_accuracy_keeps_its_meaning(tmp_path):
    binary = Sequential([Input((1,)), Dense(1)])
    binary.set_weights([np.zeros((1, 1)), [0.3]])
    binary.compile("sgd", "crossentropy", ["accuracy"], jit=False)
    loaded = reloaded(binary, tmp_path)
    assert loaded.evaluate([[0.0]], [1])["accuracy"] == 1
    assert loaded.predict_proba([[0.0]]).item() == pytest.approx(0.574443, abs=1e-6)
    for loss in ("crossentropy", "binary_crossentropy", "mse"):
        wrong = Sequential([Input((4,)), Dense(10, "softmax")])
        wrong.set_weights([np.zeros((4, 10)), 9 * np.eye(10)[0]])
        try:
            wrong.compile("sgd", loss, ["accuracy"], jit=False)
        except ValueError:
            assert loss == "binary_crossentropy"  # It refuses a softmax outright.
            continue
        assert reloaded(wrong, tmp_path).evaluate(X, np.eye(10)[[3] * len(X)])["accuracy"] == 0


@pytest.mark.parametrize("functional", [False, True])
def test_a_shared_layer_stays_shared(functional, tmp_path):
    x, layer = Input((1,)), Dense(1, use_bias=False)
    model = xpnet.Model(x, layer(layer(x))) if functional else Sequential([x, layer, layer])
    model.set_weights([[[3.0]]])
    model.compile(xpnet.optimizers.SGD(0.01), "mae", jit=False)
    loaded = reloaded(model, tmp_path)
    assert loaded.predict([[2.0]]).item() == 18
    loaded.train_on_batch([[2.0]], [0.0])
    assert [w.item() for w in loaded.get_weights()] == [pytest.approx(3 - 0.01 * 12)]


PREDICTS = """
import sys, xpnet
model = xpnet.load(sys.argv[1])
print(model.backend.name, *model.predict_classes([[1e3, 1e3], [1001.0, 1e3]]))
"""


@pytest.mark.parametrize("backend", ["strict", "cupy-compiled"], indirect=True)
def test_another_process_gives_the_same_labels_from_raw_input(backend, tmp_path):
    x, scaling = 1e3 + np.array([[0.0, 0], [1, 0]] * 8), layers.Normalization()
    scaling.adapt(x)
    model = Sequential([Input((2,)), scaling, Dense(2)])
    model.compile(xpnet.optimizers.Adam(0.5), "crossentropy", jit=backend.jit)
    train(model, x, ["low", "high"] * 8, epochs=4)
    model.save(tmp_path / "m")
    command = [sys.executable, "-c", PREDICTS, tmp_path / "m"]
    assert subprocess.check_output(command, text=True).split() == ["numpy", "low", "high"]


@pytest.mark.parametrize("backend", ["strict", "torch", "cupy-compiled"], indirect=True)
def test_it_loads_on_any_backend(backend, tmp_path):
    with xpnet.use_backend("numpy"):
        train(model := classifier(xpnet.optimizers.Adam(0.01, epsilon=0.01), jit=True))
        loaded = reloaded(model, tmp_path, backend=backend.backend)
    assert {v.backend for v in loaded.weights + loaded.optimizer.variables} == {backend.backend}
    np.testing.assert_allclose(loaded.predict(X), model.predict(X), atol=1e-5)
    assert train(loaded)["loss"] == pytest.approx(train(model)["loss"], rel=1e-4)
    for ours, expected in zip(loaded.get_weights(), model.get_weights(), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_plain_safetensors_reads_the_weights(tmp_path):
    (model := regressor(Dense(3, name="hidden"))).save(tmp_path / "m")
    found = safetensors.numpy.load_file(tmp_path / "m")
    np.testing.assert_array_equal(found["hidden/kernel"], model.get_weights()[0])


def test_nested_models_share_layers(tmp_path):
    shared, x = Dense(4, "tanh"), Input((4,))
    inner = Sequential([shared, layers.Dropout(0.2)])
    block = xpnet.Model(x, layers.Add()([inner(x), shared(x), inner(x, training=False)]))
    loaded = check(regressor(block, inner, shared), tmp_path)
    assert loaded.layers[1].layers[0] is loaded.layers[2]


def test_a_model_cut_from_another_holds_only_its_own_layers(tmp_path):
    whole = regressor(Dense(4, name="first"), Dense(2))
    top = xpnet.Model(whole.layers[0].output, whole.output)
    np.testing.assert_array_equal(reloaded(top, tmp_path)(X), top(X))
    assert "first/kernel" not in safetensors.numpy.load_file(tmp_path / "model.xpnet")


def test_layers_added_and_popped(tmp_path):
    model = Sequential(Dense(n) for n in (3, 7))
    model.compile("adam", "mse", jit=False)
    assert len(reloaded(model, tmp_path).layers) == 2
    train(model, y=np.ones((len(X), 7)))
    model.pop()
    model.add(Dense(1))
    check(model, tmp_path)


class Transposed(xpnet.Layer):
    def __init__(self, kernel):
        super().__init__()
        self.kernel = kernel

    def call(self, x):
        return x @ self.kernel.value.mT


@pytest.mark.parametrize("order", [1, -1])
def test_tied_variables(order, tmp_path):
    first, second = Dense(4, kernel_regularizer="l2"), Dense(4)
    first.build((None, 4))
    second.build((None, 4))
    second.kernel = first.kernel
    stack = [first, second, Transposed(first.kernel)][::order]
    loaded = check(regressor(*stack), tmp_path, Transposed)
    assert len({layer.kernel for layer in loaded.layers[:3]}) == 1


class Block(xpnet.Layer):
    def __init__(self, width, **options):
        super().__init__(**options)
        self.paths = {"wide": [Dense(width, lambda x: x * x), layers.Dropout(0.1)]}
        self.projection = np.random.default_rng().normal(size=(4, 4)).astype("float32")
        self.shift = layers.Rescaling(1.0, np.random.default_rng().normal())
        self._gain = np.sqrt(np.float32(width))

    def build(self, input_shape):
        self.back = Sequential([Dense(input_shape[-1]), layers.BatchNormalization()])
        self.gate = xpnet.Variable(np.ones(4, "float32"))
        self.seen = self.add_state(dtype="int32")

    def call(self, x, training=False):
        self.last = x
        if training:
            self.seen.assign(self.seen + 1)
        wide = self.paths["wide"][1](self.paths["wide"][0](x))
        return (
            self.back(wide) * self.gate.value / float(self._gain) + self.shift(x) @ self.projection
        )


class Net(xpnet.Model):
    def __init__(self, base, width=3):
        super().__init__()
        base.trainable = False
        self.base, self.block, self.head = base, Block(width), Dense(1)

    def call(self, x):
        return self.head(self.block(self.base(x)))


def test_a_subclassed_model_needs_only_the_classes_that_were_called_from_outside(tmp_path):
    model = Net(Dense(4), width=5)
    model.compile("adam", "mse", jit=False)
    model.base.trainable = True
    model.block.paths["wide"][1].rate, model.block._gain = 0.5, 3.0
    loaded = check(model, tmp_path, Net)
    assert loaded.block.seen.numpy() == 6
    assert loaded.base.trainable


class Wired(xpnet.Model):
    def __init__(self, backend=None):
        x = Input((4,))
        super().__init__(x, Dense(1)(Block(2)(x)), backend=backend)


class Stacked(Sequential):
    def __init__(self, depth):
        super().__init__([Input((4,)), *(Block(2) for _ in range(depth))])


def test_subclasses_that_wire_themselves(tmp_path):
    wired, stacked = Wired(backend=np), Stacked(2)
    wired.compile("sgd", {wired.outputs[0].name: "mse"}, jit=False)
    stacked.pop()
    stacked.add(Dense(1))
    stacked.compile("adam", "mse", jit=False)
    check(wired, tmp_path, Wired)
    check(stacked, tmp_path, Stacked)


def test_a_part_that_is_also_used_outside_and_one_that_knows_its_model(tmp_path):
    block = Block(4)
    block.build((None, 4))
    model = regressor(block.back, block, Net(block.back).head)
    block.back.layers[0].owner = block
    loaded = check(model, tmp_path, Block)
    assert loaded.layers[0] is loaded.layers[1].back
    assert loaded.layers[0].layers[0].owner is loaded.layers[1]


def pinball(y_true, y_pred, quantile=0.5):
    error = y_true - y_pred
    return xpnet.array_namespace(error).maximum(quantile * error, (quantile - 1) * error)


@dataclasses.dataclass(frozen=True)
class Leak:
    slope: float

    def __call__(self, x):
        return xpnet.activations.leaky_relu(x, self.slope)


class Within(xpnet.metrics.Metric):
    def __init__(self, margin):
        self.margin = margin

    def call(self, y_true, y_pred):
        return abs(y_true - y_pred) < self.margin


class Inverse(xpnet.schedules.LearningRateSchedule):
    def __init__(self, first):
        self.first = first

    def rate(self, step):
        return self.first / (1 + step)


class Signs(xpnet.optimizers.Optimizer):
    def slots(self):
        return ["total"]

    def update(self, weight, gradient, state, rate):
        total = state[0] + gradient
        return weight - rate * xpnet.array_namespace(total).sign(total), [total]


def test_users_code_needs_no_config_and_is_named_when_missing(tmp_path):
    model = regressor(
        Dense(3, Leak(0.4)),
        Dense(3, functools.partial(xpnet.activations.elu, alpha=0.2)),
        optimizer=Signs(Inverse(0.1)),
        loss=functools.partial(pinball, quantile=0.9),
        metrics=[Within(2.0), pinball],
    )
    check(model, tmp_path, Leak, Signs, Inverse, pinball, Within)
    with pytest.raises(ModelFileError, match=r"custom_objects=\[Inverse, Leak, Signs, Within\]"):
        xpnet.load(tmp_path / "model.xpnet", custom_objects={"pinball": pinball})


def test_a_class_that_has_changed_is_refused(tmp_path):
    regressor(Block(3)).save(tmp_path / "m")

    class Wider(Block):
        def __init__(self, width):
            super().__init__(width + 1)

    with pytest.raises(ModelFileError, match=r"is float32\[4, 3\], but Dense makes float32\[4, 4"):
        xpnet.load(tmp_path / "m", custom_objects={"Block": Wider})


def test_attributes_assigned_later(tmp_path):
    early = Dense(2)
    early.units, early.use_bias = 6, False
    model = regressor(early, layers.Dropout(0.1), Dense(3), optimizer=xpnet.optimizers.SGD(0.1))
    train(model, y=Y)
    early.trainable, model.layers[2].bias.trainable = False, False
    model.layers[1].rate = 0.6
    model.layers[2].activation = xpnet.activations.tanh
    model.layers[2].kernel_regularizer = xpnet.regularizers.L1(0.1)
    model.layers[2].kernel_regularizer.l1 = 0.3
    model.optimizer.learning_rate, model.optimizer.momentum = 0.02, 0.7
    model.note = {"author": "me", 3: (float("inf"), b"\0", np.array(["a", "bc"]), range(2), {1})}
    loaded = check(model, tmp_path)
    assert repr(loaded.note) == repr(model.note)
    assert (loaded.layers[1].rate, loaded.optimizer.learning_rate) == (0.6, 0.02)
    assert len(loaded.trainable_weights) == 3


@pytest.mark.parametrize(
    "classes", [["é", "b\n", ""], [7, -1, 2**60], [0.5, 1.5, 2.0], [False, True], range(3)]
)
def test_classes_of_any_type(classes, tmp_path):
    model = Sequential([Input((4,)), Dense(len(classes))], classes=classes)
    assert repr(reloaded(model, tmp_path).classes) == repr(list(classes))


def test_column_names_and_several_labels(tmp_path):
    pd = require("pandas")
    frame, scaling = pd.DataFrame(X, columns=list("abcd")), layers.Normalization()
    scaling.adapt(frame)
    model = Sequential([Input((4,)), scaling, Dense(4)])
    np.testing.assert_array_equal(
        reloaded(model, tmp_path).predict(frame[list("dcba")]), model.predict(X)
    )
    model.compile("adam", "binary_crossentropy", jit=False)
    train(model, frame, np.eye(4)[X.argmax(axis=1)])
    loaded = reloaded(model, tmp_path)
    np.testing.assert_array_equal(loaded.predict_classes(frame), model.predict_classes(X))
    with pytest.raises(DataError, match="'d'"):
        loaded.predict(frame.rename(columns={"d": "e"}))


def test_an_unadapted_normalization_stays_so(tmp_path):
    with pytest.raises(DataError, match="adapt"):
        reloaded(regressor(layers.Normalization()), tmp_path).predict(X)


def test_preprocessing(tmp_path):
    pd = require("pandas")
    days = pd.date_range("2020-01-01", periods=len(X), freq="17D")
    frame = pd.DataFrame({"size": X[:, 0], "kind": LABELS, "day": days})
    model = Sequential([Dense(1)])
    model.preprocessing = xpnet.data.TableEncoder.fit(frame)
    model.compile("adam", "mse", jit=False)
    train(model, frame, Y)
    assert_trains_alike(reloaded(model, tmp_path), model, frame, Y)


def test_without_the_optimizer(tmp_path):
    train(model := classifier())
    model.save(tmp_path / "m", include_optimizer=False)
    assert not any("optimizer" in name for name in safetensors.numpy.load_file(tmp_path / "m"))
    loaded = xpnet.load(tmp_path / "m")
    assert loaded.optimizer.iterations == 0
    model.compile("adam", "crossentropy", ["accuracy"], jit=False)
    assert_trains_alike(loaded, model)


def test_saving_and_loading_use_up_no_seed_and_no_name(tmp_path):
    model = regressor(Block(2))
    xpnet.seed(5)
    before = regressor(Dense(2))
    xpnet.seed(5)
    reloaded(model, tmp_path, Block)
    after = regressor(Dense(2))
    assert_same_weights(after, before)
    numbers = [int(each.layers[0].name.rpartition("_")[2]) for each in (before, after)]
    assert numbers[1] == numbers[0] + 2


def test_a_new_layer_may_have_the_automatic_name_of_a_loaded_one(tmp_path):
    head = Dense(1)
    base = reloaded(Sequential([Input((4,)), Dense(2, name=head.name)]), tmp_path)
    model = xpnet.Model(base.input, head(base.output))
    assert len({layer.name for layer in model.layers}) == 3


def scaled(factor):
    def activation(x):
        return factor * x

    return activation


def with_attribute(name, value):
    setattr(layer := Dense(2), name, value)
    return layer


def with_late_weight():
    (layer := Dense(2)).add_weight((1,))
    layer.build((None, 4))
    layer.add_weight((2,))
    return layer


OUTSIDE = Dense(2)


class Borrows(xpnet.Layer):
    def __init__(self):
        super().__init__()
        self.inner = OUTSIDE

    def call(self, x):
        return self.inner(x)


def test_a_global_layer_is_loaded_as_a_copy(tmp_path):
    assert check(regressor(Borrows()), tmp_path, Borrows).layers[0].inner is not OUTSIDE


@pytest.mark.parametrize(
    ("stack", "message"),
    [
        (lambda: [with_attribute("call", scaled(1))], "replace 'call'"),
        (lambda: [with_late_weight()], "added afterwards"),
    ],
)
def test_what_a_file_cannot_hold_is_refused(stack, message, tmp_path):
    model = regressor(*stack())
    with pytest.raises(SaveError, match=f"{message}.*save_weights"):
        model.save(tmp_path / "m")
    assert not list(tmp_path.iterdir())
    model.save_weights(tmp_path / "m")
