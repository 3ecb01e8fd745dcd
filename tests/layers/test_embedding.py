import numpy as np
import pytest

import xpnet
from nets import assert_same_weights, compiled
from numerics import run, sample
from xpnet import layers
from xpnet.errors import DataError


def test_values_and_the_gradient_of_repeated_ids(backend):
    table, dy, ids = sample((5, 3)), sample((2, 2, 3)), np.array([[4, 0], [4, 2]], "uint8")
    layer = layers.Embedding(5, 3, weights=[table])
    total = lambda ids, dy: xpnet.array_namespace(dy).sum(layer(ids) * dy)  # noqa: E731
    expected = np.zeros_like(table)
    np.add.at(expected, ids, dy)
    gradient = run(backend, xpnet.grad(total, wrt=layer.embeddings), ids, dy)
    np.testing.assert_allclose(gradient, expected, rtol=1e-6)
    np.testing.assert_array_equal(layer(ids), table[ids])
    assert np.isnan(run(backend, layer, np.array([-1, 5, 2**32]))).all()


@pytest.mark.parametrize("bad", [5, -1, 2**32, 1.5, 2 + 1e-9])
def test_wrong_ids_are_refused_before_any_step(backend, bad):
    inner = xpnet.Sequential([layers.Flatten(), layers.Embedding(5, 2, name="words")])
    stack = [xpnet.Input((2, 2)), inner, layers.Flatten(), layers.Dense(1)]
    model = compiled(backend, stack, "mse")
    x, y, before = np.ones((4, 2, 2), type(bad)), np.zeros(4), model.get_weights()
    x[3, 1, 0] = bad
    for call in (lambda: model.fit(x, y, batch_size=1), lambda: model.evaluate(x, y)):
        with pytest.raises(DataError, match=rf"Row 3 of x.*words.*0 to 4, not {bad}"):
            call()
    for _ in range(2):
        model.predict(x[:1])
    for call in (model.predict, model):
        with pytest.raises(DataError, match="0 to 4"):
            call(x[3:])
    assert_same_weights(before, model.get_weights())


def test_ids_that_a_layer_computes_are_checked(backend):
    class Positions(xpnet.Model):
        def __init__(self):
            super().__init__()
            self.words, self.places = layers.Embedding(4, 2), layers.Embedding(2, 2)

        def call(self, x):
            xp = xpnet.array_namespace(x)
            return self.words(x[:, 1:] - 1) + self.places(xp.arange(2))

    model = Positions()
    assert model.predict([[0.5, 1, 4]]).shape == (1, 2, 2)
    with pytest.raises(DataError, match=r"Row 1 .* not -1"):
        model.predict([[0.5, 1, 4], [0.5, 0, 4]])


@pytest.mark.parametrize("backend", ["numpy-compiled", "cupy-compiled"], indirect=True)
def test_large_ids_are_not_rounded(backend):
    table = np.zeros((2**24 + 2, 1), "float32")
    table[-1] = 7
    layer = layers.Embedding(len(table), 1, lambda shape: table)
    model, ids = xpnet.Sequential([xpnet.Input((1,)), layers.Flatten(), layer]), [[2**24 + 1]]
    assert model.predict(ids).item() == model(ids).item() == 7
    with pytest.raises(DataError, match="float32"):
        model.predict(np.array(ids, "float32"))
