"""Arguments that have Keras's names and places also go by those of the released reference."""

import numpy as np
import pytest

import xpnet
from xpnet import activations, callbacks, initializers, optimizers, regularizers


def test_an_optimizer_takes_both_names():
    weight, optimizer, ones = xpnet.Variable([8.0]), optimizers.SGD(1.0), [np.ones(1)]
    optimizer.build(weights=[weight])
    optimizer.apply(gradients=ones, weights=[weight])
    optimizer.apply(grads=ones, trainable_variables=[weight])
    optimizer.apply_gradients(gradients_and_weights=[(*ones, weight)])
    assert weight.numpy().tolist() == [5]
    with pytest.raises(TypeError, match="multiple values"):
        optimizer.apply(grads=ones, gradients=ones)


def test_get_takes_both_names():
    assert isinstance(optimizers.get(optimizer="sgd"), optimizers.SGD)
    assert isinstance(initializers.get(initializer="ones"), initializers.Ones)
    assert isinstance(regularizers.get(regularizer="l2"), regularizers.L2)
    assert activations.get(activation="relu") is activations.get(identifier="relu")


def test_a_lambda_callback_takes_hooks_in_the_order_of_keras():
    calls, model = [], xpnet.Sequential([xpnet.layers.Dense(1)])
    hooks = [lambda *args, n=n: calls.append((n, len(args))) for n in range(6)]
    model.compile("sgd", "mse", jit=False)
    model.fit(np.ones((2, 1)), np.ones(2), verbose=0, callbacks=callbacks.LambdaCallback(*hooks))
    assert calls == [(2, 1), (0, 2), (4, 2), (5, 2), (1, 2), (3, 1)]
