"""Keras scripts, as tutorials write them, with only the import changed."""

import numpy as np
import pytest

import xpnet as keras
from xpnet import layers, ops
from xpnet.models import Sequential, load_model
from xpnet.optimizers.schedules import ExponentialDecay
from xpnet.utils import to_categorical

X = np.random.default_rng(0).normal(size=(64, 4)).astype("float32")


def test_a_convnet_in_the_style_of_keras_2(tmp_path):
    keras.utils.set_random_seed(0)
    data = keras.datasets.load("fashion-sample")
    x, y = data.x_train[:500].astype("float32") / 255, to_categorical(data.y_train[:500], 10)
    model = Sequential()
    model.add(layers.Convolution2D(4, (3, 3), input_shape=(28, 28, 1), data_format="channels_last"))
    model.add(layers.LeakyReLU(alpha=0.1))
    model.add(layers.MaxPooling2D(pool_size=(2, 2)))
    model.add(layers.Flatten())
    model.add(layers.Dense(10, activation="softmax", kernel_constraint=None, dtype="float32"))
    optimizer = keras.optimizers.Adam(ExponentialDecay(0.01, 100, 0.9))
    model.compile(loss=keras.losses.categorical_crossentropy, optimizer=optimizer, metrics=["acc"])
    history = model.fit(x, y, 50, 3, verbose=0)
    assert history.epoch == [0, 1, 2]
    assert history.history["acc"][-1] > 0.6
    assert model.layers[2].output_shape == (None, 13, 13, 4)
    assert model.layers[1](np.array([[-10.0]])).item() == pytest.approx(-1)

    with pytest.warns(UserWarning, match="Keras cannot read"):
        model.save(tmp_path / "model.keras")
    assert load_model(tmp_path / "model.keras").test_on_batch(x, y) == model.evaluate(x, y)
    bare = load_model(tmp_path / "model.keras", compile=False)
    assert bare.optimizer is None
    np.testing.assert_array_equal(bare.predict_on_batch(x), model.predict(x))


@keras.saving.register_keras_serializable(package="Mine")
class Linear(layers.Layer):
    def __init__(self, units=32, **kwargs):
        super().__init__(**kwargs)
        self.units = units

    def build(self, input_shape):
        self.w = self.add_weight(shape=(input_shape[-1], self.units), initializer="random_normal")
        self.b = self.add_weight(name="b", shape=(self.units,), initializer="zeros")
        super().build(input_shape)

    def call(self, inputs):
        return ops.matmul(inputs, self.w) + self.b

    def get_config(self):
        return {**super().get_config(), "units": self.units}


def test_a_functional_model_with_a_layer_of_ones_own(tmp_path):
    inputs = keras.Input(shape=(4,))
    model = keras.Model(inputs=inputs, outputs=Linear(1, name="line")(layers.Identity()(inputs)))
    model.compile(keras.optimizers.SGD(0.2), "mse", jit=False)
    model.fit(X, X @ [1, 2, 3, 4] + 5, epochs=20, verbose=0)
    with pytest.warns(UserWarning, match="Keras cannot read"):
        model.save(tmp_path / "line.keras")
    weights = keras.saving.load_model(tmp_path / "line.keras").get_weights()
    np.testing.assert_allclose(np.append(*weights), [1, 2, 3, 4, 5], atol=0.01)
    assert model.get_layer("line").get_config() == {"name": "line", "trainable": True, "units": 1}


def test_a_config_makes_an_equal_layer():
    copy = layers.Conv2D.from_config(layers.Conv2D(3, 2, padding="same", name="c").get_config())
    assert (copy.name, copy(np.ones((1, 4, 4, 1))).shape) == ("c", (1, 4, 4, 3))


def test_numbers_and_lambdas_in_a_functional_model(backend):
    inputs = keras.Input((4,))
    power = layers.Lambda(lambda x, n: ops.power(x, n), arguments={"n": 2})
    model = keras.Model(inputs, 1 - power(2 * (inputs / 4 - 3) + 5))
    np.testing.assert_allclose(model.predict(X), 1 - (2 * (X / 4 - 3) + 5) ** 2, atol=1e-5)


def test_input_length_gives_an_embedding_its_input():
    assert Sequential([layers.Embedding(9, 3, input_length=5)]).output_shape == (None, 5, 3)


@pytest.mark.parametrize(
    "compute",
    [
        lambda xp, x: xp.mean(x, axis=-1, keepdims=True) / xp.std(x, axis=0),
        lambda xp, x: xp.concatenate([x, xp.maximum(x, 0.0)], axis=1),
        lambda xp, x: xp.clip(xp.transpose(xp.reshape(x, (-1, 2, 2)), (0, 2, 1)), -1, 1),
        lambda xp, x: xp.sum(x, 1) / xp.shape(x)[1],
        lambda xp, x: xp.where(x > 0, xp.square(x), xp.zeros_like(x)),
    ],
)
def test_ops_has_the_standards_functions(compute):
    for run in (lambda x: compute(ops, x), keras.jit(lambda x: compute(ops, x))):
        np.testing.assert_allclose(run(X), compute(np, X), atol=1e-5)


