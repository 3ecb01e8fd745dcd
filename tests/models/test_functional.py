import numpy as np
import pytest

import xpnet
from nets import assert_same_weights, compiled
from numerics import run, sample
from xpnet import layers
from xpnet.errors import DataError, ShapeError
from xpnet.optimizers import SGD


def times(factor, **options):
    return layers.Dense(1, None, False, lambda shape: np.full(shape, factor), **options)


def crossed(as_dicts):
    """Outputs z = 2q and a = 3b, declared against alphabetical order."""
    q, b = xpnet.Input((1,), name="q"), xpnet.Input((1,), name="b")
    if as_dicts:
        return xpnet.Model({"q": q, "b": b}, {"z": times(2)(q), "a": times(3)(b)})
    return xpnet.Model([q, b], [times(2, name="z")(q), times(3, name="a")(b)])


def test_a_shared_layer_has_one_weight_and_gets_one_update(backend):
    layer, x = times(3), xpnet.Input((1,))
    model = xpnet.Model(x, layer(layer(x)))
    model.compile(SGD(0.125), lambda y_true, y_pred: y_pred, jit=backend.jit)
    assert model.count_params() == 1
    assert model.train_on_batch([[2]], [0]) == 18
    assert layer.kernel.numpy().item() == 3 - 0.125 * 12


@pytest.mark.parametrize("as_dicts", [False, True])
def test_inputs_targets_and_settings_match_by_name(backend, as_dicts):
    model = crossed(as_dicts)
    loss = {"a": lambda y_true, y_pred: abs(y_true - y_pred), "z": "mse"}
    model.compile(SGD(0.01), loss, {"a": "mse"}, backend.jit, loss_weights={"a": 0.5})
    x, y = {"b": [10], "q": [1]}, {"a": [20], "z": [5]}
    expected = {"loss": 14, "z_loss": 9, "a_loss": 10, "a_mse": 100}
    assert model.evaluate(x, y, return_dict=True) == expected
    assert model.evaluate([[1], [10]], [[5], [20]], return_dict=True) == expected
    for result in (model.predict(x), model({"b": [[10]], "q": [[1]]})):
        z, a = (result["z"], result["a"]) if as_dicts else result
        assert (z.item(), a.item()) == (2, 30)
    assert model.fit(x, y, verbose=0).history == {name: [v] for name, v in expected.items()}
    after = model.predict({"q": [1], "b": [1]})
    z, a = (after["z"], after["a"]) if as_dicts else after
    np.testing.assert_allclose([z.item(), a.item()], [2.06, 2.95], rtol=1e-6)


def test_unknown_and_missing_keys_are_refused():
    model = crossed(False)
    for options in (
        {"loss": {"z": "mse", "a": "mse", "c": "mse"}},
        {"loss": "mse", "metrics": {"c": ["mse"]}},
        {"loss": "mse", "loss_weights": {"c": 1}},
    ):
        with pytest.raises(ValueError, match=r"key 'c'.*\['z', 'a'\]"):
            model.compile("sgd", **options)
    with pytest.raises(ValueError, match="no entry for the output 'a'"):
        model.compile("sgd", {"z": "mse"})
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match="key 'c'"):
        model.predict({"q": [1], "c": [1]})
    with pytest.raises(ValueError, match="y has no entry for the output 'z'"):
        model.fit([[1], [1]], {"a": [1]})
    with pytest.raises(ShapeError, match="list of 2"):
        model.predict(np.ones((2, 1)))
    with pytest.raises(DataError, match=r"x\['q'\] has 1 and x\['b'\] has 2"):
        model.predict([[1], [1, 2]])


def test_each_output_learns_its_own_class_names(backend):
    x = xpnet.Input((2,))
    model = xpnet.Model(x, {"side": layers.Dense(1)(x), "size": layers.Dense(2, "softmax")(x)})
    model.compile(SGD(1.0), "crossentropy", ["accuracy"], backend.jit)
    rows = [[-1, -1], [-1, 1], [1, -1], [1, 1]]
    y = {"side": ["left", "left", "right", "right"], "size": ["small", "big", "small", "big"]}
    history = model.fit(rows, y, epochs=20, verbose=0).history
    assert history["side_accuracy"][-1] == history["size_accuracy"][-1] == 1
    assert model.classes == {"side": ["left", "right"], "size": ["big", "small"]}
    assert {name: found.tolist() for name, found in model.predict_classes(rows).items()} == y


def test_a_residual_branch_adds_to_the_gradient(backend):
    x = xpnet.Input((1,))
    model = xpnet.Model(x, times(5)(layers.add([x, times(2)(x)]) + x))
    gradient = xpnet.grad(lambda x: model(x)[0, 0])
    assert run(backend, gradient, np.float32([[1]])).item() == 20


def test_a_nested_model_can_be_frozen_and_held_in_inference_mode(backend):
    base = xpnet.Sequential([layers.Dense(3), layers.BatchNormalization(), layers.Dropout(0.5)])
    x, rows = xpnet.Input((2,)), sample((8, 2))
    model = xpnet.Model(x, layers.Dense(2)(base(x, training=False)))
    model.compile("adam", "mse", jit=backend.jit)
    base.trainable = False
    before, loss = base.get_weights(), model.evaluate(rows, rows)["loss"]
    assert model.train_on_batch(rows, rows) == pytest.approx(loss, rel=1e-5)
    assert model.evaluate(rows, rows)["loss"] < loss
    assert_same_weights(before, base.get_weights())


