"""Booleans from Pillow, whose True is the byte 255."""

import numpy as np
import pytest
from PIL import Image

import xpnet
from numerics import run
from xpnet import layers
from xpnet.data import mapped
from xpnet.testing import BACKENDS, OTHER_BACKENDS

CLEAN = np.random.default_rng(0).random((8, 40)) < 0.5
MASK = np.array(Image.fromarray(CLEAN))
every_library = pytest.mark.parametrize("backend", BACKENDS + OTHER_BACKENDS, indirect=True)


def counter(jit="auto"):
    model = xpnet.Sequential([xpnet.Input((40,)), layers.Dense(1, kernel_initializer="ones")])
    model.compile("sgd", "mse", jit=jit)
    return model


def test_pillow_still_stores_true_as_255():
    assert MASK.view(np.uint8).max() == 255


@every_library
def test_inputs_count_as_0_and_1(backend):
    model = counter(backend.jit)
    for found in (model.predict(MASK), model.predict(MASK), model(MASK)):
        np.testing.assert_array_equal(found[:, 0], CLEAN.sum(axis=1))


@every_library
def test_arguments_constants_and_variables_count_as_0_and_1(backend):
    variable = xpnet.Variable(MASK, backend=backend.backend)

    def count(x):
        xp = xpnet.array_namespace(x)
        return [xp.sum(xp.astype(each, xp.float32)) for each in (x, MASK, variable.value)]

    assert run(backend, count, MASK) == [CLEAN.sum()] * 3


def test_targets_and_weights_train_as_clean_booleans_do(backend):
    def losses(mask):
        xpnet.seed(0)
        model = xpnet.Sequential([xpnet.Input((40,)), layers.Dense(40)])
        model.compile("sgd", "binary_crossentropy", jit=backend.jit)
        history = model.fit(mask, mask, sample_weight=mask[:, 0], epochs=2, verbose=0)
        return history.history["loss"], model.train_on_batch(mask, mask), model.evaluate(mask, mask)

    assert losses(MASK) == losses(CLEAN)


def test_a_large_file_is_converted_as_it_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "_LARGE_BYTES", 0)
    np.save(tmp_path / "masks.npy", MASK)
    masks = np.load(tmp_path / "masks.npy", mmap_mode="r")
    assert mapped.large_map(masks)
    np.testing.assert_array_equal(counter().predict(masks)[:, 0], CLEAN.sum(axis=1))
