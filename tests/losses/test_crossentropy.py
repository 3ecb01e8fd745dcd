import numpy as np
import pytest

import xpnet
from nets import compiled, echo
from numerics import assert_matches, require, run, sample
from xpnet import layers, losses, ops
from xpnet.errors import DataError, ShapeError

INDICES = np.array([3, 0, 4, 1, 1, 2, 0], "int32")
SOFT = np.random.default_rng(0).dirichlet(np.ones(5), 7).astype("float32")
BITS = (sample((7, 5)) > 0).astype("float32")


def cases():
    torch = require("torch")
    F = torch.nn.functional
    rivals, each = F.cross_entropy, F.binary_cross_entropy_with_logits
    return {
        "indices": (losses.Crossentropy(True), None, INDICES, lambda z, y: rivals(z, y.long())),
        "softmax": (losses.Crossentropy(), ops.softmax, INDICES, lambda z, y: rivals(z, y.long())),
        "soft": (losses.CategoricalCrossentropy(), ops.softmax, SOFT, rivals),
        "binary": (losses.BinaryCrossentropy(True), None, BITS, each),
        "sigmoid": (losses.Crossentropy(), ops.sigmoid, SOFT, each),
        "one against the rest": (
            losses.Crossentropy(),
            ops.sigmoid,
            INDICES,
            lambda z, y: each(z, F.one_hot(y.long()).double()),
        ),
        "binary on softmax": (
            losses.BinaryCrossentropy(),
            ops.softmax,
            BITS,
            lambda z, y: F.binary_cross_entropy(z.softmax(-1), y),
        ),
        "categorical on sigmoid": (
            losses.CategoricalCrossentropy(),
            ops.sigmoid,
            SOFT,
            lambda z, y: rivals(z.sigmoid().log(), y),
        ),
        "mixture": (
            losses.Crossentropy(False),
            lambda z: (ops.softmax(z) + ops.softmax(-z)) / 2,
            SOFT,
            lambda z, y: rivals((z.softmax(-1) + (-z).softmax(-1)).log(), y),
        ),
        "binary mixture": (
            losses.BinaryCrossentropy(False),
            lambda z: ops.sigmoid(z) / 2,
            BITS,
            lambda z, y: F.binary_cross_entropy(z.sigmoid() / 2, y),
        ),
        "mse": (losses.MeanSquaredError(), None, SOFT, F.mse_loss),
    }


def test_values_and_gradients_match_torch(backend):
    torch, z = require("torch"), 2 * sample((7, 5), seed=1)
    z[0, 0] = 0

    def ours(z):
        return {
            name: xpnet.value_and_grad(lambda z, c=case: c[0](c[2], c[1](z) if c[1] else z))(z)
            for name, case in cases().items()
        }

    for name, (value, gradient) in run(backend, ours, z).items():
        *_, y, reference = cases()[name]
        tensor = torch.tensor(z, dtype=torch.float64, requires_grad=True)
        expected = reference(tensor, torch.tensor(y, dtype=torch.float64))
        expected.backward()
        assert_matches(value, np.float32(expected.item()), name, slack=5)
        assert_matches(gradient, tensor.grad.float().numpy(), name, slack=5, scale=0.1)


@pytest.mark.parametrize(
    "ending",
    [
        list,
        lambda: [layers.Activation("softmax")],
        lambda: [xpnet.Sequential([layers.Activation(ops.softmax), layers.Flatten()])],
    ],
)
@pytest.mark.parametrize("loss", ["crossentropy", losses.sparse_categorical_crossentropy])
def test_softmax_is_applied_once_however_the_model_ends(backend, ending, loss):
    model = compiled(backend, [xpnet.Input((3,)), *ending()], loss)
    assert model.evaluate([[3, 1, 0]], [0])["loss"] == pytest.approx(0.169846, rel=1e-5)


@pytest.mark.parametrize("activation", [None, "softmax"])
def test_a_confident_mistake_keeps_its_loss_and_gradient(backend, activation):
    model = echo(backend, 2, activation, optimizer=xpnet.optimizers.SGD(1.0))
    assert model.train_on_batch([[0, 40]], [0]) == pytest.approx(40)
    np.testing.assert_allclose(-model.get_weights()[1], [-1, 1])


@pytest.mark.parametrize("activation", [None, "sigmoid"])
def test_a_confident_binary_mistake_does_too(backend, activation):
    model = echo(backend, 1, activation, optimizer=xpnet.optimizers.SGD(1.0))
    assert model.train_on_batch([[200]], [0]) == pytest.approx(200)
    np.testing.assert_allclose(-model.get_weights()[1], [1])


def test_softmax_of_large_logits(backend):
    found = echo(backend, 3).predict_proba([[800, 799, 0]])
    np.testing.assert_allclose(found, [[0.731059, 0.268941, 0]], atol=1e-6)


