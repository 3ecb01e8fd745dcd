"""Files from older versions of Keras, and files that must be refused."""

import json
import zipfile

import h5py
import numpy as np
import pytest

import xpnet
from real_data import load_or_skip, outside_file
from xpnet.errors import ModelFileError
from xpnet.interop import from_keras

KERNEL = np.float32([[1, 2], [3, 4]])


def dense(name="d", **config):
    settings = {"name": name, "units": 2, "use_bias": False, "batch_input_shape": [None, 2]}
    return {"class_name": "Dense", "config": settings | config}


def write_h5(path, *entries, version="2.2.4", backend="tensorflow", config=None, weights=None):
    """Write a file as Keras 2 does. By default it is one Dense layer."""
    config = config or {"class_name": "Sequential", "config": list(entries or [dense()])}
    with h5py.File(path, "w") as file:
        file.attrs.update(model_config=json.dumps(config), keras_version=version, backend=backend)
        for layer, arrays in (weights or {"d": {"d/kernel:0": KERNEL}}).items():
            group = file.create_group(f"model_weights/{layer}")
            group.attrs["weight_names"] = np.array(list(arrays), "S")
            group.update(arrays)
    return path


def write_keras(path, config, weights):
    with h5py.File(path.with_suffix(".h5"), "w") as file:
        file.update(weights)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("metadata.json", '{"keras_version": "2.13.1"}')
        archive.writestr("config.json", config)
        archive.write(path.with_suffix(".h5"), "model.weights.h5")
    return path


@pytest.mark.parametrize(
    ("name", "accuracy"),
    [("keras3.keras", 0.965), ("keras2-lenet.h5", 0.986), ("tfkeras-lenet.h5", 0.981)],
)
def test_published_models_reach_their_accuracy(name, accuracy):
    path = outside_file("models", f"mnist-{name}")
    mnist, model = load_or_skip("mnist"), from_keras(path, classes=range(10))
    answers = model.predict_classes(mnist.x_test[:1000, ..., 0] / 255)
    assert np.mean(answers == mnist.y_test[:1000]) == pytest.approx(accuracy)


def test_keras_2_spellings_and_its_steeper_hard_sigmoid(tmp_path):
    leaky = {"class_name": "LeakyReLU", "config": {"name": "a/b", "alpha": 0.25}}
    model = from_keras(write_h5(tmp_path / "m.h5", dense(), leaky))
    assert model(np.float32([[-4, 0]])).tolist() == [[-1, -2]]
    model = from_keras(write_h5(tmp_path / "m.h5", dense(activation="hard_sigmoid")))
    np.testing.assert_allclose(model(np.float32([[1, 0], [2, 0]])), [[0.7, 0.9], [0.9, 1]], 1e-6)


def test_an_early_gru_has_that_sigmoid_as_gates_and_resets_first(tmp_path):
    settings = {"name": "g", "units": 1, "activation": "linear", "use_bias": False}
    settings |= {"recurrent_activation": "hard_sigmoid", "implementation": 1}
    gru = {"class_name": "GRU", "config": settings}
    both = {"name": "d", "layer": gru, "merge_mode": "concat", "batch_input_shape": [None, 1, 1]}
    names = (f"d/{way}_g/{w}:0" for way in ("forward", "backward") for w in ("kernel", "recurrent"))
    weights = {"d": {name: np.float32([[1, 0, 2]]) * n for n, name in enumerate(names, 1)}}
    entry = {"class_name": "Bidirectional", "config": both}
    model = from_keras(write_h5(tmp_path / "m.h5", entry, version="2.1.2", weights=weights))
    assert not model.layers[0].forward_layer.reset_after
    model.save(tmp_path / "m.xpnet")
    for each in (model, xpnet.load(tmp_path / "m.xpnet")):
        np.testing.assert_allclose(each(np.full((1, 1, 1), 0.5)), [[0.4 * 1, 0.2 * 3]], 1e-6)


def test_keras_2_numbers_a_nested_models_calls_from_1_and_lists_frozen_weights_last(tmp_path):
    inner = {"name": "inner", "layers": [dense("d", trainable=False), dense("d_1")]}
    calls = [[["x", 0, 0, {}]], [["inner", 1, 0, {}]]]
    entries = [
        {"class_name": "InputLayer", "config": {"name": "x", "batch_input_shape": [None, 2]}},
        {"class_name": "Sequential", "config": inner, "inbound_nodes": calls},
    ]
    ends = {"input_layers": [["x", 0, 0]], "output_layers": [["inner", 2, 0]]}
    config = {"class_name": "Model", "config": {"name": "m", "layers": entries, **ends}}
    weights = {"inner": {"d_1_1/kernel:0": KERNEL.T, "d_1/kernel:0": KERNEL}}
    model = from_keras(write_h5(tmp_path / "m.h5", config=config, weights=weights))
    np.testing.assert_array_equal(model(np.eye(2)), KERNEL @ KERNEL.T @ KERNEL @ KERNEL.T)


