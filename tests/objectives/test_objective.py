import numpy as np
import pytest

import xpnet
from xpnet import layers
from xpnet.optimizers import SGD


def test_the_penalty_counts_once_in_the_total_loss_and_no_weight_scales_it(backend):
    x = xpnet.Input((1,))
    shared = layers.Dense(1, use_bias=False, kernel_regularizer=xpnet.regularizers.L2(0.5))
    model = xpnet.Model(x, {"a": shared(x), "b": shared(x)})
    model.set_weights([np.float32([[2]])])
    model.compile(SGD(0.125), "mae", {"a": "mae"}, backend.jit, loss_weights={"a": 2})
    x, y, weights = np.ones(3), [np.ones(3)] * 2, [0, 3, 6]
    # Each error is 1, the weights average 3, and the penalty is 0.5 * 2**2.
    expected = {"loss": 2 * 3 + 3 + 2, "a_loss": 3, "b_loss": 3, "a_mae": 1}
    for size in (2, 3):
        scores = model.evaluate(x, y, size, sample_weight=weights, return_dict=True)
        assert scores == pytest.approx(expected)
    assert model.train_on_batch(x, y, weights, return_dict=True) == pytest.approx(expected)
    assert model.get_weights()[0].item() == pytest.approx(2 - 0.125 * (2 * 3 + 3 + 2))