@pytest.mark.parametrize(
    ("units", "activation", "loss", "message"),
    [
        (3, "softmax", losses.Crossentropy(from_logits=True), "ends in softmax"),
        (1, "sigmoid", losses.BinaryCrossentropy(from_logits=True), "ends in sigmoid"),
        (3, None, losses.CategoricalCrossentropy(from_logits=False), "gives logits"),
        (3, "relu", losses.CategoricalCrossentropy(from_logits=False), "gives logits"),
        (1, "sigmoid", "categorical_crossentropy", "nothing can be learned"),
        (1, None, "sparse_categorical_crossentropy", "nothing can be learned"),
        (3, lambda z: ops.softmax(z) * 0.9, "crossentropy", "logits or probabilities"),
        (3, None, "cross_entropy", "Did you mean 'crossentropy'"),
    ],
)
def test_compile_refuses_a_loss_that_contradicts_the_model(units, activation, loss, message):
    model = xpnet.Sequential([xpnet.Input((2,)), layers.Dense(units, activation)])
    with pytest.raises(ValueError, match=message):
        model.compile("sgd", loss)
    assert model.optimizer is None


def squared(y_true, y_pred):
    return (y_true - y_pred) ** 2


@pytest.mark.parametrize("loss", ["mse", squared])
def test_flat_targets_do_not_broadcast(backend, loss):
    scores = echo(backend, 1, loss=loss, metrics=[squared]).evaluate([[2], [2], [4]], [1, 2, 6])
    assert scores == pytest.approx((1.666667, 1.666667))


@pytest.mark.parametrize("loss", ["mse", squared])
@pytest.mark.parametrize("y", [[0, 1, 2], [0.0, 1.0, 2.0], np.ones((3, 2))])
def test_other_target_shapes_are_refused(backend, loss, y):
    with pytest.raises(ShapeError):
        echo(backend, 3, loss=loss).fit(np.eye(3), y)


def test_a_built_in_loss_does_not_broadcast_one_column(backend):
    with pytest.raises(ShapeError):
        echo(backend, 3, loss="mse").fit(np.eye(3), [[0], [1], [2]])


def test_small_integer_targets_do_not_wrap(backend):
    scores = echo(backend, 1, loss="mse").evaluate(np.uint8([30]), np.uint8([10]))
    assert scores["loss"] == 400
    assert float(losses.MeanSquaredError()(np.uint8([10]), backend.asarray([30], "uint8"))) == 400


def test_a_users_loss_gets_class_indices(backend):
    def missed(y_true, y_pred):
        return 1 - xpnet.array_namespace(y_pred).sum(ops.one_hot(y_true, 2) * y_pred, axis=-1)

    model = echo(backend, 2, loss=missed)
    assert model.evaluate([[0.25, 0.75]], [1])["loss"] == 0.25
    with pytest.raises(DataError, match="label 2"):
        model.evaluate([[0.25, 0.75]], [2])


def test_a_loss_must_give_numbers(backend):
    with pytest.raises(ShapeError, match="one value for each row, or their mean, not None"):
        echo(backend, 1, loss=lambda y, p: None).fit([1, 2], [1, 2])


def test_arrays_from_elsewhere_are_not_guessed_at(backend):
    p = backend.float32([[0.2, 0.8]])
    with pytest.raises(ValueError, match="from_logits"):
        losses.Crossentropy()([1], p)
    rows = losses.sparse_categorical_crossentropy([1], p, from_logits=False)
    np.testing.assert_allclose(backend.to_numpy(rows), [-np.log(0.8)], rtol=1e-5)


@pytest.mark.parametrize("label", [2, -1, 0.5])
def test_a_bad_label_in_a_custom_loop_never_passes_as_a_good_row(backend, label):
    loss, y, z = losses.Crossentropy(True), np.float32([label]), np.float32([[1, 2]])
    with pytest.raises(DataError, match="from 0 to 1"):
        loss(y, backend.asarray(z))
    assert np.isnan(run(backend, loss, y, z))


@pytest.mark.parametrize("link", ["softmax", "sigmoid"])
def test_a_link_applied_twice_is_refused(link):
    model = xpnet.Sequential([xpnet.Input((3,)), layers.Dense(3, link), layers.Activation(link)])
    with pytest.raises(ValueError, match=f"{link} twice"):
        model.compile("adam", "crossentropy")


@pytest.mark.parametrize(
    ("name", "expected"),
    [("MSE", 10 / 3), ("MeanSquaredError", 10 / 3), ("Crossentropy", 0.169846)],
)
def test_names_may_be_spelt_like_classes(backend, name, expected):
    y = [0] if name == "Crossentropy" else [[0, 0, 0]]
    assert echo(backend, 3, loss=name).evaluate([[3, 1, 0]], y)[0] == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize(("from_logits", "y_true", "y_pred"), [(True, 2, 0.5), (False, 1, 2)])
def test_a_value_that_is_no_probability_never_passes(backend, from_logits, y_true, y_pred):
    loss, pair = losses.BinaryCrossentropy(from_logits), np.float32([[[y_true]], [[y_pred]]])
    with pytest.raises(DataError, match="0 to 1"):
        loss(*map(backend.float32, pair))
    assert np.isnan(run(backend, loss, *pair))


def test_a_softmax_over_one_unit_is_refused():
    with pytest.raises(ValueError, match=r"(?i)softmax"):
        xpnet.Sequential([xpnet.Input((2,)), layers.Dense(1, "softmax")]).compile("sgd", "mse")


def test_a_plain_dense_layer_can_meet_negative_targets(backend):
    assert echo(backend, 1, loss="mse").evaluate([-2, 3], [-2, 3]) == (0,)
