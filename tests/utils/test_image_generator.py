"""`ImageDataGenerator`, against the one that Keras keeps for `tf.keras`."""

import importlib
import os

import numpy as np
import pytest

import xpnet
from numerics import require
from xpnet import layers
from xpnet.errors import DataError, ShapeError
from xpnet.graph.tracing import leaves
from xpnet.preprocessing.image import ImageDataGenerator

os.environ.setdefault("KERAS_BACKEND", "torch")
require("keras")
pd = require("pandas")
Theirs = importlib.import_module("keras.src.legacy.preprocessing.image").ImageDataGenerator
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Keras's use of SciPy.

X = np.random.default_rng(0).integers(0, 256, (10, 9, 9, 3)).astype("float32")
Y = np.arange(10) % 2


def assert_same_batches(ours, theirs):
    assert (len(ours), ours.n) == (len(theirs), theirs.n)
    for _ in range(len(ours) + 1):
        for mine, other in zip(leaves(next(ours)), leaves(next(theirs)), strict=True):
            np.testing.assert_allclose(mine, other, atol=2e-4, strict=True)


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("fill_mode", ["nearest", "constant", "reflect"])
@pytest.mark.parametrize(
    "how",
    [
        {"theta": 31},
        {"tx": 2, "ty": -1.3},
        {"theta": -20, "tx": 1.2, "ty": 2.7, "shear": 15, "zx": 1.4, "zy": 0.7},
        {"theta": 11, "flip_horizontal": True, "channel_shift_intensity": 40},
        {"flip_vertical": True},
    ],
    ids=str,
)
def test_a_transform_gives_the_pixels_of_keras(how, fill_mode, order):
    options = {"fill_mode": fill_mode, "cval": 7, "interpolation_order": order}
    ours, theirs = (k(**options).apply_transform(X[0], how) for k in (ImageDataGenerator, Theirs))
    np.testing.assert_allclose(ours, theirs, atol=1e-3, strict=True)


@pytest.mark.parametrize("offset", [0, -100])
@pytest.mark.parametrize("factor", [0.4, 1.5])
def test_brightness_is_that_of_keras_without_rounding(factor, offset):
    x, how = X[0] + offset, {"brightness": factor}
    ours = ImageDataGenerator().apply_transform(x, how)
    np.testing.assert_allclose(ours, Theirs().apply_transform(x, how), atol=2.5)
    dim = ImageDataGenerator().apply_transform(X[0] / 255, how)
    np.testing.assert_allclose(dim, X[0] / 255 * factor, rtol=1e-6)


def test_wrap_repeats_the_image_and_turns_keep_the_centre():
    wide, maker = X[0, :5], ImageDataGenerator(fill_mode="wrap")
    np.testing.assert_allclose(maker.apply_transform(wide, {"tx": 2}), np.roll(wide, -2, 1))
    turned = maker.apply_transform(wide, {"theta": 180})
    np.testing.assert_allclose(turned, wide[::-1, ::-1], atol=1e-3)


def test_a_shift_of_the_width_is_sideways():
    rows = np.broadcast_to(np.arange(9.0)[:, None, None], (9, 9, 1))
    for name, same in ("width_shift_range", True), ("height_shift_range", False):
        assert np.allclose(ImageDataGenerator(**{name: [3]}).random_transform(rows), rows) == same


@pytest.mark.parametrize("shift", [0.25, 3, 2.5, [1, 4], [0.1, 0.5], 0], ids=str)
def test_draws_have_the_distribution_of_keras(shift):
    options = {
        "rotation_range": 30,
        "shear_range": 5,
        "zoom_range": 0.2,
        "channel_shift_range": 9,
        "horizontal_flip": True,
        "brightness_range": (0.5, 2),
        "width_shift_range": shift,
        "height_shift_range": shift,
    }
    ours, theirs = (
        pd.DataFrame([maker.get_random_transform((8, 8, 1), seed) for seed in range(1000)])
        for maker in (ImageDataGenerator(**options), Theirs(**options))
    )
    assert list(ours) == list(theirs)
    for name in ours:
        a, b = (np.sort(draws[name].to_numpy(float)) for draws in (ours, theirs))
        assert np.abs(a - b).mean() <= 0.06 * np.ptp(b), name
        assert np.ptp(a) == pytest.approx(np.ptp(b), rel=0.03), name


@pytest.mark.filterwarnings("ignore:This ImageDataGenerator specifies")
@pytest.mark.parametrize(
    "options",
    [
        {"preprocessing_function": np.square},
        {"featurewise_center": True},
        {"featurewise_center": True, "featurewise_std_normalization": True},
        {"samplewise_center": True, "samplewise_std_normalization": True},
        {"featurewise_center": True, "zca_whitening": True, "zca_epsilon": 0.1},
    ],
    ids=lambda options: list(options)[-1],
)
def test_scaling_is_that_of_keras(options):
    given = X.copy()
    makers = [kind(rescale=1 / 255, **options) for kind in (ImageDataGenerator, Theirs)]
    for maker in makers:
        maker.fit(given)
    ours, theirs = (maker.flow(given, shuffle=False)[0] for maker in makers)
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=2e-4, strict=True)
    np.testing.assert_array_equal(given, X)


