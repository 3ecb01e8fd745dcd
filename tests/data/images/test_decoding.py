import numpy as np
import pytest
from PIL import Image

from xpnet.data import ImageFolder, ImagePreprocessing
from xpnet.errors import DataError, ShapeError

STORED = np.arange(24, dtype=np.uint8).reshape(4, 6) * 10  # 6 wide, 4 high.
UPRIGHT = {
    1: STORED,
    2: STORED[:, ::-1],
    3: STORED[::-1, ::-1],
    4: STORED[::-1],
    5: STORED.T,
    6: STORED[::-1].T,
    7: STORED[::-1, ::-1].T,
    8: STORED.T[::-1],
}


def read(raw, size, channels=3, crop=None):
    rows = ImagePreprocessing(size, channels, crop).numbers(raw)
    return rows.take(np.arange(len(rows)))


@pytest.mark.parametrize("suffix", ["png", "tiff", "jpg"])
@pytest.mark.parametrize("orientation", UPRIGHT)
def test_exif_orientation_is_applied(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    (tmp_path / "a").mkdir()
    Image.fromarray(STORED).save(tmp_path / "a" / f"1.{suffix}", exif=exif, quality=100)
    x = ImageFolder(tmp_path).x
    assert x.shape == (1, *UPRIGHT[orientation].shape, 1)
    np.testing.assert_allclose(x.take([0])[0, ..., 0].astype(int), UPRIGHT[orientation], atol=2)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("a.png", np.uint16(13107)),
        ("a.tif", np.uint16(13107)),
        ("a.pgm", np.uint16(13107)),
        ("a.tif", np.float32(0.2)),
    ],
)
def test_deep_images_are_scaled_and_not_clipped(tmp_path, name, value):
    Image.fromarray(np.full((2, 2), value)).save(tmp_path / name)
    assert (read(tmp_path / name, 2) / 255 == 0.2).all()


def test_deep_images_go_to_the_nearest_level(tmp_path):
    levels = np.float32([[0.4, 0.6], [254.4, 254.6]])
    Image.fromarray(levels / 255).save(tmp_path / "a.tif")
    assert read(tmp_path / "a.tif", 2, 1).ravel().tolist() == [0, 1, 254, 255]


def test_floats_beyond_white_are_refused(tmp_path):
    Image.fromarray(np.full((2, 2), 300, np.float32)).save(tmp_path / "a.tif")
    with pytest.raises(DataError, match=r"a\.tif.*300.*outside 0 to 1"):
        read(tmp_path / "a.tif", 2)


@pytest.mark.parametrize("name", ["a.png", "a.gif"])
def test_palettes_are_expanded_and_transparency_is_white(tmp_path, name):
    image = Image.frombytes("P", (3, 1), bytes([0, 1, 2]))
    image.putpalette([200, 10, 20, 0, 0, 0, 1, 2, 250])
    image.save(tmp_path / name, transparency=1)
    assert read(tmp_path / name, (1, 3))[0, 0].tolist() == [[200, 10, 20], [255] * 3, [1, 2, 250]]


@pytest.mark.parametrize(
    ("mode", "colour", "expected"),
    [
        ("RGBA", (255, 0, 0, 51), (255, 204, 204)),
        ("LA", (0, 51), (204, 204, 204)),
        ("1", 1, (255, 255, 255)),
        ("CMYK", (255, 0, 0, 0), (0, 255, 255)),
    ],
)
def test_modes(tmp_path, mode, colour, expected):
    Image.new(mode, (5, 3), colour).save(tmp_path / "a.tif")
    assert (read(tmp_path / "a.tif", 2) == expected).all()
    assert (abs(read(tmp_path / "a.tif", 2, 1) - np.dot(expected, [0.299, 0.587, 0.114])) < 1).all()


def test_stretching_keeps_the_edges_and_cropping_the_middle():
    wide = np.zeros((8, 32), np.uint8)
    wide[:, 8:24] = 200
    assert read([wide], 8, 1)[0, 0, [0, 4, 7], 0].tolist() == pytest.approx([0, 200, 0], abs=5)
    assert (read([wide], 8, 1, crop=1) == 200).all()


