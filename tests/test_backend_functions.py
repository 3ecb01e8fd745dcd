"""The functions of `tf.keras.backend`, against NumPy."""

import numpy as np
import pytest

import xpnet
from xpnet import backend as K
from xpnet import layers

_rng = np.random.default_rng(0)
X, Y, T, U = (_rng.normal(size=s).astype("f") for s in [(3, 4), (3, 4), (3, 2, 4), (3, 4, 5)])
CASES = {
    "sqrt": (lambda x: K.sqrt(x), np.sqrt(X.clip(0))),
    "pow": (lambda x: K.pow(x, 2), X**2),
    "clip": (lambda x: K.clip(x, -0.5, 0.5), X.clip(-0.5, 0.5)),
    "clip below": (lambda x: K.clip(x, 0, None), X.clip(0)),
    "relu": (lambda x: K.relu(x, alpha=0.1, max_value=1.0), np.where(X > 0, X, X / 10).clip(max=1)),
    "switch": (lambda x: K.switch(x[:, 0] > 0, x, lambda: -x), X * np.sign(X[:, :1])),
    "argmax": (lambda x: K.argmax(x), X.argmax(1)),
    "argmin": (lambda x: K.argmin(x), X.argmin(1)),
    "cumsum": (lambda x: K.cumsum(x), X.cumsum(0)),
    "cumprod": (lambda x: K.cumprod(x), X.cumprod(0)),
    "l2_normalize": (lambda x: K.l2_normalize(x), X / np.linalg.norm(X)),
    "l2 rows": (lambda x: K.l2_normalize(x, -1), X / np.linalg.norm(X, axis=1)[:, None]),
    "reshape": (lambda x: K.reshape(x, shape=(-1, 6)), X.reshape(2, 6)),
    "flatten": (lambda x: K.flatten(x), X.ravel()),
    "batch_flatten": (lambda x: K.batch_flatten(K.repeat(x, 2)), np.tile(X, 2)),
    "expand_dims": (lambda x: K.expand_dims(x), X[..., None]),
    "concatenate": (lambda x: K.concatenate([x, -x]), np.hstack([X, -X])),
    "permute_dimensions": (lambda x: K.permute_dimensions(x, (1, 0)), X.T),
    "reverse": (lambda x: K.reverse(x, 1), X[:, ::-1]),
    "repeat_elements": (lambda x: K.repeat_elements(x, 2, 1), X.repeat(2, 1)),
    "gather": (lambda x: K.gather(x, [2, 0]), X[[2, 0]]),
    "batch_dot": (lambda x: K.batch_dot(x, Y), (X * Y).sum(1, keepdims=True)),
    "batch_dot left": (lambda x: K.batch_dot(x, U), (X[:, None] @ U)[:, 0]),
    "batch_dot right": (lambda x: K.batch_dot(T, x), (T @ X[..., None])[..., 0]),
    "batch_dot matrices": (lambda x: K.batch_dot(T, U), T @ U),
    "batch_dot axes": (lambda x: K.batch_dot(T, T, axes=1), T.mT @ T),
    "constant": (lambda x: K.constant(2, shape=(3, 4)) * x, 2 * X),
    "constant list": (lambda x: K.constant([1, 2, 3], shape=(3, 1)) * x, X * [[1], [2], [3]]),
    "mean of marks": (lambda x: K.mean(K.greater(x, 0), axis=-1), (X > 0).mean(1)),
}


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    compute, expected = CASES[name]
    for run in (compute, xpnet.jit(compute)):
        result = run(X)
        assert result.shape == expected.shape
        np.testing.assert_allclose(result, expected, atol=1e-5)


def test_variables():
    weight = K.variable([1, 2], name="beta")
    K.set_value(weight, K.get_value(weight) / 2)
    assert (K.eval(weight).tolist(), K.count_params(weight)) == ([0.5, 1], 2)
    with pytest.raises(TypeError, match="learning_rate = value"):
        K.set_value(xpnet.optimizers.SGD().learning_rate, 0.1)


def test_a_lambda_that_samples():
    def sample(mean):
        shape = K.shape(mean)[0], K.int_shape(mean)[1]
        return mean + K.random_normal(shape, stddev=2.0) + K.random_uniform(shape, 1.0, 3.0)

    xpnet.seed(0)
    inputs = xpnet.Input((5, 10))
    flat = K.batch_flatten(inputs)
    assert K.int_shape(flat) == (None, 50)
    drawn = xpnet.Model(inputs, layers.Lambda(sample)(flat)).predict(np.ones((200, 5, 10)))
    assert (drawn.mean(), drawn.var()) == pytest.approx((3, 4 + 1 / 3), abs=0.15)
    with pytest.raises(ValueError, match="SeedGenerator"):
        K.random_normal((2,), seed=1)
