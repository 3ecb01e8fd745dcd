"""A file of each format version keeps loading. Never write these files again."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import xpnet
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
