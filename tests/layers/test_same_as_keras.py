"""Layers, constraints and schedules against the installed Keras, by the same lines of code."""

import importlib
import os

import numpy as np
import pytest

import xpnet

RNG = np.random.default_rng(0)


@pytest.fixture(scope="module")
def keras():
    os.environ.setdefault("KERAS_BACKEND", "torch")
    in_ci = os.environ.get("CI") == "true"
    return importlib.import_module("keras") if in_ci else pytest.importorskip("keras")


def normal(*shape):
    return RNG.normal(size=shape).astype("float32")


@pytest.mark.parametrize(
    ("name", "arguments", "shapes"),
    [
        ("EinsumDense", ("ab,bc->ac", 4, "relu", "c"), [(3,)]),
        ("EinsumDense", ("abc,ecd->abde", (None, 2, 4), None, "d"), [(5, 3)]),
        ("EinsumDense", ("abc,bcd->abd", (5, 2)), [(5, 3)]),
        ("EinsumDense", ("...x,xy->...y", 2, None, "y"), [(4, 5, 3)]),
        ("EinsumDense", ("ab...,bc->ac...", 2, None, "c"), [(4, 5, 3)]),
        ("Dot", (1,), [(3,), (3,)]),
        ("Dot", ((2, 1),), [(4, 3), (3, 5)]),
        ("Dot", (-1, True), [(3,), (5, 3)]),
        ("Dot", ((1, -1), True), [(3, 4), (3,)]),
        ("Dot", ((2, 1),), [(4, 3, 2), (3, 5, 6)]),
        ("Multiply", (), [(4, 3, 3), (3,)]),
        ("UnitNormalization", ([1, 2],), [(4, 3, 2)]),
        ("RMSNormalization", (), [(4, 3)]),
        ("RepeatVector", (3,), [(4,)]),
    ],
    ids=str,
)
def test_layers(keras, name, arguments, shapes):
    ours, theirs = (getattr(k.layers, name)(*arguments) for k in (xpnet, keras))
    arrays = [normal(2, *shape) for shape in shapes]
    x = arrays if arrays[1:] else arrays[0]
    for layer in (ours, theirs):
        layer(x)
    weights = [normal(*weight.shape) for weight in theirs.weights]
    for layer in (ours, theirs):
        layer.set_weights(weights)
    wanted = keras.ops.convert_to_numpy(theirs(x))
    np.testing.assert_allclose(ours(x), wanted, rtol=1e-4, atol=1e-6, strict=True)


def test_training_under_constraints_clipping_and_penalties(keras):
    x, y, found = normal(24, 6, 2), normal(24, 2), []
    weights = None
    for k in (keras, xpnet):
        c, layers = k.constraints, k.layers
        model = k.Sequential(
            [
                k.Input((6, 2)),
                layers.Conv1D(3, 2, kernel_constraint=c.max_norm(0.5, axis=[0, 1])),
                layers.LayerNormalization(gamma_constraint=c.MinMaxNorm(0.2, 1, rate=0.3)),
                layers.ActivityRegularization(l1=0.01, l2=0.02),
                layers.Flatten(),
                layers.Dense(4, kernel_regularizer=k.regularizers.OrthogonalRegularizer(0.5)),
                layers.Dense(2, kernel_constraint="unit_norm", bias_constraint=c.NonNeg()),
            ]
        )
        model.set_weights(weights := weights or model.get_weights())
        optimizer = k.optimizers.SGD(0.1, clipnorm=0.4, weight_decay=0.3)
        optimizer.exclude_from_weight_decay(var_names=["bias", "gamma"])
        model.compile(optimizer, "mse")
        history = model.fit(x, y, batch_size=8, epochs=2, shuffle=False, verbose=0)
        found.append([history.history["loss"], *model.get_weights()])
    for wanted, got in zip(*found, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("InverseTimeDecay", (0.1, 7, 0.5)),
        ("InverseTimeDecay", (0.1, 7, 0.5, True)),
        ("ExponentialDecay", (0.1, 2.5, 0.9, True)),
        ("PolynomialDecay", (0.1, 12, 0.01, 0.5)),
        ("PolynomialDecay", (0.1, 8, 0.01, 2.0, True)),
        ("CosineDecay", (0.1, 20.5, 0.1, "name")),
        ("CosineDecayRestarts", (0.1, 4, 2.0, 0.8, 0.1)),
        ("CosineDecayRestarts", (0.1, 8, 1.0, 0.5)),
    ],
    ids=str,
)
def test_schedules(keras, name, arguments):
    ours, theirs = (getattr(k.optimizers.schedules, name)(*arguments) for k in (xpnet, keras))
    wanted = [float(theirs(step)) for step in range(26)]
    np.testing.assert_allclose([ours(step) for step in range(26)], wanted, rtol=1e-4, atol=1e-8)
