import numpy as np

import xpnet
from stepping import stepper
from xpnet.optimizers import SGD


def test_all_gradients_share_one_factor_at_any_size(backend):
    weights = [xpnet.Variable([0.0], backend=backend.backend) for _ in range(2)]
    optimizer = SGD(1, global_clipnorm=5)
    step = backend.prepare(lambda *gradients: optimizer.apply(gradients, weights))
    for scale in (0, 1e-30, 0.25, 1, 1e10, 1.8e18, 1.9e18, 1e25, 4e37):
        for weight in weights:
            weight.assign([0])
        step(backend.float32([6 * scale]), backend.float32([-8 * scale]))
        expected = np.array([-6, 8]) * min(scale, 0.5)
        np.testing.assert_allclose([w.numpy().item() for w in weights], expected, rtol=1e-6)


def test_clipvalue_limits_each_element(backend):
    weight, step = stepper(backend, SGD(1, clipvalue=2), [0.0] * 4)
    step([-7, 1, 3, np.nan])
    np.testing.assert_array_equal(weight.numpy(), [2, -1, -2, np.nan])


def test_clipnorm_scales_each_gradient_apart(backend):
    weights = [xpnet.Variable([0.0, 0.0], backend=backend.backend) for _ in range(4)]
    optimizer = SGD(1, clipnorm=5)
    step = backend.prepare(lambda *gradients: optimizer.apply(gradients, weights))
    step(*map(backend.float32, ([6, -8], [1, 2], [0, 0], [3e30, 4e30])))
    expected = [[-3, 4], [-1, -2], [0, 0], [-3, -4]]
    np.testing.assert_allclose([w.numpy() for w in weights], expected, rtol=1e-6)
