"""Deep images keep their contrast and transparent ones their strokes, in training and later."""

import json
import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import xpnet
from xpnet import layers
from xpnet.data import ImageFolder, ImagePreprocessing
from xpnet.errors import DataError
from xpnet.storage.recorded import amend_record


def folder_of(root, images, suffix="png"):
    for n, pixels in enumerate(images):
        (root / "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / "ab"[n % 2] / f"{n}.{suffix}")
    return root


def ramp(low, high, dtype="u2"):
    return np.linspace(low, high, 256).round().astype(dtype).reshape(16, 16)


def pixels(preprocessing, raw):
    return np.asarray(preprocessing.numbers(raw)).astype(int).squeeze()


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_all_images_share_the_depth_of_the_brightest(tmp_path, bits, suffix):
    white = 2**bits - 1
    images = [ramp(0, 0.9 * white), ramp(0, 0.2 * white)]
    x = np.asarray(ImageFolder(folder_of(tmp_path, images, suffix)).x)
    assert_allclose(x[..., 0], np.divide(images, white) * 255, atol=0.51)


@pytest.mark.parametrize(("low", "high", "dtype"), [(29000, 31000, "u2"), (-1024, 3071, "i4")])
def test_a_narrow_or_signed_range_is_spread_out(tmp_path, low, high, dtype):
    x = np.asarray(ImageFolder(folder_of(tmp_path, [ramp(low, high, dtype)] * 2, "tif")).x)
    assert_allclose(x[0].ravel(), np.arange(256), atol=1)


def test_a_hot_pixel_does_not_darken_the_rest(tmp_path):
    image = np.tile(ramp(0, 4095), (8, 8))
    image[0, 0] = 65535
    assert ImageFolder(folder_of(tmp_path, [image] * 2)).preprocessing.levels == (0, 4095)


def write_png(path, values):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


def write_tiff(path, values, order, deflate):
    data = values.astype(f"{order}u2").tobytes()
    data = zlib.compress(data) if deflate else data
    tags = {256: values.shape[1], 257: len(values), 258: 16, 259: 8 if deflate else 1, 262: 2}
    tags |= {273: 8 + 2 + 12 * 9 + 4, 277: 3, 278: len(values), 279: len(data)}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, n, 0) for tag, n in tags.items())
    start = {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HIH", 42, 8, len(tags))
    path.write_bytes(start + entries + bytes(4) + data)


WRITERS = {
    "rgb.png": write_png,
    "rgba.png": lambda path, v: write_png(path, np.dstack([v, np.full(v.shape[:2], 65535)])),
    "little.tif": lambda path, v: write_tiff(path, v, "<", False),
    "big.tif": lambda path, v: write_tiff(path, v, ">", False),
    "deflated.tif": lambda path, v: write_tiff(path, v, ">", True),
}


@pytest.mark.parametrize("name", WRITERS)
def test_twelve_bit_colour_keeps_its_levels(tmp_path, name):
    values = np.random.default_rng(0).integers(0, 4096, (5, 7, 3))
    (tmp_path / "a").mkdir()
    WRITERS[name](path := tmp_path / "a" / name, values)
    preprocessing = ImageFolder(tmp_path).preprocessing
    assert_allclose(pixels(preprocessing, path), values / 4095 * 255, atol=0.51)
    with Image.open(path) as image:
        for _ in range(2):
            assert_allclose(pixels(preprocessing, image), values / 4095 * 255, atol=0.51)


def test_test_images_get_the_levels_of_the_training_images(tmp_path):
    folder_of(tmp_path / "train", [ramp(0, 4095)] * 2)
    folder_of(tmp_path / "test", [ramp(0, 1023)] * 2)
    assert np.asarray(ImageFolder.train_test(tmp_path)[1].x).max() == round(1023 / 4095 * 255)


def test_an_image_of_another_depth_is_refused_and_a_bright_one_is_clipped():
    preprocessing = ImagePreprocessing(16, 1, levels=(0, 4095))
    assert (pixels(preprocessing, Image.fromarray(ramp(4095, 5000))) == 255).all()
    with pytest.raises(DataError, match="0 to 65535, far outside the levels 0 to 4095"):
        pixels(preprocessing, Image.fromarray(ramp(0, 65535)))


def strokes(colour):
    image = np.zeros((16, 16, 4), "u1")
    image[4:7] = colour, colour, colour, 255
    return image


@pytest.mark.parametrize(("colour", "behind"), [(255, 0), (240, 0), (0, 255), (128, 255)])
def test_strokes_show_on_their_background(tmp_path, colour, behind):
    expected = np.where(strokes(colour)[..., 3:], colour, behind).repeat(3, axis=2)
    assert_array_equal(
        ImageFolder(folder_of(tmp_path, [strokes(colour)] * 2)).x.take([0])[0], expected
    )
    assert_array_equal(pixels(ImagePreprocessing(16), [strokes(colour)]), expected)


def test_a_white_shape_with_an_outline_stays_on_white():
    image = strokes(255)
    image[4:7, 0, :3] = 0
    assert (pixels(ImagePreprocessing(16), [image])[0] == 255).all()


def model_with(preprocessing):
    model = xpnet.Sequential([layers.Input(preprocessing.shape), layers.Flatten()])
    model.preprocessing = preprocessing
    return model


def test_a_saved_model_reads_as_it_did(tmp_path):
    model_with(ImagePreprocessing(16, 1, levels=(0, 4095))).save(tmp_path / "m.xpnet")
    found = xpnet.load(tmp_path / "m.xpnet").predict([Image.fromarray(ramp(0, 4095)), strokes(255)])
    assert_array_equal(found, [np.arange(256), strokes(255)[..., 3].ravel()])


def test_a_file_that_names_no_levels_or_background_has_16_bits_and_white(tmp_path):
    amend_record(preprocessing := ImagePreprocessing(16, 1, background="white"), kwargs={})
    model_with(preprocessing).save(tmp_path / "m.xpnet")
    found = xpnet.load(tmp_path / "m.xpnet").predict([Image.fromarray(ramp(0, 4095)), strokes(255)])
    assert (found[0].max(), found[1].min()) == (round(4095 / 65535 * 255), 255)
    assert "background" not in json.dumps(model_with(ImagePreprocessing(16, 1)).outline())


def test_automatic_training_keeps_the_levels(tmp_path):
    root = folder_of(tmp_path, [ramp(n, 4095 - 3000 * (n % 2)) for n in range(10)])
    result = xpnet.auto.train(root, epochs=1, verbose=0)
    assert result.model.preprocessing.levels == (0, 4095)
    assert any("4095 as white" in note for note in result.notes)


def test_a_model_with_other_levels_says_how_to_set_them(tmp_path):
    folder = ImageFolder(folder_of(tmp_path, [ramp(0, 4095)] * 2))
    with pytest.warns(UserWarning, match=r"preprocessing\.levels = \(0, 4095\)"):
        ImagePreprocessing(16, 1).numbers(folder.x)


@pytest.mark.parametrize("options", [{"levels": 4095}, {"levels": (5, 5)}, {"background": "red"}])
def test_wrong_settings_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ImagePreprocessing(8, **options)
