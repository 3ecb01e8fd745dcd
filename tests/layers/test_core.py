import numpy as np
import pytest

import xpnet
from numerics import require, run, sample
from xpnet import layers
from xpnet.errors import ShapeError


def test_dense_is_linear_by_default(backend):
    layer = layers.Dense(1, kernel_initializer="ones")
    assert run(backend, layer, np.array([[-2.0, -1.0]], "float32")).tolist() == [[-3]]


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float64"])
def test_any_input_dtype_gives_float32(backend, dtype):
    layer = layers.Dense(1, kernel_initializer="ones")
    y = layer(np.array([[200, 100]], dtype))
    assert (y.tolist(), y.dtype, layer.kernel.dtype) == ([[300]], np.float32, np.float32)


def test_dropout_scales_what_it_keeps_and_draws_anew_each_step(backend):
    layer, x = layers.Dropout(0.25), 3 + np.abs(sample((100, 101)))
    step = backend.prepare(
        xpnet.grad(
            lambda x: (xpnet.array_namespace(x).sum(y := layer(x, training=True)), y), has_aux=True
        )
    )
    (gradient, y), (_, again) = (
        [backend.to_numpy(a) for a in step(backend.asarray(x))] for _ in "ab"
    )
    kept = y != 0
    assert kept.mean() == pytest.approx(0.75, abs=0.02)
    assert (kept == (again != 0)).mean() == pytest.approx(0.75**2 + 0.25**2, abs=0.02)

    torch = require("torch")
    scale = float(torch.nn.functional.dropout(torch.ones(999), 0.25).max())
    np.testing.assert_allclose(y, x * kept * scale, rtol=1e-6)
    np.testing.assert_allclose(gradient, kept * scale, rtol=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: layers.Dense(0), "units"),
        (lambda: layers.Dense(2.5), "units"),
        (lambda: layers.Dense(2, "rellu"), "Did you mean 'relu'"),
        (lambda: layers.Dense(2, kernel_initializer="he"), "he_normal"),
        (lambda: layers.Dense(2, activaton="relu"), "activaton"),
        (lambda: layers.Dense(2, use_bias="no"), "use_bias"),
        (lambda: layers.Dense(2, name="\x1b[31m"), "printable"),
        (lambda: layers.Conv2D(2, (3, 3, 3)), "kernel_size"),
        (lambda: layers.Conv2D(2, 3, strides=0), "strides"),
        (lambda: layers.Conv2D(2, 3, padding="full"), "padding"),
        (lambda: layers.Dropout(1), "rate"),
        (lambda: layers.Dropout(float("nan")), "rate"),
        (lambda: layers.BatchNormalization(momentum=1), "momentum"),
        (lambda: layers.BatchNormalization(epsilon=0), "epsilon"),
        (lambda: layers.Rescaling(float("inf")), "finite"),
        (lambda: layers.Reshape((-1, -1)), "at most one -1"),
        (lambda: xpnet.Input(784), r"\(784,\)"),
        (lambda: xpnet.Input((0,)), "at least 1"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.parametrize(
    ("make", "shapes", "message"),
    [
        (lambda: layers.Reshape((5,)), (6,), "6 values"),
        (lambda: layers.Dense(2), (None,), "fixed length"),
        (lambda: layers.Dense(2), [(3,), (3,)], "one array"),
        (lambda: layers.Dense(1, "softmax"), (3,), "nothing can be learned"),
        (lambda: layers.Rescaling([1, 2]), (1,), "each channel"),
        (layers.Add, [(3,), (4,)], "shapes differ"),
        (layers.Concatenate, [(3,), (1, 3)], "axes"),
        (layers.Add, (3,), "list"),
        (layers.Concatenate, [(3, 2), (4, 2)], "only on axis"),
        (lambda: layers.Concatenate(0), [(3,), (3,)], "after the batch"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(make, shapes, message):
    layer = make()
    inputs = list(map(xpnet.Input, shapes)) if isinstance(shapes, list) else xpnet.Input(shapes)
    with pytest.raises(ShapeError, match=f"{layer.name}.*{message}"):
        layer(inputs)


def test_dropouts_own_seed_decides_its_masks(backend):
    def masks(global_seed, seed):
        xpnet.seed(global_seed)
        model, x = xpnet.Sequential([layers.Dropout(0.5, seed=seed)]), np.ones((1, 64), "float32")
        step = backend.prepare(lambda x: model(x, training=True))
        assert model(x).all() and not model.get_weights()
        return [backend.to_numpy(step(backend.float32(x))).tolist() for _ in range(2)]

    first, second = masks(1, seed=7)
    assert masks(2, seed=7) == [first, second]
    assert second != first != masks(1, seed=8)[0]
