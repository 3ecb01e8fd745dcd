import copy
import pickle

import numpy as np
import pytest

import xpnet
from stepping import stepper
from xpnet import constraints, layers, ops
from xpnet.constraints import MaxNorm, MinMaxNorm, NonNeg, UnitNorm
from xpnet.errors import ShapeError
from xpnet.optimizers import SGD

RNG = np.random.default_rng(0)
X, Y = (RNG.normal(size=(16, n)).astype("float32") for n in (3, 2))


class Box(constraints.Constraint):
    def __init__(self, limit):
        self.limit = limit

    def __call__(self, w):
        return ops.clip(w, -self.limit, self.limit)


def dense_model(**options):
    model = xpnet.Sequential([xpnet.Input((3,)), layers.Dense(2, **options)])
    model.compile(SGD(0.1), "mse")
    return model


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        (NonNeg(), [[3, 0.3, 0], [0, 0.4, 0]]),
        (MaxNorm(2.5), [[1.5, 0.3, 0], [-2, 0.4, 0]]),
        (UnitNorm(), [[0.6, 0.6, 0], [-0.8, 0.8, 0]]),
        (MinMaxNorm(1, 2), [[1.2, 0.6, 0], [-1.6, 0.8, 0]]),
        (MinMaxNorm(1, 2, rate=0.5), [[2.1, 0.45, 0], [-2.8, 0.6, 0]]),
        (UnitNorm([0, 1]), np.array([[3, 0.3, 0], [-4, 0.4, 0]]) / 25.25**0.5),
    ],
)
def test_an_update_ends_in_the_constraint(backend, constraint, expected):
    weight, step = stepper(backend, SGD(1), np.zeros((2, 3), "float32"))
    weight.constraint = constraint
    step([[-3, -0.3, 0], [4, -0.4, 0]])
    np.testing.assert_allclose(weight.numpy(), expected, rtol=1e-6)


@pytest.mark.parametrize("jit", [False, True])
def test_fit_is_projected_gradient_descent(jit):
    model = dense_model(kernel_constraint=MaxNorm(0.3), bias_constraint="non_neg")
    model.compile(SGD(0.1), "mse", jit=jit)
    kernel, bias = model.get_weights()
    model.fit(X, Y, batch_size=8, epochs=2, shuffle=False, verbose=0)
    for rows in [slice(8), slice(8, 16)] * 2:
        slope = (X[rows] @ kernel + bias - Y[rows]) / 8
        kernel, bias = kernel - 0.1 * X[rows].T @ slope, np.maximum(bias - 0.1 * slope.sum(0), 0)
        kernel *= np.minimum(1, 0.3 / np.linalg.norm(kernel, axis=0))
    for got, wanted in zip(model.get_weights(), (kernel, bias), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "arguments", "shape"),
    [
        (layers.Dense, (2,), (3,)),
        (layers.Conv1D, (2, 2), (4, 3)),
        (layers.Conv2DTranspose, (2, 2), (4, 4, 3)),
        (layers.DepthwiseConv1D, (2,), (4, 3)),
        (layers.SeparableConv1D, (2, 2), (4, 3)),
        (layers.Embedding, (4, 2), (3,)),
        (layers.PReLU, (), (3,)),
        (layers.BatchNormalization, (), (3,)),
        (layers.LayerNormalization, (), (3,)),
        (layers.GroupNormalization, (1,), (3,)),
    ],
)
def test_each_weight_of_each_layer_has_its_own_argument(kind, arguments, shape):
    roles = [name for name in vars(kind(*arguments)) if name.endswith("_constraint")]
    given = {role: Box(number) for number, role in enumerate(roles)}
    layer = kind(*arguments, **given)
    layer.build((None, *shape))
    assert {weight.constraint for weight in layer.trainable_weights} == set(given.values())
    for role, box in given.items():
        (weight,) = (w for w in layer.weights if w.constraint is box)
        assert role.split("_")[0] in weight.name or kind is layers.DepthwiseConv1D


