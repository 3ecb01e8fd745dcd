import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xpnet
from nets import blobs, classifier, compiled, echo
from numerics import require, sample
from xpnet import layers
from xpnet.errors import DivergenceError, ShapeError

X, Y = blobs()


def test_any_number_of_rows_from_four_threads(backend, programs):
    model, x = compiled(backend, [layers.Dense(3, input_dim=5)], "mse"), sample((500, 5))
    kernel, _ = model.get_weights()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda count: model.predict(x[-count:]), range(1, 501)))
    for count, result in enumerate(results, 1):
        np.testing.assert_allclose(result, x[-count:] @ kernel, atol=1e-5)
    # For 1, 4, 16, 64 and 256 rows, and on a GPU for 512.
    assert len(programs) == (6 if backend.backend.name == "cupy" else 5)


def test_rows_keep_their_order_across_many_calls(backend):
    x = np.arange(1001, dtype="float32")[:, None]
    np.testing.assert_array_equal(echo(backend, 1, loss="mse").predict(x, batch_size=7), x)


def test_results_are_the_kind_of_array_that_went_in(backend):
    model, x = echo(backend, 3), np.eye(3)
    for predict in (model.predict, model.predict_proba, model.predict_classes):
        on_host, on_device = predict(x), predict(backend.float32(x))
        assert type(on_host) is np.ndarray
        assert backend.backend.owns(on_device)
        np.testing.assert_array_equal(backend.to_numpy(on_device), on_host)
    assert on_host.tolist() == [0, 1, 2]


def test_a_missing_channel_axis_is_added(backend):
    model = xpnet.Sequential([xpnet.Input((2, 3, 1)), layers.Flatten()])
    x = sample((5, 2, 3))
    np.testing.assert_array_equal(model.predict(x), x.reshape(5, 6))


@pytest.mark.parametrize(
    ("activation", "loss", "classes", "expected"),
    [
        ("softmax", None, None, [0.25, 0.75]),
        ("sigmoid", "mse", None, [0.5, 0.75]),
        (None, "crossentropy", None, [0.25, 0.75]),
        (None, "binary_crossentropy", None, [0.5, 0.75]),
        (None, None, ["a", "b"], [0.25, 0.75]),
    ],
)
def test_the_link_comes_from_the_activation_the_loss_or_classes(
    backend, activation, loss, classes, expected
):
    model = xpnet.Sequential([xpnet.Input((2,)), layers.Activation(activation)], classes=classes)
    if loss:
        model.compile("sgd", loss, jit=backend.jit)
    np.testing.assert_allclose(model.predict_proba([[0, np.log(3)]]), [expected], rtol=1e-6)
    likeliest = model.predict_classes([[0, np.log(3)]], multi_label=False)
    assert likeliest.tolist() == ["b" if classes else 1]
    flags = activation == "sigmoid" or loss == "binary_crossentropy"
    assert model.predict_classes([[0, np.log(3)]]).tolist() == (
        [[0, 1]] if flags else likeliest.tolist()
    )


@pytest.mark.parametrize("method", ["predict_proba", "predict_classes"])
def test_without_a_link_nothing_is_guessed(backend, method):
    for model in (xpnet.Sequential([layers.Dense(2)]), echo(backend, 2, loss="mse")):
        with pytest.raises(ValueError, match=f"{method} cannot tell"):
            getattr(model, method)([[1, 2]])


def test_classes_must_match_the_units(backend):
    with pytest.raises(ShapeError, match=r"3 classes.*2 units"):
        echo(backend, 2, classes=["a", "b", "c"])


def test_scores_unpack_and_index_by_name(backend):
    scores = echo(backend, 3, metrics=["accuracy"]).evaluate([[3, 1, 0]], [0])
    loss, accuracy = scores
    assert (scores["loss"], scores["accuracy"], scores[1]) == (loss, 1, accuracy)
    assert (type(loss), isinstance(scores, tuple)) == (float, True)
    with pytest.raises(KeyError, match="only loss, accuracy"):
        scores["acc"]
    assert f"{echo(backend, 3).evaluate([[3, 1, 0]], [0]):.3f}" == "0.170"


def test_moving_takes_all_state_along(backend):
    def train(*stops):
        xpnet.seed(2)
        model = classifier(backend)
        model.compile("adam", "crossentropy", jit=False)
        for stop in stops:
            model.to(stop).fit(X, Y, batch_size=45, verbose=0)
            homes = {variable.backend for variable in (*model.weights, *model.optimizer.variables)}
            assert homes == {model.backend} == {xpnet.get_backend(stop)}
        return model(X, training=True)

    moved = train(backend.backend, require("array_api_strict"), "numpy", backend.backend)
    np.testing.assert_allclose(moved, train(*[backend.backend] * 4), atol=1e-4)