@pytest.mark.parametrize("subset", [None, "training", "validation"])
def test_flow_gives_the_batches_of_keras(subset):
    arguments = (X, np.arange(10.0)), Y, 3, False, None if subset else np.arange(10) / 10
    makers = (kind(validation_split=0.25) for kind in (ImageDataGenerator, Theirs))
    ours, theirs = (maker.flow(*arguments, subset=subset) for maker in makers)
    assert_same_batches(ours, theirs)
    np.testing.assert_array_equal(ours.y, theirs.y)


def test_weights_stay_with_their_rows_in_a_subset():
    maker, rows = ImageDataGenerator(validation_split=0.2), np.arange(10) / 10
    _, y, weights = next(maker.flow(X, rows, sample_weight=rows, subset="training"))
    assert y.tolist() == weights.tolist()


@pytest.fixture
def folder(tmp_path):
    for n, image in enumerate(X):
        path = tmp_path / ("dog" if n % 3 else "cat") / ("inner" if n == 4 else "") / f"{n}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        xpnet.utils.save_img(path, image, scale=False)
    return tmp_path


@pytest.mark.parametrize("class_mode", ["categorical", "binary", "sparse", "input", None])
@pytest.mark.parametrize(
    "options",
    [{}, {"subset": "training", "classes": ["dog", "cat"]}, {"subset": "validation"}],
    ids=str,
)
def test_a_folder_gives_the_batches_of_keras(folder, class_mode, options):
    ours, theirs = (
        kind(rescale=0.5, validation_split=0.4).flow_from_directory(
            str(folder), (6, 4), class_mode=class_mode, batch_size=3, shuffle=False, **options
        )
        for kind in (ImageDataGenerator, Theirs)
    )
    assert_same_batches(ours, theirs)
    names = "filenames filepaths classes labels class_indices num_classes samples image_shape"
    for name in names.split():
        np.testing.assert_equal(getattr(ours, name), getattr(theirs, name))


@pytest.mark.parametrize(
    "options",
    [
        {"weight_col": "a"},
        {"class_mode": "binary", "subset": "training"},
        {"class_mode": "sparse", "classes": ["dog"]},
        {"y_col": "tags"},
        {"y_col": "tags", "classes": ["dog", "0"], "subset": "validation"},
        {"class_mode": "raw", "y_col": ["a", "b"]},
        {"class_mode": "multi_output", "y_col": ["a", "b"], "color_mode": "grayscale"},
        {"class_mode": None, "y_col": None},
    ],
    ids=str,
)
def test_a_table_gives_the_batches_of_keras(folder, options):
    paths = ["cat/lost.png", *(str(p.relative_to(folder)) for p in sorted(folder.rglob("*.png")))]
    table = pd.DataFrame({"filename": paths, "class": [path[:3] for path in paths]})
    table["a"], table["b"] = np.arange(11, dtype="float32"), np.ones(11)
    table["tags"] = [[path[:3], str(n % 3)] for n, path in enumerate(paths)]
    flows = []
    for kind in ImageDataGenerator, Theirs:
        with pytest.warns(UserWarning, match="lost.png|1 invalid"):
            flows.append(
                kind(validation_split=0.4).flow_from_dataframe(
                    table, str(folder), target_size=(5, 5), batch_size=4, shuffle=False, **options
                )
            )
    assert_same_batches(*flows)
    for name in "filenames", "classes", "class_indices":
        assert getattr(flows[0], name, None) == getattr(flows[1], name, None)


def test_masks_follow_their_images_and_each_pass_is_new():
    maker = ImageDataGenerator(rotation_range=40, horizontal_flip=True)
    images, masks = maker.flow(X, np.arange(10), seed=1), maker.flow(X[..., :1], seed=1)
    (first, rows), (second, later) = passes = next(images), next(images)
    for x, _ in passes:
        np.testing.assert_allclose(x[..., :1], next(masks))
    assert sorted(rows) == sorted(later) == list(range(10)) != rows.tolist() != later.tolist()
    assert not np.allclose(first[rows.argsort()], second[later.argsort()])


def classifier():
    xpnet.seed(0)
    model = xpnet.Sequential([xpnet.Input((9, 9, 3)), layers.Flatten(), layers.Dense(2)])
    model.compile("sgd", "crossentropy", jit=False)
    return model


