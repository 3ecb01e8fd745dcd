import numpy as np
import pytest

import xpnet
from nets import compiled
from xpnet import initializers, layers, regularizers


def test_a_shared_weight_counts_once_and_a_frozen_one_never(backend):
    dense = layers.Dense(
        2,
        kernel_initializer=initializers.Constant([[2, -1], [0, 3]]),
        kernel_regularizer=regularizers.L1L2(0.5, 0.1),
    )
    inner = xpnet.Sequential([dense])
    model = compiled(backend, [xpnet.Input((2,)), dense, inner], "mse", xpnet.optimizers.SGD(0.1))
    zeros = np.zeros((3, 2))
    assert float(model.penalty()) == pytest.approx(4.4)
    assert model.train_on_batch(zeros, zeros) == pytest.approx(4.4)
    np.testing.assert_allclose(dense.kernel.numpy(), [[1.91, -0.93], [0, 2.89]], rtol=1e-6)
    dense.kernel_regularizer = regularizers.L1(1)
    assert model.evaluate(zeros, zeros)[0] == pytest.approx(5.73)
    dense.trainable = False
    assert model.penalty() is None
    assert model.evaluate(zeros, zeros)[0] == 0


def test_crossentropy_finds_the_logits_of_a_regularized_layer(backend):
    eye = initializers.Constant(np.eye(2))
    dense = layers.Dense(2, "softmax", kernel_initializer=eye, kernel_regularizer="l2")
    model = compiled(backend, [xpnet.Input((2,)), dense])
    assert model.evaluate([[0, 40]], [0])[0] == pytest.approx(40.02)


def test_every_role_is_penalised():
    ones = {f"{role}_initializer": "ones" for role in ("depthwise", "pointwise", "bias")}
    stack = [
        xpnet.Input((4, 4, 2)),
        layers.SeparableConv2D(
            3,
            2,
            depthwise_regularizer="l1",
            pointwise_regularizer="l2",
            bias_regularizer="l1_l2",
            **ones,
        ),
        layers.BatchNormalization(gamma_regularizer=regularizers.L2(1)),
        layers.PReLU("ones", regularizers.L1(10), shared_axes=[1, 2]),
    ]
    assert xpnet.Sequential(stack).penalty() == pytest.approx(0.08 + 0.06 + 0.06 + 3 + 30)


def test_what_is_no_regularizer_is_refused():
    with pytest.raises(TypeError, match=r"L2\(0.01\), not 0.1"):
        layers.Dense(1, kernel_regularizer=0.1)
    with pytest.raises(ValueError, match="at least 0"):
        regularizers.L2(-1)
    with pytest.raises(ValueError, match="Sum it"):
        xpnet.Sequential([layers.Dense(1, kernel_regularizer=abs, input_dim=2)]).penalty()


def test_a_factor_left_out_of_l1_l2_is_zero():
    assert regularizers.l1_l2(l1=0.5)(np.array([3.0, -4.0])) == 3.5
