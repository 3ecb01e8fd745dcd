"""Endings that give probabilities without being a softmax or a sigmoid."""

import numpy as np
import pytest

import xpnet
from nets import compiled, echo
from numerics import sample
from xpnet import activations, layers, ops

Z = 1.5 * np.tanh(sample((7, 3)))


def xp(z):
    return xpnet.array_namespace(z)


def normalised(p, slack=0.0):
    return p / (xp(p).sum(p, axis=-1, keepdims=True) + slack)


def mixed(z):
    """A softmax whose classes are then confused with one another."""
    return ops.softmax(z) @ xp(z).asarray(CONFUSION, dtype=z.dtype)


CONFUSION = (0.7 * np.eye(3) + 0.1).tolist()
SOFTMAX = np.exp(Z) / np.exp(Z).sum(axis=1, keepdims=True)
# Each ending, and the same in NumPy.
INDEPENDENT = {
    "hard_sigmoid": (activations.hard_sigmoid, Z / 6 + 0.5),
    "clip": (lambda z: xp(z).clip(0.2 * z + 0.5, 0.0, 1.0), 0.2 * Z + 0.5),
    "tanh": (lambda z: (xp(z).tanh(z) + 1) / 2, (np.tanh(Z) + 1) / 2),
    "softsign": (lambda z: 0.5 * activations.softsign(z) + 0.5, 0.5 * Z / (1 + abs(Z)) + 0.5),
    "cloglog": (lambda z: 1 - xp(z).exp(-xp(z).exp(z)), 1 - np.exp(-np.exp(Z))),
    "two relus": (lambda z: (ops.relu(z + 3) - ops.relu(z - 3)) / 6, Z / 6 + 0.5),
    "relu and tanh": (lambda z: xp(z).tanh(ops.relu(z + 2)), np.tanh(Z + 2)),
    "odds": (lambda z: (z * z + 1) / (z * z + 2), (Z * Z + 1) / (Z * Z + 2)),
}
SQUARES = (Z * Z + 0.1) / (Z * Z + 0.1).sum(axis=1, keepdims=True)
EXCLUSIVE = {
    "squares": (lambda z: normalised(z * z + 0.1), SQUARES),
    "with an epsilon": (lambda z: normalised(z * z + 0.1, 1e-7), SQUARES),
    "exp of log_softmax": (lambda z: xp(z).exp(ops.log_softmax(z)), SOFTMAX),
}


@pytest.mark.parametrize("loss", ["crossentropy", "binary_crossentropy"])
@pytest.mark.parametrize("name", INDEPENDENT)
def test_units_between_0_and_1_are_probabilities(backend, name, loss):
    (ending, p), y = INDEPENDENT[name], (sample((7, 3)) > 0.3).astype("float32")
    model = echo(backend, 3, ending, loss, metrics=["binary_accuracy"])
    expected = -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)), np.mean((p > 0.5) == y)
    assert model.evaluate(Z, y) == pytest.approx(expected, rel=1e-5)
    np.testing.assert_allclose(model.predict_proba(Z), p, rtol=1e-5)
    np.testing.assert_array_equal(model.predict_classes(Z), p > 0.5)


@pytest.mark.parametrize("name", EXCLUSIVE)
def test_rows_that_sum_to_1_are_distributions(backend, name):
    (ending, p), y = EXCLUSIVE[name], np.arange(7) % 3
    model = echo(backend, 3, ending)
    assert model.evaluate(Z, y)["loss"] == pytest.approx(-np.log(p[range(7), y]).mean(), rel=1e-5)
    np.testing.assert_allclose(model.predict_proba(Z), p, rtol=1e-5)
    np.testing.assert_array_equal(model.predict_classes(Z), p.argmax(axis=1))


def test_the_gradient_is_that_of_the_probability(backend):
    model = echo(backend, 1, "hard_sigmoid", optimizer=xpnet.optimizers.SGD(1.0))
    model.train_on_batch(np.array([[1.2]]), np.array([1]))
    # The loss is -log(z / 6 + 0.5), so its slope by the bias is -1 / (z + 3).
    assert model.get_weights()[1] == pytest.approx(1 / 4.2)


@pytest.mark.parametrize(
    ("ending", "logits"),
    [
        (lambda z: 1e-3 * z, 1e-3 * Z),
        (lambda z: 1e-4 * ops.relu(z), 1e-4 * np.maximum(Z, 0)),
        (lambda z: -(z * z), -Z * Z),
        (activations.softplus, np.log1p(np.exp(Z))),
        (activations.relu6, np.maximum(Z, 0)),
        (activations.softsign, Z / (1 + abs(Z))),
    ],
)
def test_anything_that_can_leave_that_range_is_logits(backend, ending, logits):
    expected = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(echo(backend, 3, ending).predict_proba(Z), expected, rtol=1e-5)


