"""The real data sets, against their published descriptions."""

import numpy as np
import pytest

from real_data import load_or_skip
from xpnet import datasets
from xpnet.datasets.catalogue import SAMPLE_PATHS
from xpnet.errors import DataError


@pytest.mark.parametrize(
    ("name", "first_labels", "first_test_class", "mean_pixel"),
    [
        ("mnist", [5, 0, 4, 1, 9], "7", 0.1307),
        ("fashion-mnist", [9, 0, 0, 3, 0], "Ankle boot", 0.2860),
    ],
)
def test_full_sets_are_as_published(name, first_labels, first_test_class, mean_pixel):
    data = load_or_skip(name)
    assert (data.x_train.shape, data.x_test.shape) == ((60_000, 28, 28, 1), (10_000, 28, 28, 1))
    assert (data.y_train.shape, data.y_test.shape) == ((60_000,), (10_000,))
    assert data.y_train[:5].tolist() == first_labels
    assert data.classes[data.y_test[0]] == first_test_class
    assert data.x_train.mean() / 255 == pytest.approx(mean_pixel, abs=1e-4)


def test_the_sample_is_balanced_and_needs_no_root(tmp_path):
    sample = datasets.load("fashion-sample", tmp_path)
    assert np.bincount(sample.y_train).tolist() == [690] * 10
    assert np.bincount(sample.y_test).tolist() == [100] * 10
    assert (sample.x_train.shape, sample.x_train.dtype) == ((6900, 28, 28, 1), np.uint8)
    assert sample.x_train.flags.writeable
    assert "6,900 training and 1,000 test images" in repr(sample)
    assert list(tmp_path.iterdir()) == []


def test_the_sample_ships_with_its_licence_in_three_megabytes():
    folder = SAMPLE_PATHS[0].parent
    assert "Zalando" in (folder / "LICENSE").read_text(encoding="utf-8")
    assert sum(path.stat().st_size for path in folder.iterdir()) <= 3_000_000


@pytest.mark.parametrize("split", ["train", "test"])
def test_the_sample_holds_real_images_of_the_same_split(split):
    def labelled(data):
        images, labels = getattr(data, f"x_{split}"), getattr(data, f"y_{split}")
        return {(x.tobytes(), data.classes[y]) for x, y in zip(images, labels, strict=True)}

    assert labelled(datasets.load("fashion-sample")) <= labelled(load_or_skip("fashion-mnist"))


@pytest.mark.parametrize("name", ["fashion_mnist", "../mnist", None])
def test_an_unknown_name_lists_the_known_ones(name, tmp_path):
    with pytest.raises(DataError, match="'fashion-mnist', 'fashion-sample', 'mnist'"):
        datasets.load(name, tmp_path)
