"""The networks that follow Keras, against the installed Keras with random weights."""

import importlib
import json
import os

import h5py
import numpy as np
import pytest

import xpnet
from xpnet import applications
from xpnet.applications import keras_inputs, keras_networks
from xpnet.errors import ModelFileError

SMALL = {"alpha": 0.35, "input_shape": (32, 32, 3)}


@pytest.fixture(scope="module")
def keras():
    os.environ.setdefault("KERAS_BACKEND", "torch")
    in_ci = os.environ.get("CI") == "true"
    return importlib.import_module("keras") if in_ci else pytest.importorskip("keras")


def publish(model, path):
    """Draw weights that carry the input through, and write them as Keras's published files are."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        shape = tuple(weight.shape)
        if len(shape) > 1:
            fan_in = np.prod(shape[:2] if shape[-1] == 1 else shape[:-1])
            weight.assign(rng.standard_normal(shape, "f4") / fan_in**0.5)
        else:
            around = 1.2 if weight.name == "gamma" else float("variance" in weight.name)
            weight.assign(around + rng.uniform(-0.1, 0.1, shape).astype("f4"))
    with h5py.File(path, "w") as file:
        # The published files have other names than today's layers.
        file.attrs["layer_names"] = [f"old_{n}".encode() for n in range(len(model.layers))]
        for n, layer in enumerate(model.layers):
            group = file.create_group(f"old_{n}")
            group.attrs["weight_names"] = [
                f"w/{9 - k}:0".encode() for k in range(len(layer.weights))
            ]
            for k, value in enumerate(layer.get_weights()):
                group[f"w/{9 - k}:0"] = value
    return path


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("VGG16", {"input_shape": (32, 32, 3), "classes": 7, "classifier_activation": None}),
        ("VGG19", {"include_top": False, "pooling": "max"}),
        ("Xception", {"input_shape": (71, 74, 3), "classes": 7, "classifier_activation": None}),
        ("ResNet50V2", {"input_shape": (35, 32, 3), "include_top": False}),
        ("DenseNet121", {"input_shape": (35, 32, 3), "include_top": False, "pooling": "avg"}),
        ("MobileNetV2", {"input_shape": (35, 32, 3), "alpha": 0.35, "classes": 7}),
        ("MobileNetV2", {"alpha": 1.3, "include_top": False}),
    ],
)
def test_networks_compute_what_keras_does_from_its_file(keras, tmp_path, name, options):
    theirs = getattr(keras.applications, name)(weights=None, **options)
    ours = getattr(applications, name)(weights=publish(theirs, tmp_path / "w.h5"), **options)
    x = np.random.default_rng(1).uniform(-1, 1, (2, *options.get("input_shape", (64, 32, 3))))
    x[1] = abs(x[1])
    wanted = keras.ops.convert_to_numpy(theirs(x))
    np.testing.assert_allclose(ours(x), wanted, atol=1e-3 * abs(wanted[0] - wanted[1]).max())
    assert (ours.name, ours.input_shape) == (theirs.name, theirs.input_shape)
    assert len(ours.layers) == len(theirs.layers)
    automatic = ("input", "conv2d", "batch_norm", "add", "max_pooling", "zero_padding", "global")
    for layer in theirs.layers:
        if not layer.name.startswith(automatic):
            twin = ours.get_layer(layer.name)
            assert twin.output.shape == layer.output.shape
            assert getattr(twin, "momentum", None) == getattr(layer, "momentum", None)


@pytest.mark.parametrize(
    ("name", "count"),  # What Keras's networks of these names count.
    [
        ("DenseNet169", 14_307_880),
        ("DenseNet201", 20_242_984),
        ("ResNet101V2", 44_675_560),
        ("ResNet152V2", 60_380_648),
    ],
)
def test_deeper_networks_have_the_size_of_those_of_keras(name, count):
    assert getattr(applications, name)(weights=None).count_params() == count


@pytest.mark.parametrize(
    "module", ["densenet", "mobilenet_v2", "resnet_v2", "vgg16", "vgg19", "xception"]
)
def test_preprocess_input_on_arrays_and_symbols(keras, module):
    pixels = np.random.default_rng(0).integers(256, size=(2, 4, 5, 3), dtype="uint8")
    wanted = getattr(keras.applications, module).preprocess_input(pixels.copy())
    ours, image = getattr(applications, module).preprocess_input, xpnet.Input((4, 5, 3))
    np.testing.assert_allclose(ours(pixels), wanted, atol=2e-5)
    np.testing.assert_allclose(xpnet.Model(image, ours(image))(pixels), wanted, atol=2e-5)


def test_input_tensor_keeps_the_layers_before_it_and_their_weights(keras, tmp_path):
    theirs = keras.applications.MobileNetV2(weights=None, include_top=False, **SMALL)
    publish(theirs, tmp_path / "unused.h5")
    theirs.save(tmp_path / "whole.h5")
    grey, colour = xpnet.Input((32, 32, 1)), xpnet.layers.Conv2D(3, 1)
    ours = applications.MobileNetV2(None, 0.35, False, tmp_path / "whole.h5", colour(grey))
    x = np.random.default_rng(0).normal(size=(1, 32, 32, 1))
    np.testing.assert_allclose(ours(x), keras.ops.convert_to_numpy(theirs(colour(x))), atol=1e-3)


def test_imagenet_downloads_the_file_for_the_size_and_the_top(keras, tmp_path, monkeypatch):
    options = {"input_shape": (96, 96, 3), "alpha": 0.35}
    theirs = keras.applications.MobileNetV2(weights=None, **options)
    path, asked = publish(theirs, tmp_path / "w.h5"), []
    monkeypatch.setattr(
        keras_networks, "get_file", lambda origin, **_: asked.append(origin) or path
    )
    ours = applications.MobileNetV2(**options)
    np.testing.assert_array_equal(ours.get_weights()[-1], theirs.get_weights()[-1])
    assert ours.classes[0] == "tench"
    with pytest.raises(ModelFileError, match=r"weights for 105 layers, not 104.*include_top"):
        applications.MobileNetV2(include_top=False, **options)
    stem = "keras-applications/mobilenet_v2/mobilenet_v2_weights_tf_dim_ordering_tf_kernels_0.35_96"
    stem = f"https://storage.googleapis.com/tensorflow/{stem}"
    assert asked == [f"{stem}.h5", f"{stem}_no_top.h5"]
    with pytest.raises(ModelFileError, match="'Conv1' needs weights of shapes"):
        applications.MobileNetV2(weights=path)


def test_decode_predictions_gives_the_best_classes_first(tmp_path, monkeypatch):
    index = tmp_path / "index.json"
    index.write_text(json.dumps({n: [f"n{n}", f"class_{n}"] for n in range(1000)}))
    monkeypatch.setattr(keras_inputs, "get_file", lambda **_: index)
    scores = np.zeros((1, 1000))
    scores[0, [3, 900]] = 0.25, 0.75
    best = applications.vgg16.decode_predictions(scores, top=2)
    assert best == [[("n900", "class_900", 0.75), ("n3", "class_3", 0.25)]]
    with pytest.raises(ValueError, match=r"not \(1000,\)"):
        applications.vgg16.decode_predictions(scores[0])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"classes": 5}, ValueError, "classes=5 needs weights=None"),
        ({"alpha": 0.6}, ValueError, "alpha=0.6 needs weights=None"),
        ({"alpha": 0, "weights": None}, ValueError, "above 0"),
        ({"input_shape": (96, 96, 1)}, ValueError, "channels need weights=None"),
        ({"input_shape": (100, 100, 3)}, ValueError, "include_top=False"),
        ({"input_tensor": np.zeros((1, 96, 96, 3))}, TypeError, "input_tensor must come from"),
        ({"pooling": "mean", "include_top": False}, ValueError, "pooling"),
        ({"weights": __file__, **SMALL}, ModelFileError, "test_keras_networks.py"),
    ],
)
def test_mistakes_are_named(options, error, message):
    with pytest.raises(error, match=message):
        applications.MobileNetV2(**options)