def test_a_last_scale_that_starts_at_zero_does_not_make_probabilities(backend):
    norm = layers.BatchNormalization(gamma_initializer="zeros")
    model = compiled(backend, [xpnet.Input((3,)), layers.Dense(3), norm])
    np.testing.assert_allclose(model.predict_proba(Z), 1 / 3, rtol=1e-6)


def test_a_product_after_a_softmax_is_still_a_distribution(backend):
    np.testing.assert_allclose(echo(backend, 3, mixed).predict_proba(Z), SOFTMAX @ CONFUSION, 1e-5)


def test_from_logits_has_the_last_word(backend):
    model = echo(backend, 3, "hard_sigmoid", xpnet.losses.BinaryCrossentropy(from_logits=True))
    np.testing.assert_allclose(model.predict_proba(Z), 1 / (1 + np.exp(-Z / 6 - 0.5)), rtol=1e-5)


def test_shares_of_either_sign_are_refused(backend):
    with pytest.raises(ValueError, match="may give logits or probabilities"):
        echo(backend, 3, normalised)


def test_a_softmax_times_a_stochastic_matrix_is_not_taken_for_logits(backend):
    confusion = np.eye(3, dtype="float32") * 0.7 + 0.1
    stack = [xpnet.Input((3,)), layers.Softmax(), noise := layers.Dense(3, use_bias=False)]
    model, y = compiled(backend, stack), np.arange(7) % 3
    noise.set_weights([confusion])
    with pytest.raises(ValueError, match="may give logits or probabilities"):
        model.compile("sgd", "crossentropy")
    model.compile("sgd", xpnet.losses.Crossentropy(from_logits=False))
    p = np.exp(Z) / np.exp(Z).sum(axis=1, keepdims=True) @ confusion
    assert model.evaluate(Z, y)["loss"] == pytest.approx(-np.log(p[range(7), y]).mean(), rel=1e-5)
    noise.set_weights([4 * confusion])
    model.compile("sgd", "crossentropy")
    expected = np.exp(4 * p) / np.exp(4 * p).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(model.predict_proba(Z), expected, rtol=1e-5)


def test_probabilities_that_training_scales_up_are_refused(backend):
    stack = [xpnet.Input((3,)), layers.Dense(1, "hard_sigmoid"), layers.Dropout(0.5)]
    with pytest.raises(ValueError, match="gives probabilities, but not in training"):
        compiled(backend, stack).fit(Z, np.arange(7) % 2, verbose=0)


def test_an_unclear_ending_without_a_loss_says_how_to_settle_it(backend):
    model = xpnet.Sequential([xpnet.Input((3,)), layers.Dense(3, normalised)], classes=[*"abc"])
    assert model.predict(Z).shape == Z.shape
    with pytest.raises(ValueError, match="from_logits"):
        model.predict_proba(Z)


class Cosine(xpnet.Layer):
    """Scores from -1 to 1 over a temperature, from rows that a ReLU has made positive."""

    def __init__(self, by_matmul):
        super().__init__()
        self.by_matmul = by_matmul
        self.kernel, self.temperature = self.add_weight((3, 3)), self.add_weight((), "ones")

    def call(self, x):
        x, w = ops.relu(x) + 0.1, self.kernel.value
        x, w = (a / xp(a).linalg.vector_norm(a, axis=n, keepdims=True) for a, n in ((x, 1), (w, 0)))
        return (x @ w if self.by_matmul else xp(x).sum(x[..., None] * w, axis=1)) / self.temperature


@pytest.mark.parametrize("by_matmul", [True, False])
def test_cosines_are_logits_at_every_batch_size(backend, by_matmul):
    model = compiled(backend, [xpnet.Input((3,)), head := Cosine(by_matmul)])
    x, y = sample((128, 3)), np.arange(128) % 3
    rows, w = np.maximum(x, 0) + 0.1, head.kernel.numpy()
    z = rows @ w / np.outer(np.linalg.norm(rows, axis=1), np.linalg.norm(w, axis=0))
    expected = np.mean(np.log(np.exp(z).sum(axis=1)) - z[range(128), y])
    for size in (1, 32, 128):
        assert model.evaluate(x, y, size)["loss"] == pytest.approx(expected, rel=1e-5)