def test_a_crop_has_the_proportions_of_the_size():
    square = np.random.default_rng(0).integers(0, 256, (8, 8), np.uint8)
    np.testing.assert_array_equal(read([square], (4, 8), 1, crop=1)[0, ..., 0], square[2:6])
    np.testing.assert_array_equal(read([square], (4, 2), 1, crop=0.5)[0, ..., 0], square[2:6, 3:5])


def test_a_large_jpeg_matches_a_full_decode(tmp_path):
    Image.radial_gradient("L").resize((1600, 1200)).save(tmp_path / "a.jpg")
    with Image.open(tmp_path / "a.jpg") as image:
        expected = np.asarray(image.resize((32, 32), Image.BICUBIC), int)
    assert abs(read(tmp_path / "a.jpg", 32, 1)[0, ..., 0] - expected).max() <= 2


def test_every_way_to_pass_pictures(tmp_path):
    colours = np.random.default_rng(0).integers(0, 256, (2, 4, 6, 3), np.uint8)
    images, paths = list(map(Image.fromarray, colours)), [tmp_path / "a.png", tmp_path / "b.PNG"]
    for image, path in zip(images, paths, strict=True):
        image.save(path)
    for raw in (tmp_path, paths, np.array(list(map(str, paths))), images, [colours[0], paths[1]]):
        np.testing.assert_array_equal(read(raw, (4, 6)), colours)
    np.testing.assert_array_equal(read(colours, 2), read(paths, 2))
    assert ImagePreprocessing((4, 6)).numbers(colours) is colours


def test_wrong_inputs_are_named(tmp_path):
    numbers = ImagePreprocessing(8).numbers
    with pytest.raises(DataError, match=r"no file or folder .*gone\.png"):
        numbers(tmp_path / "gone.png")
    with pytest.raises(DataError, match="no images in"):
        numbers(tmp_path)
    with pytest.raises(DataError, match="Row 1 of x is a float"):
        numbers([Image.new("L", (1, 1)), np.nan])
    with pytest.raises(ShapeError, match=r"\(2, 3, 8, 8\).*\(8, 8, 3\)"):
        numbers(np.zeros((2, 3, 8, 8), np.uint8))
    with pytest.raises(DataError, match=r"(?i)nan"):
        numbers(np.full((1, 8, 8, 3), np.nan))
    with pytest.raises(DataError, match="0 to 255"):
        numbers(np.full((1, 8, 8, 3), 0.5))


@pytest.mark.parametrize("options", [{"size": 0}, {"channels": 2}, {"crop": 1.5}, {"crop": 0}])
def test_wrong_settings_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ImagePreprocessing(**{"size": 8} | options)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("crop", 1.5, "up to 1"),
        ("crop", 0, "crop"),
        ("shape", (8, 8), "height, width, channels"),
        ("shape", (8, 0, 3), "size"),
        ("shape", (8, 8, 2), "channels"),
    ],
)
def test_wrong_settings_are_refused_when_assigned_later(name, value, words):
    preprocessing = ImagePreprocessing(8, crop=0.5)
    with pytest.raises(ValueError, match=words):
        setattr(preprocessing, name, value)
    assert (preprocessing.shape, preprocessing.crop) == ((8, 8, 3), 0.5)


def test_settings_that_are_assigned_later_take_effect():
    preprocessing = ImagePreprocessing(8, crop=0.5)
    preprocessing.shape, preprocessing.crop = [1, 4, 1], None
    row = np.uint8([[10, 20, 30, 40]])
    assert np.asarray(preprocessing.numbers([row])).tolist() == [row[..., None].tolist()]


def test_numpy_takes_decoded_pictures():
    pictures = [Image.new("L", (3, 3), level) for level in (7, 200)]
    pixels = np.asarray(ImagePreprocessing(2, 1).numbers(pictures), np.float32)
    assert (pixels.shape, pixels[:, 0, 0, 0].tolist()) == ((2, 2, 2, 1), [7, 200])
