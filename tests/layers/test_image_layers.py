"""Resizing, colours, and when augmentation acts."""

import colorsys
import os

import numpy as np
import pytest

import xpnet
from numerics import require, run
from xpnet import layers
from xpnet.errors import ShapeError

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 255, (3, 6, 10, 3)).astype("float32")
COLOURS = [
    lambda: layers.RandomBrightness(0.5),
    lambda: layers.RandomContrast(0.5),
    lambda: layers.RandomSaturation((0.2, 0.8)),
    lambda: layers.RandomHue(0.5),
    lambda: layers.RandomGrayscale(1.0),
    lambda: layers.RandomColorJitter((0, 255), 0.2, 0.2, (0.4, 0.6), 0.1),
]


@pytest.fixture
def keras():
    os.environ.setdefault("KERAS_BACKEND", "torch")
    return require("keras")


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("Resizing", (4, 13)),
        ("Resizing", (4, 4, "nearest", True)),
        ("Resizing", (8, 8, "bilinear", False, True, "constant", 7.0)),
        ("CenterCrop", (3, 5)),
        ("CenterCrop", (8, 8)),
        ("RandomBrightness", ((0.3, 0.3),)),
        ("RandomBrightness", ((-0.1, -0.1), (-50, 300))),
        ("RandomSaturation", ((0.3, 0.3),)),
        ("RandomGrayscale", (1.0,)),
        ("RandomColorJitter", ((0, 255), (0.1, 0.1), None, (0.2, 0.2))),
    ],
)
def test_a_direct_call_gives_what_keras_gives(keras, name, args):
    for x in (X, X[0]):
        expected = keras.ops.convert_to_numpy(getattr(keras.layers, name)(*args)(x))
        np.testing.assert_allclose(getattr(layers, name)(*args)(x), expected, atol=0.01)


def through_hsv(change):
    pixels = [colorsys.hsv_to_rgb(*change(*colorsys.rgb_to_hsv(*p))) for p in X.reshape(-1, 3)]
    return np.reshape(pixels, X.shape)


def test_saturation_and_hue_match_colorsys(backend):
    made = layers.RandomSaturation((0.6, 0.6)), layers.RandomHue((0.2, 0.2))
    stronger, turned = run(backend, lambda x: [layer(x) for layer in made], X)
    np.testing.assert_allclose(
        stronger, through_hsv(lambda h, s, v: (h, min(1, 1.5 * s), v)), atol=0.01
    )
    ways = [through_hsv(lambda h, s, v, d=d: ((h + d) % 1, s, v)) for d in (-0.1, 0.1)]
    for n, image in enumerate(turned):
        assert any(np.allclose(image, way[n], atol=0.01) for way in ways)


def test_each_image_draws_evenly_from_the_range():
    def assert_even(values, low, high):
        expected = np.linspace(low, high, 5)
        found = np.quantile(values, np.linspace(0, 1, 5))
        np.testing.assert_allclose(found, expected, atol=0.04 * (high - low))

    x = np.tile(np.float32([[[[110, 100, 100], [130, 100, 100]]]]), (2000, 1, 1, 1))
    assert_even(layers.RandomBrightness(0.2)(x)[:, 0, 0, 1] - 100, -51, 51)
    assert_even((layers.RandomContrast(0.4)(x)[:, 0, 1, 0] - 120) / 10, 0.6, 1.4)
    assert_even((layers.RandomContrast((0.5, 0.1))(x)[:, 0, 1, 0] - 120) / 10, 0.5, 1.1)
    scale = (130 - layers.RandomSaturation(0.6)(x)[:, 0, 1, 1]) / 30
    assert_even(scale / (1 + scale), 0, 0.6)
    hues = np.array([colorsys.rgb_to_hsv(*p)[0] for p in layers.RandomHue(0.4)(x)[:, 0, 1]])
    assert_even((hues + 0.5) % 1 - 0.5, -0.2, 0.2)
    greyed = layers.RandomGrayscale(0.3)(x)[:, 0, 1, 0] < 130
    assert greyed.mean() == pytest.approx(0.3, abs=0.03)


class Block(xpnet.Layer):
    def __init__(self):
        super().__init__()
        self.inner = layers.RandomRotation((0.2, 0.3))

    def call(self, x):
        return self.inner(x)


