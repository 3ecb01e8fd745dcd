import numpy as np
import pytest

import xpnet
from nets import blobs
from xpnet import layers
from xpnet.errors import DataError, ShapeError


@pytest.mark.parametrize("options", [{"input_shape": (4,)}, {"input_dim": 4}])
def test_the_first_layer_can_declare_the_input(options):
    model = xpnet.Sequential()
    model.add(layers.Dense(5, **options))
    model.add(layers.Dense(2))
    assert (model.input_shape, model.output_shape) == ((None, 4), (None, 2))
    assert [w.shape for w in model.get_weights()] == [(4, 5), (5,), (5, 2), (2,)]


@pytest.mark.parametrize("start", ["predict", "__call__", "build"])
def test_without_an_input_the_first_use_sets_the_shapes(backend, start):
    model = xpnet.Sequential([layers.Dense(5), layers.Dense(2)])
    with pytest.raises(ValueError, match=r"xpnet\.Input"):
        model.summary()
    with pytest.raises(ValueError, match=r"xpnet\.Input"):
        model.count_params()
    getattr(model, start)((None, 4) if start == "build" else np.ones((3, 4)))
    assert (model.count_params(), model.output_shape) == (37, (None, 2))
    assert {weight.backend for weight in model.weights} == {backend.backend}


def test_refused_data_does_not_set_the_shapes():
    model = xpnet.Sequential([layers.Dense(2)])
    with pytest.raises(DataError):
        model.predict([[np.nan, 1, 2]])
    assert model.predict([[1, 2]]).shape == (1, 2)


def test_the_top_can_be_replaced_after_training(backend):
    (x, y), model = blobs(), xpnet.Sequential([layers.Dense(5), layers.Dense(3)])
    model.compile("adam", "crossentropy", jit=backend.jit)
    model.train_on_batch(x, y)
    assert model.predict(x).shape == (90, 3)
    model.pop()
    model.add(layers.Dense(4, kernel_initializer="zeros"))
    assert model.train_on_batch(x, y) == pytest.approx(np.log(4))
    assert (model.predict(x).shape, model.count_params()) == ((90, 4), 49)


def test_a_layer_that_does_not_fit_is_not_added():
    model = xpnet.Sequential([xpnet.Input((4,)), layers.Dense(2, name="only")])
    with pytest.raises(ShapeError):
        model.add(layers.Conv2D(1, 1))
    with pytest.raises(ValueError, match="named 'only'"):
        model.add(layers.Dense(2, name="only"))
    with pytest.raises(ValueError, match="first entry"):
        model.add(xpnet.Input((2,)))
    with pytest.raises(TypeError, match="holds layers"):
        model.add(layers.Flatten)
    assert model.layers == [model.get_layer("only")] == [model.get_layer(index=-1)]
    with pytest.raises(ValueError, match="Did you mean 'only'"):
        model.get_layer("onyl")


def test_summary_of_a_stack(capsys):
    stack = [
        layers.Flatten(input_shape=(28, 28), name="flat"),
        layers.Dense(300, name="hidden"),
        layers.BatchNormalization(name="norm"),
        layers.Dense(10, name="out", trainable=False),
    ]
    xpnet.Sequential(stack, name="[net]").summary()
    assert capsys.readouterr().out.splitlines() == [
        'Model: "[net]"',
        "Layer (type)                Output shape    Params",
        "--------------------------------------------------",
        "flat (Flatten)              (None, 784)          0",
        "hidden (Dense)              (None, 300)    235,500",
        "norm (BatchNormalization)   (None, 300)      1,200",
        "out (Dense)                 (None, 10)       3,010",
        "--------------------------------------------------",
        "Total params: 239,710",
        "Trainable params: 236,100",
        "Non-trainable params: 3,610",
    ]


def test_summary_of_branches_shows_connections():
    x, text = xpnet.Input((2,), name="x"), []
    model = xpnet.Model(x, layers.Add(name="sum")([x, layers.Dense(2, name="step")(x)]))
    model.summary(print_fn=text.append)
    assert text[0].splitlines()[3:6] == [
        "x (InputLayer)   (None, 2)           0",
        "step (Dense)     (None, 2)           6   x",
        "sum (Add)        (None, 2)           0   x, step",
    ]


def test_a_first_list_of_arrays_holds_rows_unless_the_first_layer_merges(backend):
    arrays = [np.ones((2, 3))] * 5
    assert xpnet.Sequential([layers.Flatten()]).predict(arrays).shape == (5, 6)
    assert xpnet.Sequential([layers.Add()]).predict(arrays).tolist() == [[5] * 3] * 2


def test_building_again_makes_no_more_weights():
    model = xpnet.Sequential([layers.InputLayer(input_shape=(4,)), layers.Dense(2)])
    model.build((None, 4))
    model.layers[0].build((None, 4))
    assert model.count_params() == 10


class Block(xpnet.Layer):
    def __init__(self):
        super().__init__()
        self.parts = []

    def build(self, input_shape):
        self.parts.append(layers.Dense(input_shape[-1]))

    def call(self, x):
        return self.parts[-1](x)


@pytest.mark.parametrize("method", ["fit", "evaluate", "train_on_batch"])
def test_refused_targets_leave_the_model_unbuilt(method):
    (x, y), model = blobs(), xpnet.Sequential([Block(), layers.Dense(3)])
    model.compile("adam", "crossentropy")
    with pytest.raises(ShapeError):
        getattr(model, method)(y, x)
    assert not model.built
    model.train_on_batch(x, y)
    assert [w.shape for w in model.weights] == [(4, 4), (4,), (4, 3), (3,)]


@pytest.mark.parametrize("method", ["predict", "__call__"])
def test_a_later_layers_refusal_leaves_the_earlier_ones_unbuilt(method):
    model = xpnet.Sequential([layers.Conv2D(2, 3), layers.MaxPooling2D(2)])
    with pytest.raises(ShapeError, match="MaxPooling2D"):
        getattr(model, method)(np.zeros((1, 3, 8, 8)))  # Channels first.
    assert getattr(model, method)(np.zeros((1, 8, 8, 3))).shape == (1, 3, 3, 2)


def test_a_layer_without_brackets_is_refused():
    with pytest.raises(TypeError, match="brackets"):
        xpnet.Sequential(layers.Dense(1))
