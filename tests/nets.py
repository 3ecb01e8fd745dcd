"""Small models and data for the tests of training."""

import numpy as np

import xpnet
from xpnet import layers


def compiled(backend, stack, loss="crossentropy", optimizer="adam", metrics=(), **options):
    model = xpnet.Sequential(stack, **options)
    model.compile(optimizer, loss, metrics, jit=backend.jit)
    return model


def echo(backend, units, activation=None, loss="crossentropy", **options):
    """A compiled model whose last layer passes its input to the activation unchanged."""
    dense = layers.Dense(units, activation, kernel_initializer=lambda shape: np.eye(units))
    return compiled(backend, [xpnet.Input((units,)), dense], loss, **options)


def classifier(backend, **options):
    """For `blobs`, with every kind of state: running statistics, random draws and moments."""
    stack = [
        xpnet.Input((4,)),
        layers.Dense(8),
        layers.BatchNormalization(),
        layers.Activation("relu"),
        layers.Dropout(0.1),
        layers.Dense(3),
    ]
    optimizer = xpnet.optimizers.Adam(0.03)
    return compiled(backend, stack, optimizer=optimizer, metrics=["accuracy"], **options)


def blobs(rows=90):
    """Three well-separated classes in four dimensions, sorted by class."""
    y = np.arange(rows) * 3 // rows
    x = 4 * np.eye(4)[y] + np.random.default_rng(0).normal(size=(rows, 4)) / 2
    return x.astype("float32"), y


def assert_same_weights(first, second):
    for a, b in zip(first, second, strict=True):
        np.testing.assert_array_equal(a, b)
