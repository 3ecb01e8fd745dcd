import numpy as np
import pytest
from sklearn import datasets

import xpnet
from numerics import require
from xpnet import layers, optimizers
from xpnet.data.lazy import Labelled
from xpnet.errors import DivergenceError

X, Y = datasets.load_digits(return_X_y=True)
X, Y = (X[:200] / 16).astype(np.float32), Y[:200]


def noisy(*start):
    stack = [layers.Dense(16), layers.BatchNormalization(), layers.Dropout(0.2), layers.Dense(10)]
    model = xpnet.Sequential([*start, *stack])
    rate = xpnet.schedules.ExponentialDecay(0.01, 10, 0.5)
    model.compile(optimizers.Adam(rate, use_ema=True), "crossentropy", jit=False)
    return model


def linear(kernel, loss, **options):
    kernel = np.array(kernel, np.float32)
    dense = layers.Dense(kernel.shape[1], use_bias=False)
    model = xpnet.Sequential([xpnet.Input(kernel.shape[:1]), dense], **options)
    model.set_weights([kernel])
    model.compile("sgd", loss)
    return model


@pytest.mark.parametrize("trained", [False, True])
def test_looking_changes_no_later_training_and_no_seed(trained):
    def run(look):
        xpnet.seed(1)
        model = noisy()
        if trained:
            model.fit(X, Y, verbose=0)
        if look:
            model.find_learning_rate(X, Y, steps=10, low=1e-4, high=0.1)
            assert model.built == trained
            model.layer_statistics(X, Y)
        model.fit(X, Y, verbose=0)
        return [*model.get_weights(), xpnet.random.next_seed(), xpnet.random.uniform(3)]

    for found, expected in zip(run(True), run(False), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("size", [0.5, 30])
def test_the_suggestion_lies_just_below_the_rate_at_which_descent_diverges(size):
    x = np.random.default_rng(0).normal(size=(500, 3)) * size
    limit = 1 / np.linalg.eigvalsh(x.T @ x / len(x)).max()  # Two over the greatest curvature.
    search = linear(np.zeros((3, 1)), "mse").find_learning_rate(x, x.sum(axis=1))
    assert limit / 50 < search.suggestion < limit / 2
    assert search.rates[-1] > limit


def test_the_suggestion_trains_a_classifier():
    model = xpnet.Sequential([layers.Dense(32, "relu"), layers.Dense(10)])
    model.compile(optimizers.Adam(1e-7), "crossentropy", ["accuracy"])
    model.optimizer.learning_rate = model.find_learning_rate(X, Y).suggestion
    assert model.fit(X, Y, epochs=10, verbose=0).history["accuracy"][-1] > 0.9


def test_a_search_that_finds_nothing_says_so():
    with pytest.raises(DivergenceError, match="fell at no rate from 1e-06"):
        linear([[1]], "mse").find_learning_rate(X[:, 10:11] * 1e7, Y)
    with pytest.raises(ValueError, match="low must be below high"):
        noisy().find_learning_rate(X, Y, low=1, high=0.1)
    with pytest.raises(ValueError, match="no loss yet"):
        xpnet.Sequential([layers.Dense(2)]).find_learning_rate(X, Y)


def test_layer_statistics_match_pytorch(backend):
    torch = require("torch")
    stack = [layers.Dense(8, "tanh"), layers.Dense(4, "relu"), layers.Dense(10)]
    model = xpnet.Sequential([xpnet.Input((64,)), *stack])
    model.compile("sgd", "crossentropy")
    stack[0].kernel.assign(stack[0].kernel.numpy() * 4)
    stack[1].bias.assign([-100, 1, 1, 1])
    weights = [torch.tensor(w, requires_grad=True) for w in model.get_weights()]
    first = torch.tanh(torch.tensor(X) @ weights[0] + weights[1])
    second = torch.relu(first @ weights[2] + weights[3])
    logits = second @ weights[4] + weights[5]
    torch.nn.functional.cross_entropy(logits, torch.tensor(Y)).backward()

    found = model.layer_statistics(X, Y)
    for i, (row, y) in enumerate(zip(found, (first, second, logits), strict=True)):
        gradient = torch.cat([w.grad.ravel() for w in weights[2 * i : 2 * i + 2]])
        expected = (
            y.mean().item(),
            y.std(correction=0).item(),
            gradient.square().mean().sqrt().item(),
        )
        assert (row.mean, row.spread, row.gradient) == pytest.approx(expected, rel=1e-4)
    assert found[0].saturated == pytest.approx((1 - first**2 < 0.1).numpy().mean(), abs=0.003)
    assert found[1].saturated == pytest.approx((second == 0).numpy().mean())
    assert [row.dead for row in found[1:]] == [0.25, None]


def test_layer_outputs_reach_inner_models_and_second_uses():
    double = layers.Rescaling(2, name="double")
    inner = xpnet.Sequential(
        [layers.Dropout(0.5, name="drop"), layers.Rescaling(5, name="five")], name="inner"
    )
    x = xpnet.Input((64,))
    model = xpnet.Model(x, double(inner(double(x))))
    factors = {"double": 2, "inner/drop": 2, "inner/five": 10, "inner": 10, "double (2)": 20}
    found = model.layer_outputs(X, rows=[7, 2])
    assert list(found) == list(factors)
    for name, factor in factors.items():
        np.testing.assert_allclose(found[name], X[[7, 2]] * factor)
    np.testing.assert_allclose(model.layer_outputs(X, "inner/five")["inner/five"], X * 10)
    with pytest.raises(ValueError, match="Did you mean 'double'"):
        model.layer_outputs(X, "duoble")
    with pytest.raises(ValueError, match="from 0 to 199"):
        model.layer_outputs(X, rows=[200])


def test_filters_come_one_to_a_row():
    stack = [layers.Conv2D(4, (2, 3), name="a"), layers.DepthwiseConv2D(2, name="b")]
    model = xpnet.Sequential([xpnet.Input((8, 8, 3)), *stack])
    name, found = model.filters()
    assert name == "a"
    np.testing.assert_array_equal(found[1], stack[0].kernel.numpy()[..., 1])
    np.testing.assert_array_equal(model.filters("b")[1][2], stack[1].kernel.numpy()[:, :, 2])
    flat = xpnet.Sequential([xpnet.Input((4, 5)), layers.Flatten(), layers.Dense(3)])
    np.testing.assert_array_equal(flat.filters()[1][2], flat.get_weights()[0][:, 2].reshape(4, 5))


def test_worst_mistakes_are_the_surest_wrong_answers():
    x = np.array([[1], [-2], [3], [4], [-0.5]], np.float32)
    model = linear([[1]], "crossentropy", classes=["no", "yes"])
    found = model.worst_mistakes(x, ["no", "yes", "no", "yes", "no"], 2)
    assert [m[:3] for m in found] == [(2, "no", "yes"), (1, "yes", "no")]
    assert [m.confidence for m in found] == pytest.approx(1 / (1 + np.exp([-3, -2])))
    labelled = Labelled(x, np.array([0, 1, 0, 0, 1]), ["yes", "no"])
    assert model.worst_mistakes(labelled) == []
    assert model.confusion_matrix(labelled).counts.tolist() == [[2, 0], [0, 3]]


def test_a_regressions_worst_mistakes_name_the_target():
    found = linear([[1, 2]], "mse").worst_mistakes([[1], [2], [3]], [[0, 2], [2, 9], [3, 6]])
    assert [m[:5] for m in found] == [(1, 9, 4, None, 1), (0, 0, 1, None, 0)]


def test_a_layer_that_is_called_within_a_loop_is_left_out():
    class Refine(xpnet.Layer):
        def __init__(self):
            super().__init__(name="refine")
            self.inner = layers.Dense(64, "tanh")

        def call(self, x):
            return xpnet.scan(lambda h, _: (self.inner(h), None), x, length=2)[0]

    model = noisy(Refine())
    first, *_ = model.layer_statistics(X, Y)
    inner = model.layers[0].inner
    assert first.name == "refine" and first.gradient > 0
    assert first.spread == pytest.approx(inner(inner(X)).std(), rel=0.05)
