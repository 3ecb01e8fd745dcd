import collections

import numpy as np
import pytest

import xpnet
from numerics import require, run, sample
from xpnet import layers

IMAGE = sample((5, 4, 2))
COPIES = np.stack([IMAGE] * 600)


def training(backend, layer, x=COPIES):
    layer(x[:1], training=False)
    return run(backend, lambda x: layer(x, training=True), x)


def shifted(down, right):
    return np.roll(IMAGE, (down, right), (0, 1))


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda: layers.RandomFlip("horizontal"), [IMAGE, IMAGE[:, ::-1]]),
        (layers.RandomFlip, [IMAGE[::a, ::b] for a in (1, -1) for b in (1, -1)]),
        (
            lambda: layers.RandomCrop(3, 3),
            [IMAGE[a : a + 3, b : b + 3] for a in range(3) for b in range(2)],
        ),
        (
            lambda: layers.RandomTranslation((0, 0.2), (-0.25, 0), "wrap", "nearest"),
            [shifted(a, b) for a in (0, 1) for b in (-1, 0)],
        ),
    ],
)
def test_each_image_gets_one_of_the_options_evenly(backend, make, options):
    counts = collections.Counter(image.tobytes() for image in training(backend, make()))
    assert set(counts) == {option.tobytes() for option in options}
    assert min(counts.values()) > 0.7 * len(COPIES) / len(options)


def test_translation_matches_scipy(backend):
    shift = require("scipy.ndimage").shift
    modes = {
        "reflect": "reflect",
        "wrap": "grid-wrap",
        "nearest": "nearest",
        "constant": "grid-constant",
    }
    made = [
        layers.RandomTranslation((0.25, 0.25), (-0.625, -0.625), m, fill_value=3) for m in modes
    ]
    found = run(backend, lambda x: [layer(x, training=True) for layer in made], COPIES[:2])
    for images, mode in zip(found, modes.values(), strict=True):
        expected = shift(IMAGE, (1.25, -2.5, 0), order=1, mode=mode, cval=3)
        np.testing.assert_allclose(images[1], expected, atol=1e-6, err_msg=mode)


def test_draws_are_the_same_everywhere_and_off_at_inference(backend):
    def model(where):
        xpnet.seed(3)
        stack = [
            layers.RandomFlip(),
            layers.RandomTranslation(0.3, 0.3, seed=1),
            layers.RandomCrop(3, 2),
            layers.SpatialDropout2D(0.5),
            layers.GaussianNoise(0.1),
        ]
        return xpnet.Sequential([xpnet.Input(IMAGE.shape), *stack], backend=where)

    here, expected = model(backend.backend), model("numpy")(COPIES, training=True)
    np.testing.assert_allclose(training(backend, here), expected, atol=1e-5)
    assert not np.allclose(training(backend, here), expected, atol=0.1)
    np.testing.assert_array_equal(here.predict(COPIES[:4]), COPIES[:4, 1:4, 1:3])


def test_spatial_dropout_drops_channels_and_noise_has_its_spread(backend):
    gains = training(backend, layers.SpatialDropout2D(0.25), np.ones_like(COPIES))
    assert (gains == gains[:, :1, :1]).all()
    assert ((gains == 0).mean(), gains.max()) == pytest.approx((0.25, 4 / 3), abs=0.04)
    noise = training(backend, layers.GaussianNoise(0.5)) - COPIES
    assert (noise.mean(), noise.std()) == pytest.approx((0, 0.5), abs=0.015)