def test_keras_2_13_archives_written_on_windows(tmp_path):
    config = {"class_name": "Sequential", "config": {"layers": [dense("a"), dense("b")]}}
    place = "_layer_checkpoint_dependencies\\{}/vars/0".format
    weights = {place("dense"): KERNEL, place("dense_2"): KERNEL.T}
    model = from_keras(write_keras(tmp_path / "m.keras", json.dumps(config), weights))
    np.testing.assert_array_equal(model(np.eye(2)), KERNEL @ KERNEL.T)


@pytest.mark.parametrize("version", ["3.15.0", "3.16.0"])
def test_training_true_is_refused_where_keras_obeys_it(tmp_path, version):
    x = {"class_name": "__keras_tensor__", "config": {"keras_history": ["x", 0, 0]}}
    calls = [{"args": [x], "kwargs": {"training": True}}]
    entries = [
        {"class_name": "InputLayer", "config": {"name": "x", "batch_shape": [None, 2]}},
        {"class_name": "Dropout", "config": {"name": "y", "rate": 0.5}, "inbound_nodes": calls},
    ]
    ends = {"input_layers": ["x", 0, 0], "output_layers": ["y", 0, 0]}
    config = {"class_name": "Functional", "config": {"layers": entries, **ends}}
    path = write_h5(tmp_path / "m.h5", config=config, version=version)
    if version == "3.15.0":
        np.testing.assert_array_equal(from_keras(path)(KERNEL), KERNEL)
    else:
        with pytest.raises(ModelFileError, match="'y': xpnet lacks a call with 'training' set"):
            from_keras(path)


def test_code_in_a_file_is_never_run(tmp_path):
    marker = tmp_path / "ran"
    call = {"function": "mkdir", "module": "os", "arguments": {"path": str(marker)}}
    entries = [{"class_name": "Lambda", "config": call}, {"class_name": "\x1b[2J", "config": {}}]
    with pytest.raises(ModelFileError, match="never run") as caught:
        from_keras(write_h5(tmp_path / "m.h5", dense(), *entries))
    assert not marker.exists()
    assert "\x1b" not in str(caught.value)


CONV = {"class_name": "Conv1D", "config": {"filters": 1, "kernel_size": 1}}
BILINEAR = {"class_name": "UpSampling2D", "config": {"interpolation": "bilinear"}}


@pytest.mark.parametrize(
    ("entry", "options", "message"),
    [
        (dense(temperature=2), {}, "'temperature' set to 2"),
        (dense(units=3), {}, r"shapes \[\(2, 3\)\], not \[\(2, 2\)\]"),
        (dense(units=10**12), {}, "far larger than the file"),
        (dense(batch_input_shape=[None, 10**10, 2]), {}, "one row may hold at most"),
        (dense(batch_input_shape=None), {}, "input's shape"),
        (dense(units="two"), {}, "units must be an integer"),
        (dense("other"), {}, "no weights for 'other'"),
        (dense(), {"weights": {"d": {"k": KERNEL * np.nan}}}, "NaN"),
        (dense(), {"version": "1.2.2"}, "only Keras 2 and 3"),
        (CONV, {"backend": "theano"}, "flipped kernels"),
        (BILINEAR, {}, "before 2.4"),
        ({"class_name": "Dense"}, {}, "damaged"),
    ],
)
def test_unusable_descriptions(tmp_path, entry, options, message):
    with pytest.raises(ModelFileError, match=f"(?s)m.h5.*{message}"):
        from_keras(write_h5(tmp_path / "m.h5", entry, **options))


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("link", "is a link"),
        ("external", "another file"),
        ("virtual", "another file"),
        ("huge", "declares"),
        ("unwritten", "holds no numbers"),
    ],
)
def test_weights_must_be_in_the_file(tmp_path, kind, message):
    name, other = "model_weights/d/d/kernel:0", str(write_h5(tmp_path / "other.h5"))
    with h5py.File(write_h5(tmp_path / "m.h5"), "a") as file:
        del file[name]
        if kind == "link":
            file[name] = h5py.ExternalLink(other, name)
        elif kind == "virtual":
            layout = h5py.VirtualLayout((2, 2), "f4")
            layout[:] = h5py.VirtualSource(other, name, (2, 2))
            file.create_virtual_dataset(name, layout)
        else:
            external = [(other, 0, 16)] if kind == "external" else None
            shape = (10**6, 10**6) if kind == "huge" else (2, 2)
            file.create_dataset(name, shape, "f4", external=external)
    with pytest.raises(ModelFileError, match=message):
        from_keras(tmp_path / "m.h5")


@pytest.mark.parametrize("name", ["model_config", "keras_version"])
def test_a_damaged_length_is_refused_before_memory_is_taken_for_it(tmp_path, name):
    path = write_h5(tmp_path / "m.h5")
    with h5py.File(path) as file:
        length = len(file.attrs[name]).to_bytes(4, "little")
    content = bytearray(path.read_bytes())
    content[content.index(length, content.index(name.encode())) + 3] = 1
    path.write_bytes(content)
    with pytest.raises(ModelFileError, match="longer than the file"):
        from_keras(path)


