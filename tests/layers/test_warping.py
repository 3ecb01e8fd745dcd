import numpy as np
import pytest

import xpnet
from xpnet import layers

IMAGES = np.random.default_rng(0).random((3, 7, 10, 2), "float32")
MODES = {
    "reflect": "reflect",
    "wrap": "grid-wrap",
    "nearest": "nearest",
    "constant": "grid-constant",
}


def in_training(backend, layer, images=IMAGES):
    step = backend.prepare(lambda x: layer(x, training=True))
    return backend.to_numpy(step(backend.float32(images)))


@pytest.mark.parametrize("mode", MODES)
def test_a_turn_matches_scipy(backend, mode):
    from scipy import ndimage

    layer = layers.RandomRotation((0.1, 0.1), mode, fill_value=0.5)
    expected = ndimage.rotate(IMAGES, 36, (1, 2), False, order=1, mode=MODES[mode], cval=0.5)
    np.testing.assert_allclose(in_training(backend, layer), expected, atol=1e-5)


@pytest.mark.parametrize(("interpolation", "order"), [("bilinear", 1), ("nearest", 0)])
def test_a_zoom_matches_scipy(backend, interpolation, order):
    from scipy import ndimage

    layer = layers.RandomZoom((0.3, 0.3), (-0.27, -0.27), interpolation=interpolation)
    scale, centre = np.array([1, 1.3, 0.73, 1]), np.array([0, 3, 4.5, 0])
    expected = ndimage.affine_transform(
        IMAGES, np.diag(scale), centre - scale * centre, order=order, mode="reflect"
    )
    np.testing.assert_allclose(in_training(backend, layer), expected, atol=1e-5)


@pytest.mark.parametrize("kind", [layers.RandomRotation, layers.RandomZoom])
def test_each_image_has_its_own_draw_and_only_in_training(backend, kind):
    copies = np.repeat(IMAGES[:1], 3, axis=0)
    assert len(np.unique(in_training(backend, kind(0.2), copies), axis=0)) == 3
    np.testing.assert_array_equal(xpnet.Sequential([kind(0.2)]).predict(copies), copies)