def test_a_constraint_can_be_assigned_changed_and_removed_after_training_began():
    model = dense_model(kernel_initializer="ones")
    (layer,), largest = model.layers, []
    box = Box(0.5)
    for change in (
        lambda: None,
        lambda: setattr(layer, "kernel_constraint", box),
        lambda: setattr(box, "limit", 0.25),
        lambda: setattr(layer, "kernel_constraint", None),
    ):
        change()
        model.train_on_batch(X, 3 * X[:, :2])
        largest.append(layer.kernel.numpy().max())
    assert largest[1:3] == [0.5, 0.25]
    assert largest[0] > 0.5
    assert largest[3] > 0.25


def test_a_function_follows_the_values_that_it_closes_over():
    limit = [0.5]

    class Scale(xpnet.Layer):
        def build(self, input_shape):
            self.gain = self.add_weight((), "ones", constraint=lambda w: ops.minimum(w, limit[0]))

        def call(self, x):
            return x * self.gain

    model = xpnet.Sequential([Scale()])
    model.compile("sgd", "mse")
    for limit[0] in (0.5, 0.25):
        model.train_on_batch(X, X)
        assert model.get_weights() == limit


def test_batches_that_only_accumulate_leave_the_weight_alone(backend):
    weight, step = stepper(backend, SGD(1, gradient_accumulation_steps=2), [8.0])
    weight.constraint = MinMaxNorm(0, 1, rate=0.5)
    step([1])
    assert weight.numpy() == 8
    step([5])
    assert weight.numpy() == 3


def test_averages_obey_the_constraint_and_training_goes_on_from_the_trained_weights():
    plain = dense_model(kernel_constraint="unit_norm")
    averaged = copy.deepcopy(plain)
    averaged.compile(SGD(0.1, use_ema=True, ema_momentum=0.5), "mse")
    mean = 0
    for _ in range(4):
        assert averaged.train_on_batch(X, Y) == pytest.approx(plain.train_on_batch(X, Y))
        mean = mean / 2 + plain.get_weights()[0]
    expected = mean / np.linalg.norm(mean, axis=0)
    np.testing.assert_allclose(averaged.get_weights()[0], expected, atol=1e-6)


@pytest.mark.parametrize("way", ["file", "pickle", "deepcopy"])
def test_constraints_survive_saving(tmp_path, way):
    stack = [layers.Dense(2, kernel_constraint=Box(0.125)), layers.Dense(2), layers.Dense(2)]
    model = xpnet.Sequential([xpnet.Input((3,)), *stack])
    stack[1].kernel_constraint = "non_neg"
    stack[2].kernel.constraint = UnitNorm(axis=1)
    model.compile(SGD(0.1), "mse")
    if way == "file":
        model.save(tmp_path / "m.xpnet")
        twin = xpnet.load(tmp_path / "m.xpnet", custom_objects=[Box])
    else:
        twin = pickle.loads(pickle.dumps(model)) if way == "pickle" else copy.deepcopy(model)
    twin.train_on_batch(X, Y)
    first, second, third = twin.get_weights()[::2]
    assert (np.abs(first).max(), second.min()) == (0.125, 0)
    np.testing.assert_allclose(np.linalg.norm(third, axis=1), 1, rtol=1e-6)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="Did you mean 'non_neg'"):
        layers.Dense(1, kernel_constraint="nonneg")
    with pytest.raises(TypeError, match=r"constraints\.MaxNorm\(3\), not 3"):
        layers.Dense(1, kernel_constraint=3)
    with pytest.raises(ValueError, match="at most its max_value"):
        MinMaxNorm(2, 1)
    with pytest.raises(ShapeError, match=r"constraint of 'out/kernel' gave shape \(\)"):
        dense_model(kernel_constraint=ops.sum, name="out").train_on_batch(X, Y)
    with pytest.raises(ShapeError, match=r"(?s)axis=1\) does not fit shape \(2,\).*'out/bias'"):
        dense_model(bias_constraint=MaxNorm(axis=1), name="out").train_on_batch(X, Y)
