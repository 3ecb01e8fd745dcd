"""A file of each format version keeps loading. Never write these files again."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import xpnet
from numerics import require
from xpnet.storage.tensors import VERSION

FILES = Path(__file__).parent / "files"


def forward(w, images):
    """The network in the files: one convolution, a block that is used twice, and a softmax."""
    patches = np.lib.stride_tricks.sliding_window_view(images / 255, (3, 3), axis=(1, 2))
    x = np.einsum("nyxcij,ijcf->nyxf", patches, w["conv/kernel"]) + w["conv/bias"]
    x = (x - w["norm/moving_mean"]) / np.sqrt(w["norm/moving_variance"] + 1e-3)
    x = np.maximum(x * w["norm/gamma"] + w["norm/beta"], 0)
    x = x.reshape(-1, 2, 2, 2, 2, 2).max(axis=(2, 4)).reshape(-1, 8)
    for _ in range(2):
        x = x + np.tanh(x @ w["shared/kernel"] + w["shared/bias"])
    scores = np.exp(x @ w["head/kernel"] + w["head/bias"])
    return scores / scores.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_predictions_match_numpy(version, backend):
    path = FILES / f"version-{version}.xpnet"
    images = np.random.default_rng(0).integers(256, size=(12, 6, 6, 1), dtype="uint8")
    expected, model = forward(safetensors.numpy.load_file(path), images), xpnet.load(path)
    np.testing.assert_allclose(model.predict(images), expected, atol=1e-5)
    labels = np.array(["ant", "bee", "cat"])[expected.argmax(axis=1)]
    assert model.predict_classes(images).tolist() == labels.tolist()
    assert len(set(labels)) > 1


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_training_settings_are_read(version):
    model = xpnet.load(FILES / f"version-{version}.xpnet")
    assert model.optimizer.iterations == 8
    assert model.optimizer.learning_rate == pytest.approx(0.02 * 0.5 ** (8 / 4))
    assert model.metrics_names == ["loss", "accuracy"]
    assert model.get_layer("block").get_layer("drop").rate == 0.25
    assert not model.get_layer("conv").trainable


def test_a_table_encoder_of_version_1():
    """It was fitted to sizes 1, 2, 3, 9 and missing, two kinds, two days and skewed prices."""
    rows = {"price": [2, 50], "day": ["2020-01-03", "2020-01-01"], "kind": ["b", "a"]}
    size, price = np.array([9, 2.5]), np.array(rows["price"])
    logs = np.log1p([1, 2, 3, 4] * 9 + [1, 2, 3, 1000])
    inputs = [
        *((size - 3.75) / np.std([1, 2, 3, 9]), [1, -1], (price - 27.4) / 194.52),
        (np.log1p(price) - logs.mean()) / ((logs.max() - logs.mean()) / 5),
        *([0, 1], [1, 0], [0, 1], [1, 0], [0, 1]),  # a, b, Wednesday, Friday, no size.
    ]
    w = safetensors.numpy.load_file(path := FILES / "version-1-table.xpnet")
    expected = np.transpose(inputs) @ w["head/kernel"] + w["head/bias"]
    found = xpnet.load(path).predict(rows | {"size": [9, None]})
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_image_preprocessing_of_version_1(tmp_path):
    """It takes the middle half of each side, as 4 by 4 pixels in colour."""
    pixels = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype="uint8")
    require("PIL.Image").fromarray(pixels).save(tmp_path / "a.png")
    w = safetensors.numpy.load_file(path := FILES / "version-1-images.xpnet")
    expected = pixels[2:6, 2:6].reshape(1, -1) / 255 @ w["head/kernel"] + w["head/bias"]
    np.testing.assert_allclose(xpnet.load(path).predict([tmp_path / "a.png"]), expected, atol=1e-5)


def test_an_onnx_import_of_version_1():
    """It is Conv, Relu, Reshape and Gemm, with channels first and these weights."""
    rng = np.random.default_rng(0)
    k, b, w, v, x = (rng.normal(size=s) for s in [(2, 2, 3, 3), 2, (3, 8), 3, (5, 2, 4, 4)])
    patches = np.lib.stride_tricks.sliding_window_view(x, (3, 3), axis=(2, 3))
    maps = np.einsum("ncyxij,fcij->nfyx", patches, k) + b[:, None, None]
    expected = np.maximum(maps, 0).reshape(5, 8) @ w.T + v
    found = xpnet.load(FILES / "version-1-onnx.xpnet").predict(x)
    np.testing.assert_allclose(found, expected, atol=1e-4)