def test_a_damaged_heap_is_refused_rather_than_read_for_ever(tmp_path):
    content = bytearray(write_h5(tmp_path / "m.h5").read_bytes())
    content[content.index(b"tensorflow") - 8] += 32
    (tmp_path / "m.h5").write_bytes(content)
    with pytest.raises(ModelFileError, match="do not fit together"):
        from_keras(tmp_path / "m.h5")


def test_keras_2_operations_on_tensors(tmp_path):
    def operation(name, function, call, kind="TFOpLambda"):
        config = {"name": name, "trainable": True, "function": function}
        return {"class_name": kind, "config": config, "inbound_nodes": [call]}

    backwards = [{"class_name": "__ellipsis__"}, {"start": None, "stop": None, "step": -1}]
    entries = [
        {"class_name": "InputLayer", "config": {"name": "x", "batch_input_shape": [None, 2]}},
        operation("a", "math.truediv", ["x", 0, 0, {"y": 4.0, "name": None}]),
        operation("b", "math.subtract", ["_CONSTANT_VALUE", -1, 1, {"y": ["a", 0, 0]}]),
        operation(
            "c", "__operators__.getitem", ["b", 0, 0, {"slice_spec": backwards}], "SlicingOpLambda"
        ),
        operation("y", "math.multiply", ["c", 0, 0, {"y": ["x", 0, 0]}]),
    ]
    ends = {"input_layers": [["x", 0, 0]], "output_layers": [["y", 0, 0]]}
    config = {"class_name": "Functional", "config": {"layers": entries, **ends}}
    model = from_keras(write_h5(tmp_path / "m.h5", config=config, version="2.15.0"))
    np.testing.assert_array_equal(model(KERNEL), (1 - KERNEL / 4)[..., ::-1] * KERNEL)


def test_an_archive_that_unpacks_to_far_more_than_its_size(tmp_path):
    with pytest.raises(ModelFileError, match="declares"):
        from_keras(write_keras(tmp_path / "m.keras", " " * 2**25, {}))


def test_foreign_and_truncated_files(tmp_path):
    with zipfile.ZipFile(tmp_path / "zip", "w") as archive:
        archive.writestr("data.pkl", "")
    h5py.File(tmp_path / "weights", "w").close()
    (tmp_path / "empty").touch()
    (tmp_path / "cut h5").write_bytes(write_h5(tmp_path / "m.h5").read_bytes()[:2000])
    (tmp_path / "cut zip").write_bytes((tmp_path / "zip").read_bytes()[:40])
    expected = {"zip": "without metadata.json", "weights": "save_weights", "empty": "neither"}
    expected |= {"cut h5": "damaged", "cut zip": "damaged", ".": "SavedModel"}
    for name, message in expected.items():
        with pytest.raises(ModelFileError, match=message):
            from_keras(tmp_path / name)
    with pytest.raises(FileNotFoundError):
        from_keras(tmp_path / "absent.keras")


def text_model(path, assets=True, **changes):
    """Write a file with Keras 3's layout for an adapted TextVectorization, then a Dense layer."""
    first = {"name": "text", "batch_shape": [None], "dtype": "string"}
    words = {"name": "words", "output_mode": "tf_idf", "vocabulary": None, "vocabulary_size": 3}
    entries = [
        {"class_name": "InputLayer", "config": first},
        {"class_name": "TextVectorization", "config": words | changes},
        {"class_name": "Dense", "config": {"name": "d", "units": 1, "use_bias": False}},
    ]
    weights = {
        "layers/text_vectorization/vars/idf_weights": np.float32([1, 2, 3]),
        "layers/dense/vars/0": np.float32([[1], [10], [100]]),
    }
    config = {"class_name": "Sequential", "config": {"name": "m", "layers": entries}}
    write_keras(path, json.dumps(config), weights)
    with zipfile.ZipFile(path, "a") as archive:
        if assets:
            archive.writestr("assets/layers/text_vectorization/vocabulary.txt", "[UNK]\ntrès\ngood")
    return path


def test_a_vocabulary_is_imported_with_its_weights(tmp_path):
    model = from_keras(text_model(tmp_path / "m.keras"))
    assert model(["Good, très good", "what"]).tolist() == [[620], [1]]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"assets": False}, "no vocabulary for 'words'"),
        ({"vocabulary_size": 2}, "line break"),
        ({"vocabulary": "words.txt"}, "another file"),
        ({"standardize": {"class_name": "function", "config": "clean"}}, "never run"),
    ],
)
def test_a_vocabulary_that_cannot_be_followed_is_refused(tmp_path, changes, words):
    with pytest.raises(ModelFileError, match=words):
        from_keras(text_model(tmp_path / "m.keras", **changes))
