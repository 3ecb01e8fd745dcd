"""Whole training runs on the full data sets."""

import pytest

from nets import compiled
from real_data import load_or_skip
from xpnet import layers

pytestmark = pytest.mark.parametrize("backend", ["numpy-compiled", "cupy-compiled"], indirect=True)


def accuracy_after_training(backend, name, stack, **options):
    data = load_or_skip(name)
    stack = [layers.Rescaling(1 / 255), *stack, layers.Dense(10)]
    model = compiled(backend, stack, metrics=["accuracy"])
    model.fit(data.x_train, data.y_train, verbose=0, **options)
    return model.evaluate(data.x_test, data.y_test)["accuracy"]


def test_an_mlp_learns_fashion_mnist(backend):
    stack = [layers.Flatten(), layers.Dense(300, "relu"), layers.Dense(100, "relu")]
    assert (
        accuracy_after_training(backend, "fashion-mnist", stack, epochs=10, batch_size=100) >= 0.875
    )


def test_a_cnn_learns_mnist(backend):
    stack = [
        layers.Conv2D(32, 3, activation="relu"),
        layers.MaxPooling2D(2),
        layers.Conv2D(64, 3, activation="relu"),
        layers.MaxPooling2D(2),
        layers.Flatten(),
        layers.Dropout(0.5),
    ]
    assert accuracy_after_training(backend, "mnist", stack, epochs=5, batch_size=128) >= 0.986