def test_a_model_can_be_cut_from_another_and_shares_its_weights(backend):
    stack = [xpnet.Input((1,)), times(2, name="hidden"), times(5)]
    model = compiled(backend, stack, "mse")
    hidden = model.get_layer("hidden").output
    with xpnet.use_backend("numpy"):
        bottom, top = xpnet.Model(model.inputs, hidden), xpnet.Model(hidden, model.output)
    model.set_weights([[[3]], [[7]]])
    assert (bottom.predict([1]).item(), top.predict([1]).item()) == (3, 7)
    assert bottom.backend == top.backend == backend.backend


def test_open_axes_take_images_of_any_size(backend):
    x = xpnet.Input((None, None, 1))
    features = layers.MaxPooling2D()(layers.Conv2D(2, 3, kernel_initializer="ones")(x))
    model = xpnet.Model(x, [features, layers.GlobalAveragePooling2D()(features)])
    assert model.output_shape == [(None, None, None, 2), (None, 2)]
    for height, width in [(4, 6), (9, 5)]:
        maps, means = model.predict(np.ones((1, height, width, 1)))
        assert (maps.shape, means.tolist()) == ((1, height // 2 - 1, width // 2 - 1, 2), [[9, 9]])


def test_a_subclass_defines_its_own_call(backend, capsys):
    class Net(xpnet.Model):
        def __init__(self):
            super().__init__()
            self.drop, self.dense = layers.Dropout(0.5), layers.Dense(1)

        def call(self, x, training=False):
            return self.dense(x) + 0 * self.drop(x, training=training)

    model, x = Net(), sample((32, 1))
    model.compile(SGD(0.3), "mse", jit=backend.jit)
    model.fit(x, 2 * x + 1, epochs=30, verbose=0)
    assert model.predict([[3]]).item() == pytest.approx(7, abs=1e-3)
    model.summary()
    assert "Total params: 2" in capsys.readouterr().out


def test_faulty_wiring_is_refused():
    x, other = xpnet.Input((1,)), xpnet.Input((1,), name="other")
    with pytest.raises(ValueError, match="Input 'other', which is not among"):
        xpnet.Model(x, x + other)
    with pytest.raises(ValueError, match="twice"):
        xpnet.Model([x, x], x)
    with pytest.raises(ValueError, match="Two layers of the model are named 'same'"):
        xpnet.Model(x, times(1, name="same")(times(1, name="same")(x)))
    with pytest.raises(TypeError, match="outputs are what"):
        xpnet.Model(x, layers.Dense(1))
    with pytest.raises(TypeError, match="only layers and the functions of"):
        np.asarray(x)


def test_a_subclass_can_make_its_layers_in_build():
    class Net(xpnet.Model):
        def build(self, input_shape):
            self.dense = layers.Dense(input_shape[-1])

        def call(self, x):
            return self.dense(x)

    model = Net()
    model.build((None, 4))
    assert (model.count_params(), model.output_shape) == (20, (None, 4))


def test_a_list_of_metrics_as_long_as_the_outputs_gives_one_to_each():
    model = crossed(as_dicts=False)
    model.compile("sgd", "mse", ["mse", "mean_squared_error"])
    assert model.metrics_names[3:] == ["z_mse", "a_mean_squared_error"]
    model.compile("sgd", "mse", ["mse"])
    assert model.metrics_names[3:] == ["z_mse", "a_mse"]


def test_the_summary_of_a_subclass_has_shapes():
    class Net(xpnet.Model):
        def __init__(self):
            super().__init__()
            self.used, self.spare = layers.Dense(5, name="used"), layers.Dense(2, name="spare")

        def call(self, x):
            return self.used(x)

    model, lines = Net(), []
    model.build((None, 4))
    model.summary(print_fn=lambda text: lines.extend(map(str.split, text.splitlines())))
    assert ["used", "(Dense)", "(None,", "5)", "25"] in lines
    assert ["spare", "(Dense)", "unused", "0"] in lines


def test_a_subclass_that_skips_the_base_constructor_is_told_so():
    class Net(xpnet.Model):
        def __init__(self):
            self.dense = layers.Dense(1)

    with pytest.raises(TypeError, match=r"Net.__init__ must first call super\(\)"):
        Net().compile("adam", "mse")


def test_a_model_can_be_made_frozen():
    x = xpnet.Input((1,))
    model = xpnet.Model(x, times(2)(x), trainable=False)
    assert (len(model.weights), model.trainable_weights) == (1, [])


def test_two_outputs_of_one_layer_get_names_of_their_own():
    x, head = xpnet.Input((1,)), times(2, name="head")
    model = xpnet.Model(x, [head(x), head(head(x))])
    model.compile("sgd", "mse")
    scores = model.evaluate([1], {"head_1": [0], "head": [1]}, return_dict=True)
    assert scores == {"loss": 17, "head_loss": 1, "head_1_loss": 16}


def test_open_axes_take_long_windows_and_large_crops():
    stack = [layers.Conv1D(1, 1000, kernel_initializer="ones"), layers.MaxPooling1D(300)]
    model = xpnet.Sequential([xpnet.Input((None, 1)), *stack])
    model.compile("sgd", "mse")
    assert model.output_shape == (None, None, 1)
    assert model.evaluate(np.ones((1, 1600, 1)), np.full((1, 2, 1), 998), verbose=0)[0] == 4
    with pytest.raises(ValueError, match="does not fit its 999 input"):
        model.predict(np.ones((1, 999, 1)))
    crop = xpnet.Sequential([xpnet.Input((None, None, 3)), layers.RandomCrop(512, 512)])
    assert crop.output_shape == (None, 512, 512, 3)
