"""One function serves many sizes and constants, and each still gets its own result."""

import functools

import numpy as np
import pytest

import xpnet
from numerics import sample
from xpnet import layers

compiled = functools.partial(xpnet.jit, compile=True)


def lines(texts):
    return sum(text.count("\n") for text in texts)


def convnet():
    xpnet.seed(0)
    return xpnet.Sequential(
        [
            xpnet.Input((None, None, 3)),
            layers.Conv2D(16, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(32, 3, padding="same", activation="relu"),
            layers.DepthwiseConv2D(3, padding="same"),
            layers.GlobalAveragePooling2D(),
            layers.Dense(10),
        ]
    )


def trained(widths, rows, jit=True):
    """Return the weights of a network after one step."""
    xpnet.seed(0)
    hidden = [layers.Dense(width, "tanh") for width in widths]
    model = xpnet.Sequential([xpnet.Input((8,)), *hidden, layers.Dense(4)])
    model.compile(xpnet.optimizers.SGD(0.5), "crossentropy", jit=jit)
    rng = np.random.default_rng(0)
    model.train_on_batch(rng.random((rows, 8), np.float32), rng.integers(4, size=rows))
    return np.concatenate([weight.ravel() for weight in model.get_weights()])


@pytest.mark.parametrize(
    ("dtype", "numbers"),
    [
        ("float32", [0.41, 0.37, -2.5e30, np.inf, np.nan]),
        ("float64", [0.41, 0.37, -1e300]),
        ("int32", [41, -37, 2**31 - 1]),
        ("int64", [41, -37, 2**62]),
        ("uint8", [41, 255]),
    ],
)
def test_a_new_constant_needs_no_compiling(compilations, dtype, numbers):
    x = np.arange(1, 38).astype(dtype)
    for number in numbers:
        actual = compiled(lambda x, number=number: x * number)(x)
        np.testing.assert_array_equal(actual, x * number, strict=True)
    assert len(compilations) == 1


def test_slices_at_other_offsets_share_one_function(compilations):
    x = sample((5, 40, 32))
    for n in range(40):
        np.testing.assert_array_equal(compiled(lambda x, n=n: -x[:, n])(x), -x[:, n])
    assert len(compilations) == 1


def test_new_image_sizes_compile_almost_nothing(compilations):
    model = convnet()
    predict, interpreted = compiled(model), xpnet.jit(model, compile=False)
    predict(sample((1, 70, 71, 3)))
    first = lines(compilations)
    for n in range(1, 13):
        x = sample((1, 70 + 2 * n, 71 + 3 * n, 3))
        np.testing.assert_allclose(predict(x), interpreted(x), atol=1e-5)
    assert lines(compilations) - first < first / 4


@pytest.mark.parametrize("spare", [0, 9], ids=["exact", "padded"])
def test_new_batch_sizes_and_widths_compile_almost_nothing(compilations, spare):
    """A padded step has masks, so it shares its code with other padded ones."""
    trained((64, 64), 32 - spare)
    first = lines(compilations)
    for widths, rows in [((64, 64), 64), ((64, 64), 256), ((96, 32), 128), ((32, 128), 64)]:
        rows -= spare
        np.testing.assert_allclose(trained(widths, rows), trained(widths, rows, False), atol=1e-5)
    assert lines(compilations) - first < first / 2


def test_bits_do_not_depend_on_what_was_compiled_before(
    compilations, forget_code, monkeypatch, tmp_path
):
    def bits():
        return trained((50, 21), 37).tobytes() + compiled(convnet())(image).tobytes()

    image = sample((1, 75, 83, 3))
    cold = bits()
    forget_code()
    count = len(compilations)
    assert (bits(), len(compilations)) == (cold, count)  # From disk.

    forget_code()
    monkeypatch.setenv("XPNET_CACHE", str(tmp_path / "other"))
    trained((70, 19), 45), compiled(convnet())(sample((1, 90, 101, 3)))
    assert bits() == cold


def test_division_by_a_size_is_exact_up_to_its_bound():
    """On either side of the limit of the fast way, and at the last multiple below the bound."""
    for rows, middle in [(3, 37837), (3, 37838), (2, 65535), (70, 3)]:
        x = np.arange(rows * middle * 2, dtype=np.int32).reshape(middle, rows, 2)
        moved = compiled(lambda x: xpnet.array_namespace(x).permute_dims(x, (1, 0, 2)) + 1)(x)
        np.testing.assert_array_equal(moved, x.transpose(1, 0, 2) + 1)