def test_a_backend_argument_beats_the_default_also_for_nested_models(backend):
    with xpnet.use_backend(require("array_api_strict")):
        inner = xpnet.Sequential([layers.Dense(2, input_dim=4), layers.Dropout(0.5)])
        outer = xpnet.Sequential([inner, layers.Dense(3)], backend=backend.backend)
        outer.compile("adam", "crossentropy", jit=backend.jit)
        outer.train_on_batch(X, Y)
    assert {inner.backend, *(weight.backend for weight in outer.weights)} == {backend.backend}


def test_close_frees_programs_and_the_device_and_keeps_the_weights(backend, programs):
    with classifier(backend) as model:
        model.train_on_batch(X, Y)
        before = model.predict(X)
    gc.collect()
    assert len(programs) >= 2
    assert not any(program() for program in programs)
    assert {v.backend.name for v in (*model.weights, *model.optimizer.variables)} == {"numpy"}
    np.testing.assert_array_equal(model.predict(X), before)
    model.train_on_batch(X, Y)
    assert {weight.backend for weight in model.weights} == {backend.backend}


def test_a_custom_loop_takes_the_same_steps_as_fit(backend):
    def fresh():
        xpnet.seed(4)
        return classifier(backend)

    model, twin, loss = fresh(), fresh(), xpnet.losses.Crossentropy()

    @backend.prepare
    def step(x, y):
        weights = model.trainable_weights
        value, gradients = xpnet.value_and_grad(
            lambda: loss(y, model(x, training=True)), wrt=weights
        )()
        model.optimizer.apply_gradients(zip(gradients, weights, strict=True))
        return value

    expected = twin.fit(X, Y, epochs=3, batch_size=90, shuffle=False, verbose=0).history["loss"]
    np.testing.assert_allclose([step(X, Y) for _ in range(3)], expected, rtol=1e-4)


@pytest.mark.parametrize("units", [1, 3])
def test_a_nan_output_has_no_class(backend, units):
    root = layers.Activation(lambda x: xpnet.array_namespace(x).sqrt(x))
    model = xpnet.Sequential([root], classes=["a", "b", "c"][: max(2, units)])
    model.compile("sgd", "crossentropy", jit=backend.jit)
    x = np.ones((3, units))
    x[2, -1] = -1
    with pytest.raises(xpnet.errors.DivergenceError, match="NaN for row 2"):
        model.predict_classes(x)


def test_a_regression_beside_classes_keeps_its_numbers(backend):
    x = xpnet.Input((2,))
    outputs = {"kind": layers.Rescaling(1)(x), "price": layers.Rescaling(-1)(x)}
    model = xpnet.Model(x, outputs, classes={"kind": ["a", "b"]})
    model.compile("sgd", {"kind": "crossentropy", "price": "mse"}, jit=backend.jit)
    classes, chances = model.predict_classes([[1, 1.5]]), model.predict_proba([[1, 1]])
    assert (classes["kind"].tolist(), classes["price"].tolist()) == (["b"], [[-1, -1.5]])
    assert (chances["kind"].tolist(), chances["price"].tolist()) == ([[0.5, 0.5]], [[-1, -1]])


@pytest.mark.parametrize(
    ("activation", "loss"), [("sigmoid", "mse"), (None, "binary_crossentropy"), (None, "hinge")]
)
def test_classes_come_back_in_the_form_that_training_showed(backend, activation, loss):
    model = echo(
        backend, 3, activation, loss, optimizer=xpnet.optimizers.SGD(0), classes=list("abc")
    )
    x, flags = np.array([[1.0, 2, -1], [-3, -2, -1]]), [[1, 1, 0], [0, 0, 0]]
    model.train_on_batch(x, np.eye(3)[:2])
    assert model.predict_classes(x).tolist() == ["b", "c"]
    assert model.predict_classes(x, multi_label=True).tolist() == flags
    model.fit(x, np.array(flags, float), verbose=0)
    model.train_on_batch(x, np.eye(3)[:2])  # One such batch does not make the labels rivals.
    assert model.predict_classes(x).tolist() == flags
    assert model.predict_classes(x, multi_label=False).tolist() == ["b", "c"]
    model.weights[1].assign(np.array([0, np.nan, 0], "float32"))
    with pytest.raises(DivergenceError, match="row 0"):
        model.predict_classes(x)


def test_costly_rows_get_little_padding(monkeypatch, programs):
    monkeypatch.setattr("xpnet.compiler.cpu.program._WASTED_FLOPS", 0)
    model, x = xpnet.Sequential([xpnet.Input((200, 8)), layers.Dense(8)]), sample((6, 200, 8))
    model.compile("sgd", "mse", jit=True)
    for count in (2, 5):
        np.testing.assert_allclose(model.predict(x[:count]), model(x[:count]), atol=1e-5)
        assert programs[-1]().graph.inputs[0].shape[0] == count
