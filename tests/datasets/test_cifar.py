"""CIFAR's binary form, on small archives with the published layout."""

import hashlib
import io
import tarfile

import numpy as np
import pytest

from xpnet import datasets
from xpnet.datasets import catalogue

IMAGES = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)


def record(image, *labels):
    return bytes(labels) + b"".join(IMAGES[image, :, :, colour].tobytes() for colour in range(3))


@pytest.fixture
def publish(tmp_path, monkeypatch):
    monkeypatch.setenv("XPNET_DATA", str(tmp_path))

    def publish(names, members):
        (path := tmp_path / names[0] / "a.tar.gz").parent.mkdir()
        with tarfile.open(path, "w:gz") as archive:
            for name, content in members.items():
                member = tarfile.TarInfo(f"top/{name}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        content = path.read_bytes()
        file = catalogue.File(path.name, len(content), hashlib.sha256(content).hexdigest())
        source = catalogue.DatasetSource((), (file,), ())
        monkeypatch.setattr(catalogue, "SOURCES", dict.fromkeys(names, source))

    return publish


def test_cifar10_joins_its_batches_in_order(publish):
    members = {
        "data_batch_2.bin": record(1, 0),
        "test_batch.bin": record(2, 1),
        "batches.meta.txt": b"airplane\nautomobile\n\n",
        "readme.html": b"<html>",
        "data_batch_1.bin": record(0, 1),
    }
    publish(["cifar-10"], members)
    (x_train, y_train), (x_test, y_test) = datasets.cifar10.load_data()
    np.testing.assert_array_equal(np.concatenate([x_train, x_test]), IMAGES, strict=True)
    assert (y_train.tolist(), y_test.tolist()) == ([[1], [0]], [[1]])
    assert datasets.load("cifar-10").classes == ("airplane", "automobile")


def test_cifar100_has_fine_and_coarse_labels_in_one_file(publish):
    members = {
        "fine_label_names.txt": b"apple\nbee\nmaple_tree\n",
        "coarse_label_names.txt": b"plants\ninsects\n",
        "train.bin": record(0, 0, 2) + record(1, 1, 1),
        "test.bin": record(2, 0, 0),
    }
    publish(["cifar-100", "cifar-100-coarse"], members)
    (x, fine), _ = datasets.cifar100.load_data()
    np.testing.assert_array_equal(x, IMAGES[:2])
    assert fine.tolist() == [[2], [1]]
    assert datasets.cifar100.load_data("coarse")[0][1].tolist() == [[0], [1]]
    assert datasets.load("cifar-100-coarse").classes == ("plants", "insects")
