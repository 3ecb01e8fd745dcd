import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import xpnet
from real_images import photo, weights_of
from xpnet import auto, layers
from xpnet.auto import image_models
from xpnet.data.lazy import Labelled
from xpnet.datasets import Dataset
from xpnet.errors import DataError, ShapeError

KINDS = {"=1+1": 1, "bag": 8, "coat": 4}  # Fashion-MNIST's trousers, bags and coats.


@pytest.fixture(scope="module")
def fashion():
    return xpnet.datasets.load("fashion-sample")


@pytest.fixture(scope="module")
def root(fashion, tmp_path_factory):
    root = tmp_path_factory.mktemp("clothes")
    for name, label in KINDS.items():
        for n, image in enumerate(fashion.x_train[fashion.y_train == label][:148]):
            (folder := root / ("test" if n < 20 else "train") / name).mkdir(
                parents=True, exist_ok=True
            )
            size = (28 + n % 3 - 1, 28)
            Image.fromarray(image[..., 0]).resize(size).save(
                folder / f"{n}.{['png', 'jpg'][n % 2]}"
            )
    return root


def test_a_folder_trains_and_the_saved_model_reads_files(root, tmp_path, capsys):
    result = auto.train(root, epochs=5, image_size=10)
    printed = capsys.readouterr()
    assert not printed.out and "Epoch 5/5" in printed.err
    assert result.scores["accuracy"] > 0.85 and result.baseline["accuracy"] == 1 / 3
    assert (result.training_rows, len(result.held_y)) == (384, 60)

    result.model.save(tmp_path / "m.xpnet")
    model = xpnet.load(tmp_path / "m.xpnet")
    assert auto.evaluate(model, root) == auto.evaluate(model, root / "test") == result.scores
    columns = auto.predict(model, root / "test")
    truth = [Path(file).parent.name for file in columns["file"]]
    assert np.mean(columns["prediction"] == truth) == result.scores["accuracy"]
    assert auto.predict(model, columns["file"][7])["prediction"] == columns["prediction"][7]
    with pytest.raises(DataError, match=r"'Ankle boot'.*not the model's"):
        auto.evaluate(model, "fashion-sample")


def test_a_data_set_trains(fashion):
    parts = fashion.x_train[:1536], fashion.y_train[:1536], fashion.x_test, fashion.y_test
    result = auto.train(Dataset("few", *parts, fashion.classes), epochs=3, image_size=10, verbose=0)
    assert result.scores["accuracy"] > 0.65
    assert auto.evaluate(result.model, "fashion-sample") == result.scores


def test_fine_tuning_learns_from_a_few_crops_and_keeps_the_statistics(tmp_path):
    weights_of(xpnet.applications.ResNet18)
    for name in ("chelsea.png", "coffee.png"):
        (tmp_path / name[:-4]).mkdir()
        with Image.open(photo(name)) as image:
            for n in range(10):
                image.crop((15 * n, 5 * n, 15 * n + 240, 250)).save(
                    tmp_path / name[:-4] / f"{n}.png"
                )
    result = auto.train(tmp_path, pretrained="resnet18", image_size=64, epochs=2, verbose=0)
    assert result.scores["accuracy"] == 1
    assert result.model.predict_classes(photo("chelsea.png")).tolist() == ["chelsea"]
    tuned, original = result.model.get_layer("resnet18"), xpnet.applications.ResNet18()
    for name, same in (("conv1", True), ("layer4.1.bn2", True), ("layer4.1.conv2", False)):
        pairs = zip(*(m.get_layer(name).get_weights() for m in (tuned, original)), strict=True)
        assert all(np.array_equal(*pair) for pair in pairs) == same


@pytest.mark.parametrize("count", [20, 1000])
def test_images_are_mirrored_unless_a_class_faces_one_way(fashion, count):
    x = fashion.x_train[fashion.y_train == 9][:count]  # Boots.
    y = np.arange(len(x)) % 2
    assert not image_models.can_mirror(Labelled(x, y))
    turned = np.random.default_rng(0).random((len(x), 1, 1, 1)) < 0.5
    assert image_models.can_mirror(Labelled(np.where(turned, x[:, :, ::-1], x), y))


@pytest.mark.parametrize("count", [3, 34, 65, 10_113])
def test_no_epoch_ends_in_a_tiny_batch(count):
    data = Labelled(np.zeros((count, 4, 4, 1), np.uint8), np.arange(count) % 2, ["a", "b"])
    size = image_models.from_scratch(data, False, None).batch_size
    assert size >= min(count, 16) and (count % size or size) >= size / 2


def test_a_model_without_preprocessing_reads_images_at_its_input_size(root):
    model = xpnet.Sequential(
        [xpnet.Input((8, 8, 1)), layers.Flatten(), layers.Dense(1, "sigmoid")], classes=["a", "b"]
    )
    model.set_weights([np.zeros((64, 1)), np.log([1 / 3])])
    with pytest.raises(DataError, match=r"0 to 255.*ImagePreprocessing\(\(8, 8\), 1\)"):
        auto.predict(model, root / "test" / "bag")
    stack = [xpnet.Input((8, 8, 1)), layers.Rescaling(1 / 255), *model.layers[-2:]]
    columns = auto.predict(xpnet.Sequential(stack, classes=["a", "b"]), root / "test" / "bag")
    assert columns["prediction"].tolist() == ["a"] * 20
    np.testing.assert_allclose(columns["probability"], 0.75, rtol=1e-6)
    with pytest.raises(ShapeError, match="height, width"):
        auto.predict(xpnet.Sequential([xpnet.Input((5,)), layers.Dense(2)]), root)


def test_mistakes_are_explained(root, tmp_path):
    with pytest.raises(ValueError, match="Did you mean 'resnet18'"):
        auto.train(root, pretrained="resnet-18")
    with pytest.raises(DataError, match="Single images"):
        auto.train(root / "test" / "bag" / "0.png")
    (tmp_path / "cat").mkdir()
    for n in range(5):
        Image.new("L", (8, 8)).save(tmp_path / "cat" / f"{n}.png")
    with pytest.raises(DataError, match="only one class"):
        auto.train(tmp_path)


def test_the_residual_example_learns(root, monkeypatch, capsys):
    monkeypatch.setattr(
        sys, "argv", ["cifar_resnet.py", str(root), "--epochs=5", "--backend", "numpy"]
    )
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "cifar_resnet.py"))
    assert float(capsys.readouterr().out.split("Test accuracy: ")[1].split("%")[0]) > 70