def test_to_categorical_takes_a_column_and_counts_the_classes():
    np.testing.assert_array_equal(to_categorical([[2], [0]]), [[0, 0, 1], [1, 0, 0]])
    for wrong in ([-1], [0.5], [np.nan], ["cat"]):
        with pytest.raises(keras.errors.DataError, match="indices"):
            to_categorical(wrong)


def test_load_data_gives_pairs_without_a_channel_axis(monkeypatch):
    sample = keras.datasets.load("fashion-sample")
    monkeypatch.setattr(keras.datasets, "load", {"fashion-mnist": sample}.get)
    (x_train, y_train), (x_test, y_test) = keras.datasets.fashion_mnist.load_data()
    assert (x_train.shape, x_test.shape) == ((len(y_train), 28, 28), (len(y_test), 28, 28))


@pytest.mark.parametrize("module", ["xpnet", "xpnet.layers", "xpnet.ops", "xpnet.activations"])
def test_an_import_keeps_the_advice(module):
    with pytest.raises(ImportError, match="Leave that part of the name out"):
        exec(f"from {module} import legacy")
    with pytest.raises(ImportError, match="cannot import name 'nothing'"):
        exec(f"from {module} import nothing")


def test_what_is_missing_names_what_to_use():
    with pytest.raises(ImportError, match="a cell of your own"):
        from xpnet.layers import ConvLSTM2D  # noqa: F401
    with pytest.raises(ImportError, match="needs no Graphviz"):
        from xpnet.utils import model_to_dot  # noqa: F401
    with pytest.raises(ImportError, match="Resizing"):
        from xpnet.preprocessing.image import smart_resize  # noqa: F401
    with pytest.raises(AttributeError, match="fit takes a source"):
        Sequential().fit_generator([])
    with pytest.raises(TypeError, match="always traced"):
        Sequential().compile("adam", "mse", run_eagerly=True)
    assert not hasattr(layers, "ConvLSTM2D")


def test_a_list_of_one_output_gives_an_array():
    inputs = keras.Input((4,))
    model = keras.Model([inputs], [layers.Lambda(lambda x: ops.cast(x > 0, "float32"))(inputs)])
    np.testing.assert_array_equal(model.predict(X), X > 0, strict=False)
    assert model.output_shape == (None, 4)


def test_percentage_error():
    assert keras.losses.get("mape")([[2.0], [-4.0]], [[3.0], [-3.0]]) == pytest.approx(37.5)


def test_a_lone_loss_computes_as_a_number():
    model = Sequential([layers.Identity()])
    model.compile("sgd", "mse", jit=False)
    loss, less = (model.evaluate([[x]], [[0.0]]) for x in (3.0, 2.0))
    assert [100 * loss, loss * 2, loss**0.5, 1 - loss, loss - less] == [900, 18, 3, -8, 5]
    assert (less < loss < np.inf, round(loss / 2, 1), (*loss, 1)) == (True, 4.5, (9, 1))
    model.compile("sgd", "mse", ["mae"], jit=False)
    with pytest.raises(TypeError, match="Pick one"):
        100 * model.evaluate([[3.0]], [[0.0]])


def test_a_key_that_no_input_has_is_left_out_with_a_warning():
    inputs = {name: keras.Input((4,), name=name) for name in "ab"}
    model = keras.Model(inputs, layers.Dense(1)(inputs["a"] - 2 * inputs["b"]))
    model.compile("sgd", "mse", jit=False)
    x, y = {"id": np.arange(64), "b": X, "a": X**2}, X[:, :1]
    for data in (x, y), ([(x, y)],):
        with pytest.warns(UserWarning, match=r"the keys \['id'\]"):
            model.fit(*data, verbose=0)
    with pytest.warns(UserWarning, match=r"the keys \['id'\]"):
        np.testing.assert_array_equal(model.predict(x), model.predict({"a": X**2, "b": X}))
    with pytest.raises(ValueError, match="has the key 'B'"):
        model.predict({"a": X, "B": X})


@pytest.mark.parametrize("kind", ["subclass", "stack", "grown"])
def test_a_key_that_the_first_call_lacked_is_refused(kind):
    def masked(x):
        return x["a"] * x.get("mask", 1)

    class Masked(keras.Model):
        def call(self, x):
            return masked(x)

    model = Masked() if kind == "subclass" else keras.Sequential([layers.Lambda(masked)])
    np.testing.assert_allclose(model.predict({"a": X}), X)
    if kind == "grown":
        model.add(layers.ReLU())
    with pytest.raises(ValueError, match="has the key 'mask'"):
        model.predict({"a": X, "mask": 0 * X})
