"""A loss or a gradient that is not finite is traced to its layer and operation."""

from types import SimpleNamespace

import numpy as np
import pytest

import xpnet
from nets import compiled, echo
from xpnet import layers, optimizers
from xpnet.errors import DivergenceError


def message(train):
    with pytest.raises(DivergenceError) as caught:
        train()
    return str(caught.value)


def through(backend, function, rate=1e-30, start=1):
    """The layer gets one weight, and the loss is the layer's output."""
    dense = layers.Dense(1, use_bias=False, kernel_initializer=lambda shape: np.full(shape, start))
    own = layers.Lambda(lambda x: function(xpnet.array_namespace(x), x), name="own")
    return compiled(backend, [dense, own], lambda y, z: z, optimizers.SGD(rate), name="net")


@pytest.mark.parametrize("rows", [1, 5, 100])
@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda xp, x: xp.sqrt(x * x), "infinity came from the gradient of sqrt"),
        (lambda xp, x: xp.tanh(xp.log(x - 1)), "NaN came from log in"),
        (lambda xp, x: 1 / x, "infinity came from divide in"),
        (lambda xp, x: xp.where(x > 1, xp.log(x), x), "NaN came from the gradient of log"),
    ],
)
def test_the_layer_and_the_operation_are_named(backend, function, words, rows):
    model = through(backend, function)
    said = message(lambda: model.fit(np.zeros((rows, 1)), np.zeros(rows), verbose=0))
    assert words in said and "'net/own'" in said and "too large a step" not in said
    assert model.get_weights()[0].item() == 1


@pytest.mark.parametrize("way", ["fit", "train_on_batch"])
def test_a_fault_that_needs_the_weights_of_a_later_step(backend, way):
    # The weight falls by exactly 1 with each step, and the root's slope is infinite at 0.
    model, x = through(backend, lambda xp, x: x + 0 * xp.sqrt(x * x), 1, 20), np.ones((50, 1))
    if way == "fit":
        said = message(lambda: model.fit(x, x, batch_size=1, verbose=0))
    else:
        said = message(lambda: [model.train_on_batch(x[:2], x[:2]) for _ in x])
    assert "the gradient of sqrt in the layer 'net/own'" in said
    assert model.get_weights()[0].item() == 20


def test_a_mask_of_infinities_is_not_blamed(backend):
    def masked(xp, x):
        return xp.exp(x + xp.where(x > 5, 0.0, -xp.inf)) + xp.log(x)

    model = through(backend, masked)
    assert "from log in" in message(lambda: model.fit([[0]], [0], verbose=0))


def test_a_loss_is_named_and_an_overflow_still_points_to_the_rate(backend):
    model = echo(backend, 1, loss="mse", optimizer=optimizers.SGD(3))
    said = message(lambda: model.fit([1], [0], epochs=200, verbose=0))
    assert "came from multiply in the loss" in said and "learning rate below 3" in said


def looped(step):
    """Return a function that takes its argument through three steps."""
    return lambda xp, x: xpnet.scan(lambda h, _: (step(xp, h), None), x, length=3)[0]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (looped(lambda xp, h: xp.tanh(xp.log(h + 0.9))), "NaN came from log in"),
        (looped(looped(lambda xp, h: xp.sqrt(h + 1) - 2)), "NaN came from sqrt in"),
        (looped(lambda xp, h: 0 * xp.sqrt(h * h)), "from the gradient of sqrt"),
        (lambda xp, x: looped(lambda xp, h: h * h)(xp, xp.sqrt(x)), "NaN came from sqrt in"),
        # The root's NaN is masked in each step, and the log's comes only in the last.
        (looped(lambda xp, h: xp.where(h > 9, xp.sqrt(h), xp.log(h + 2.2) - 2)), "from log in"),
    ],
)
def test_a_fault_is_followed_through_a_loop_s_steps(function, words):
    model = through(SimpleNamespace(jit=False), function)
    said = message(lambda: model.fit([[-0.5]], [0], verbose=0))
    assert words in said and "'net/own'" in said


def test_a_loss_s_demand_on_the_data_is_named_behind_a_loop():
    class Penalty(xpnet.Layer):
        def call(self, x):
            self.add_loss(xpnet.losses.MeanSquaredError()(x, 2 * x, -1 - x[:, 0] ** 2))
            return x

    model = xpnet.Sequential([layers.SimpleRNN(1), Penalty()])
    model.compile("sgd", "mse", jit=False)
    said = message(lambda: model.fit(np.ones((2, 3, 1)), np.ones(2), verbose=0))
    assert "The cause is in the data: 'mean_squared_error' needs weights of at least 0" in said
