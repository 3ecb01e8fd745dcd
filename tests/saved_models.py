"""What the tests of saving share."""

import numpy as np

import xpnet
from xpnet import layers
from xpnet.storage import read_tensors, write_tensors

RNG = np.random.default_rng(0)
X = RNG.normal(size=(24, 4)).astype("float32")
Y = X.sum(axis=1, keepdims=True)
LABELS = np.array(["cat", "dog", "eel"])[X[:, :3].argmax(axis=1)]


def reloaded(model, folder, *custom, **options):
    model.save(folder / "model.xpnet")
    return xpnet.load(folder / "model.xpnet", custom_objects=custom, **options)


def classifier(optimizer="adam", jit=False):
    stack = [layers.Dense(5, "relu"), layers.BatchNormalization(), layers.Dropout(0.3)]
    model = xpnet.Sequential([xpnet.Input((4,)), *stack, layers.Dense(3)])
    model.compile(optimizer, "crossentropy", ["accuracy"], jit=jit)
    return model


def train(model, x=X, y=LABELS, epochs=1):
    return model.fit(x, y, epochs=epochs, batch_size=8, verbose=0).history


def assert_same_weights(a, b):
    for mine, theirs in zip(a.get_weights(), b.get_weights(), strict=True):
        np.testing.assert_array_equal(mine, theirs, strict=True)


def assert_trains_alike(a, b, x=X, y=LABELS):
    np.testing.assert_array_equal(a.predict(x), b.predict(x))
    assert list(train(a, x, y).values()) == list(train(b, x, y).values())
    assert_same_weights(a, b)


def rewrite(path, change):
    """Change a model file's document, and give it a valid checksum again."""
    arrays, document = read_tensors(path, kind="model")
    change(document)
    write_tensors(path, arrays, document, kind="model")


def steps(document, do):
    return [step for step in document["steps"] if step["do"] == do]
