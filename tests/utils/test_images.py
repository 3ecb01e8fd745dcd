"""The image helpers, against Keras's."""

import io
import os
import tempfile

import numpy as np
import pytest
from PIL import Image

import xpnet
from numerics import require
from xpnet import layers, utils
from xpnet.errors import DataError, ShapeError

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(256, size=(9, 14, 3), dtype=np.uint8)


@pytest.fixture
def keras():
    os.environ.setdefault("KERAS_BACKEND", "torch")
    return require("keras")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"color_mode": "grayscale"},
        {"color_mode": "rgba", "target_size": (4, 20)},
        {"target_size": (5, 5, 3), "interpolation": "bicubic"},
        {"target_size": (5, 4), "interpolation": "lanczos", "keep_aspect_ratio": True},
    ],
)
@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.gif"])
def test_load_img_gives_the_pixels_of_keras(keras, tmp_path, name, options):
    Image.fromarray(PIXELS).save(path := tmp_path / name)
    expected = keras.utils.img_to_array(keras.utils.load_img(path, **options))
    for source in (path, str(path), io.BytesIO(path.read_bytes())):
        found = utils.img_to_array(utils.load_img(source, **options))
        np.testing.assert_array_equal(found, expected, strict=True)


def test_load_img_turns_scales_and_fills_as_image_folder_does(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(PIXELS).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(np.full((2, 2), 13107, np.uint16)).save(tmp_path / "deep.png")
    Image.fromarray(np.uint8([[[0, 0, 0, 0], [0, 0, 0, 255]]])).save(tmp_path / "ink.png")
    np.testing.assert_array_equal(utils.load_img(tmp_path / "turned.png"), np.rot90(PIXELS, -1))
    assert np.unique(utils.load_img(tmp_path / "deep.png")).tolist() == [51]
    assert np.unique(utils.load_img(tmp_path / "deep.png", "grayscale")).tolist() == [13107]
    assert np.asarray(utils.load_img(tmp_path / "ink.png"))[0, :, 0].tolist() == [255, 0]
    (tmp_path / "text.png").write_text("no picture")
    with pytest.raises(DataError, match=r"text\.png.*not a JPEG"):
        utils.load_img(tmp_path / "text.png")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("scale", [True, False])
def test_arrays_become_the_images_of_keras(keras, tmp_path, channels, scale):
    x = RNG.uniform(20, 200, (5, 7, channels))
    expected = keras.utils.array_to_img(x, scale=scale)
    utils.save_img(tmp_path / "a.PNG", x, scale=scale)
    first = utils.array_to_img(np.moveaxis(x, -1, 0), "channels_first", scale)
    for image in (utils.array_to_img(x, scale=scale), first, Image.open(tmp_path / "a.PNG")):
        np.testing.assert_array_equal(image, expected, strict=True)


def test_saving_clips_and_a_failure_keeps_the_earlier_file(tmp_path):
    path = tmp_path / "a.jpg"
    assert np.ravel(utils.array_to_img([[[-5, 9, 300]]], scale=False)).tolist() == [0, 9, 255]
    utils.save_img(path, RNG.random((5, 7, 4)), quality=90)
    before = path.read_bytes()
    with pytest.raises(OSError, match="mode I"):
        utils.save_img(path, np.full((2, 2, 1), 999), scale=False)
    with pytest.raises(ShapeError, match=r"x\[0\]"):
        utils.save_img(path, PIXELS[None])
    assert (path.read_bytes(), Image.open(path).format) == (before, "JPEG")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for n in range(14):
        inner = root / ("cat", "dog", "dog/young")[n % 3]
        inner.mkdir(parents=True, exist_ok=True)
        pixels = RNG.integers(256, size=(8 + n, 20 - n, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(inner / f"z{n}.png")
    return root


def read(folder, **options):
    return utils.image_dataset_from_directory(folder, image_size=(6, 8), batch_size=4, **options)


def test_a_seed_gives_the_files_and_the_split_of_keras(keras, folder):
    from keras.src.utils import dataset_utils  # Its public function needs TensorFlow.

    paths, labels, names = dataset_utils.index_directory(folder, "inferred", (".png",), seed=7)
    train, held = read(folder, seed=7, validation_split=0.3, subset="both")
    assert (train.file_paths, held.file_paths) == (paths[:10], paths[10:])
    assert train.class_names == held.class_names == names
    assert read(folder, seed=7, validation_split=0.3, subset="validation").file_paths == paths[10:]
    x, y = next(held.as_numpy_iterator())
    np.testing.assert_array_equal(y, labels[10:], strict=True)
    for image, path in zip(x, held.file_paths, strict=True):
        whole = keras.utils.img_to_array(keras.utils.load_img(path))
        expected = keras.ops.convert_to_numpy(keras.ops.image.resize(whole, (6, 8)))
        np.testing.assert_allclose(image, expected, atol=1e-3, strict=True)


def test_a_subset_that_is_read_in_order_has_the_same_files(folder):
    train, held = read(folder, seed=7, validation_split=0.3, subset="both")
    for name, shuffled in (("training", train), ("validation", held)):
        in_order = read(folder, seed=7, validation_split=0.3, subset=name, shuffle=False)
        assert in_order.file_paths == sorted(shuffled.file_paths, key=os.path.split)
    with pytest.raises(ValueError, match="Pass a seed"):
        read(folder, validation_split=0.3, subset="validation", shuffle=False)


def test_a_shuffle_may_keep_its_order():
    rows = utils.split_dataset(np.arange(50), 40)[0].shuffle(9, reshuffle_each_iteration=False)
    assert list(rows) == list(rows) != sorted(rows) == list(range(40))


def test_load_img_reads_anything_with_the_methods_of_a_file():
    with tempfile.NamedTemporaryFile() as file:
        utils.save_img(file, np.full((2, 3, 3), 7), file_format="png", scale=False)
        file.seek(0)
        assert utils.img_to_array(utils.load_img(file)).tolist() == [[[7] * 3] * 3] * 2


def test_borders_are_added_after_resizing(tmp_path):
    Image.fromarray(np.full((10, 30), 200, np.uint8)).save(tmp_path / "a.png")
    (x,) = read(tmp_path, labels=None, pad_to_aspect_ratio=True).as_numpy_iterator()
    np.testing.assert_allclose(x[0, :, 0, 0], [0, 200, 200, 0, 0, 0], atol=1e-3)


def test_each_kind_of_label(folder):
    def first(**options):
        return next(read(folder, shuffle=False, **options).as_numpy_iterator())

    assert first(label_mode="categorical")[1].tolist() == [[1, 0]] * 4
    assert first(label_mode="binary", class_names=["dog", "cat"])[1].tolist() == [[0.0]] * 4
    assert first(labels=list(range(14)))[1].tolist() == [0, 1, 2, 3]
    assert first(label_mode=None, color_mode="grayscale").shape == (4, 6, 8, 1)
    assert len(read(folder, class_names=["dog"]).file_paths) == 9
    assert len(read(folder / "cat", labels=None).file_paths) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation_split": 0.2, "subset": "training"}, "Pass a seed"),
        ({"validation_split": 0.2}, "together"),
        ({"validation_split": 0.01, "subset": "both", "seed": 0}, "none of the images"),
        ({"class_names": ["cow"]}, "no 'cow'"),
        ({"labels": [0]}, "1 labels for the 14"),
        ({"label_mode": "binary", "class_names": ["cat"]}, "needs 2 classes"),
        ({"interpolation": "smooth"}, "smooth"),
    ],
)
def test_wrong_arguments_are_named(folder, options, message):
    with pytest.raises((ValueError, DataError), match=message):
        read(folder, **options)


def order(dataset):
    return [int(label.numpy()) for _, y in dataset for label in y]


def test_passes_are_shuffled_but_take_and_skip_never_overlap(folder):
    numbered = read(folder, labels=list(range(14)))
    assert order(numbered) != order(numbered)
    head, rest, kept = numbered.take(1), numbered.skip(1), numbered.cache().prefetch(-1)
    assert (len(head), len(rest), numbered.cardinality().numpy()) == (1, 3, 4)
    for _ in range(3):
        assert sorted(order(head) + order(rest)) == list(range(14))
    assert order(kept) == order(kept) != list(range(14))
    assert order(kept.repeat(2)) == order(kept) * 2
    doubled = kept.unbatch().map(lambda x, y: (x, 2 * y)).batch(5, drop_remainder=True)
    assert order(doubled.map(lambda x, y: (x, y + 1))) == [2 * n + 1 for n in order(kept)[:10]]


def new_model():
    xpnet.seed(0)
    model = xpnet.Sequential([layers.Flatten(input_shape=(6, 8, 3)), layers.Dense(2)])
    model.compile("adam", "crossentropy", jit=False)
    return model


def test_a_model_trains_resumes_and_predicts_in_the_order_of_the_files(folder, tmp_path):
    def script(epochs, **options):
        model, data = new_model(), read(folder).map(lambda x, y: (x / 255, y))
        model.fit(data, epochs=epochs, validation_data=data.take(2), verbose=0, **options)
        return model, data

    script(1, checkpoint=tmp_path)
    (model, data), (unbroken, _) = script(3, checkpoint=tmp_path), script(3)
    np.testing.assert_array_equal(model.get_weights()[0], unbroken.get_weights()[0])
    unshuffled = read(folder, shuffle=False, label_mode=None)
    x = dict(zip(unshuffled.file_paths, unshuffled.unbatch(), strict=True))
    expected = model.predict(np.stack([x[path] / 255 for path in data.file_paths]))
    np.testing.assert_allclose(model.predict(data), expected, atol=1e-5)
    with pytest.raises(DataError, match=r"batch\(32\)"):
        model.fit(unshuffled.unbatch())
    with pytest.raises(DataError, match="never ends"):
        model.fit(data.repeat())
