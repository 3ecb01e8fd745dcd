import numpy as np
import pytest

import xpnet
from numerics import run
from xpnet import layers
from xpnet.errors import ShapeError


def strip(values):
    return np.array(values, "float32").reshape(1, 1, -1, 1)


@pytest.mark.parametrize(
    ("x", "kernel", "stride", "expected"),
    [([1, 2, 3, 4, 5, 6], [1, 1, 1], 2, [6, 12, 11]), ([1, 2, 3], [1, 10], 1, [21, 32, 3])],
)
def test_extra_padding_goes_last(backend, x, kernel, stride, expected):
    initializer = lambda shape: np.reshape(kernel, shape)  # noqa: E731
    conv = layers.Conv2D(1, (1, len(kernel)), (1, stride), "same", kernel_initializer=initializer)
    assert run(backend, conv, strip(x)).ravel().tolist() == expected


@pytest.mark.parametrize(
    ("pooling", "expected"), [(layers.MaxPooling2D, [-2, -7]), (layers.AveragePooling2D, [-3, -7])]
)
def test_padding_never_counts_in_pooling(backend, pooling, expected):
    layer = pooling((1, 2), padding="same")
    assert run(backend, layer, strip([-4, -2, -7])).ravel().tolist() == expected


@pytest.mark.parametrize(
    ("x", "size", "expected"), [([5, 5, 5, 5], 4, [1, 0, 0, 0]), ([1, 9, 2], 2, [0, 2, 0])]
)
def test_first_maximum_gets_the_gradient_and_windows_add(backend, x, size, expected):
    layer = layers.MaxPooling2D((1, size), strides=1)
    gradient = xpnet.grad(lambda x: xpnet.array_namespace(x).sum(layer(x)))
    assert run(backend, gradient, strip(x)).ravel().tolist() == expected


@pytest.mark.parametrize(
    "layer", [lambda: layers.Activation("relu"), lambda: layers.MaxPool2D((1, 3))]
)
def test_nan_is_not_hidden(backend, layer):
    assert np.isnan(run(backend, layer(), strip([1, np.nan, 2]))).sum() == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.Conv2D(2, 4, name="wide"),
        lambda: layers.MaxPooling2D(4, name="wide"),
        lambda: layers.AveragePooling2D(4, name="wide"),
    ],
)
def test_a_window_larger_than_its_input_is_refused_at_build(make):
    with pytest.raises(ShapeError, match=r"2D 'wide'.*4x4.*3x3.*padding='same'"):
        xpnet.Sequential([xpnet.Input((3, 3, 1)), make()])


def test_images_without_channels_are_refused():
    with pytest.raises(ShapeError, match=r"\(None, 28, 28\).*height, width, channels.*Reshape"):
        layers.Conv2D(2, 3)(xpnet.Input((28, 28)))


def test_flatten_keeps_channels_last(backend):
    x = np.arange(6, dtype="float32").reshape(1, 1, 2, 3)
    assert run(backend, layers.Flatten(), x).tolist() == [[0, 1, 2, 3, 4, 5]]


def test_ceil_mode_drops_a_window_that_holds_only_padding(backend):
    layer = layers.MaxPooling1D(2, padding=1, ceil_mode=True)
    assert run(backend, layer, strip([-4, -2, -7])[0]).ravel().tolist() == [-4, -2]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: layers.Conv2D(4, 3, groups=2), "groups=2 must divide its 3 channels"),
        (lambda: layers.Conv2D(4, 3, groups=3), "must divide its 4 filters"),
        (lambda: layers.Conv2D(4, 3, padding="causal"), "Unknown padding"),
        (lambda: layers.Conv2D(4, 3, activaton="relu"), "Did you mean 'activation'"),
        (lambda: layers.Conv1D(4, 3), "steps, channels"),
        (lambda: layers.DepthwiseConv2D(3, kernel_regularizer="l2"), "depthwise_regularizer"),
        (lambda: layers.Conv2DTranspose(4, 3, 2, output_padding=2), "less than strides"),
        (lambda: layers.Cropping2D(3), "leaves nothing"),
        (lambda: layers.ZeroPadding2D((1, 2, 3)), "each of 2 axes"),
        (lambda: layers.Permute((0, 1, 2)), "each axis from 1"),
        (lambda: layers.GroupNormalization(2), "must divide its 3 channels"),
        (lambda: layers.RandomTranslation(4, 4), "share of the image"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_build(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()(xpnet.Input((6, 6, 3)))