@pytest.mark.parametrize(("steps", "taken"), [(None, 6), (2, 4), (3, 6), (5, 10)])
def test_a_model_reads_each_batch_once(steps, taken):
    flow, model = ImageDataGenerator(rescale=1 / 255).flow(X, Y, 4, shuffle=False), classifier()
    history = model.fit(flow, epochs=2, steps_per_epoch=steps, validation_data=flow, verbose=0)
    assert model.optimizer.iterations == taken
    assert history.history["val_loss"][-1] == pytest.approx(model.evaluate(X / 255, Y)[0], 1e-4)
    np.testing.assert_allclose(model.predict(flow), model.predict(X / 255), atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [{}, {"steps": 2}, {"callbacks": [xpnet.callbacks.Callback()]}],
    ids=lambda o: "".join(o),
)
def test_predictions_are_in_the_order_of_the_rows_or_refused(options):
    model, maker = classifier(), ImageDataGenerator(rescale=1 / 255)
    with pytest.raises(DataError, match="shuffle=False"):
        model.predict(maker.flow(X, Y, 5), **options)
    ordered = model.predict(maker.flow(X, Y, 5, shuffle=False), **options)
    np.testing.assert_allclose(ordered, model.predict(X / 255), atol=1e-5)


@pytest.mark.parametrize("forget_order", [False, True])
def test_shuffling_can_be_switched_off_later(forget_order):
    model, flow = classifier(), ImageDataGenerator(rescale=1 / 255).flow(X, Y, 4)
    flow.shuffle = False
    if forget_order:
        flow.index_array = None
    np.testing.assert_allclose(model.predict(flow), model.predict(X / 255), atol=1e-5)
    assert flow.index_array.tolist() == list(range(10))


@pytest.mark.parametrize("kept", [2**26, 100], ids=["small", "large"])
def test_validating_on_the_training_flow_scores_each_image_once(kept, monkeypatch):
    monkeypatch.setattr("xpnet.training.loaders._KEPT_BYTES", kept)
    model, flow = classifier(), ImageDataGenerator(rescale=1 / 255).flow(X, Y, 2)
    history = model.fit(flow, epochs=2, validation_data=flow, verbose=0).history
    assert history["val_loss"][-1] == pytest.approx(model.evaluate(X / 255, Y)[0], 1e-4)


@pytest.mark.parametrize("shared", [False, True], ids=["subset", "the training flow"])
@pytest.mark.parametrize("steps", [None, 2])
def test_a_large_flow_to_validate_on_gets_the_same_changes_each_epoch(steps, shared, monkeypatch):
    monkeypatch.setattr("xpnet.training.loaders._KEPT_BYTES", 100)
    maker = ImageDataGenerator(rescale=1 / 255, rotation_range=30, validation_split=0.5)
    rest, held = (maker.flow(X, Y, 2, subset=name) for name in ("training", "validation"))
    model, held = classifier(), rest if shared else held
    model.optimizer.learning_rate = 0.0
    history = model.fit(rest, epochs=3, validation_data=held, validation_steps=steps, verbose=0)
    assert len({*history.history["val_loss"]}) == 1 < len({*history.history["loss"]})


def test_a_checkpoint_resumes_the_order_and_the_changes(tmp_path):
    def trained(epochs, **options):
        model, maker = classifier(), ImageDataGenerator(rescale=1 / 255, rotation_range=30)
        model.fit(maker.flow(X, Y, 4), epochs=epochs, verbose=0, **options)
        return model.get_weights()[0]

    trained(2, checkpoint=tmp_path)
    np.testing.assert_array_equal(trained(4, checkpoint=tmp_path), trained(4))


def test_changed_images_can_be_saved(tmp_path):
    flow = ImageDataGenerator().flow(X[:1], save_to_dir=tmp_path / "new", save_prefix="cat")
    next(flow), flow.next()
    assert len(list(tmp_path.glob("new/cat_0_*.png"))) == 2


def test_mistakes_are_named(folder):
    maker = ImageDataGenerator(validation_split=0.2)
    with pytest.raises(ShapeError, match="grey images"):
        maker.flow(X[..., 0])
    with pytest.raises(ShapeError, match="y has 3 rows"):
        maker.flow(X, Y[:3])
    with pytest.raises(DataError, match="only one subset has the class 1"):
        maker.flow(X, np.sort(Y), subset="training")
    with pytest.raises(DataError, match="no images"):
        ImageDataGenerator().flow(X, subset="validation")
    with pytest.raises(DataError, match="no subfolders"):
        maker.flow_from_directory(folder / "cat")
    with pytest.raises(DataError, match="not 'cow'"):
        maker.flow_from_directory(folder, classes=["cow"])
    with pytest.raises(DataError, match="needs 2 classes"):
        maker.flow_from_directory(folder, classes=["cat", "dog", "."], class_mode="binary")
    with pytest.raises(DataError, match="astype"):
        maker.flow_from_dataframe({"filename": ["cat/0.png"], "class": [1]}, folder)
    with pytest.warns(UserWarning, match="no mean yet"):
        ImageDataGenerator(featurewise_center=True).flow(X)[0]