@pytest.mark.parametrize(
    "make",
    [
        *COLOURS,
        lambda: layers.RandomTranslation((0.3, 0.4), 0),
        lambda: xpnet.Sequential([layers.Dropout(0.5), layers.RandomZoom((0.3, 0.4))]),
        Block,
    ],
)
def test_augmentation_acts_when_called_but_not_in_a_model_that_predicts(make):
    for x in (X, X[0]):
        found = make()(x)
        assert found.shape == x.shape
        assert not np.allclose(found, x, atol=1)
        np.testing.assert_array_equal(make()(x, training=False), x)
    np.testing.assert_array_equal(xpnet.Sequential([make()]).predict(X), X)
    model = xpnet.Sequential([make(), layers.Dense(3, kernel_initializer=lambda shape: np.eye(3))])
    for model.trainable in (True, False):
        np.testing.assert_array_equal(model(X), X)
    assert not np.allclose(model(X, training=True), X, atol=1)


def test_dropout_stays_off_beside_augmentation_that_acts():
    stack = [xpnet.Input((6, 10, 3)), layers.Dropout(0.5), layers.RandomBrightness((0.1, 0.1))]
    np.testing.assert_allclose(xpnet.Sequential(stack)(X), np.minimum(X + 25.5, 255), atol=1e-4)


def test_grey_images_without_a_channel_are_not_taken_for_one_image():
    with pytest.raises(ShapeError, match="channel"):
        layers.RandomFlip()(X[..., 0])
    with pytest.raises(ShapeError, match="channel"):
        layers.RandomFlip()(xpnet.Input((10, 3)))
    with pytest.raises(ShapeError, match="red, green and blue"):
        layers.RandomHue(0.1)(X[..., :1])


def test_a_random_crop_enlarges_an_image_that_is_too_small(keras):
    expected = keras.ops.convert_to_numpy(keras.layers.RandomCrop(12, 20)(X))
    np.testing.assert_allclose(layers.RandomCrop(12, 20)(X), expected, atol=1e-3)


def test_masks_follow_a_resizing_and_keep_their_values():
    masks = RNG.choice([3, 200], X.shape[:3]).astype("uint8")
    stack = [layers.Resizing(12, 20), layers.CenterCrop(8, 8), *(make() for make in COLOURS)]
    expected = masks.repeat(2, 1).repeat(2, 2)[:, 2:10, 6:14]
    for rows in (slice(None), 0):
        data = {"images": X[rows], "segmentation_masks": masks[rows]}
        for layer in stack:
            data = layer(data)
        np.testing.assert_array_equal(data["segmentation_masks"], expected[rows], strict=True)


def test_fit_recolours_and_resizes_the_images_but_not_the_values_of_their_targets(backend):
    def trained(x, y, augment=None):
        xpnet.seed(0)
        model = xpnet.Sequential([xpnet.Input((None, None, 3)), layers.Conv2D(3, 1)])
        model.compile(xpnet.optimizers.SGD(0.1), "mse", jit=backend.jit)
        model.fit(x, y, augment=augment, verbose=0)
        return model.get_weights()[0]

    x, brighter = X / 512, layers.RandomBrightness((0.5, 0.5), (0, 1))
    np.testing.assert_allclose(trained(x, x, [brighter]), trained(x + 0.5, x), atol=1e-5)
    large = x.repeat(2, 1).repeat(2, 2)[:, 2:10, 6:14]
    augment = [layers.Resizing(12, 20, "nearest"), brighter, layers.CenterCrop(8, 8)]
    np.testing.assert_allclose(trained(x, x, augment), trained(large + 0.5, large), atol=1e-5)


def test_a_model_with_them_is_saved_and_exported(tmp_path):
    stack = [layers.Resizing(8, 8), layers.CenterCrop(5, 6), *(make() for make in COLOURS)]
    model = xpnet.Sequential([xpnet.Input((6, 10, 3)), *stack, layers.Conv2D(2, 1)])
    model.save(tmp_path / "a.xpnet")
    loaded = xpnet.load(tmp_path / "a.xpnet")
    np.testing.assert_array_equal(loaded(X, training=True), model(X, training=True))
    xpnet.interop.to_onnx(model, tmp_path / "a.onnx")
    session = require("onnxruntime").InferenceSession(tmp_path / "a.onnx")
    (found,) = session.run(None, {session.get_inputs()[0].name: X})
    np.testing.assert_allclose(found, model.predict(X), atol=1e-3)
