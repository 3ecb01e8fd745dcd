"""Disks that fail, and files whose checksum is right but whose description is not."""

import contextlib
import copy
import errno
import json
import os
import random
import subprocess
import sys

import numpy as np
import pytest

import xpnet
from saved_models import X, assert_same_weights, classifier, rewrite, steps, train
from xpnet import layers
from xpnet.errors import ModelFileError
from xpnet.storage import read_tensors, write_tensors


@pytest.fixture
def saved(tmp_path):
    (model := classifier()).save(tmp_path / "m")
    return model, tmp_path / "m"


def assert_untouched(model, path):
    assert_same_weights(xpnet.load(path), model)
    assert list(path.parent.iterdir()) == [path]


def failing(error):
    def fail(*args, **kwargs):
        raise error

    return fail


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("fsync", OSError(errno.ENOSPC, ""), "disk is full.*earlier file is unchanged"),
        ("mkdir", OSError(errno.EACCES, ""), "read-only.*earlier file is unchanged"),
        ("mkdir", OSError(errno.EROFS, ""), "disk is read-only"),
        ("fsync", KeyboardInterrupt(), None),
    ],
)
def test_a_failed_save_leaves_the_earlier_file(saved, call, error, message, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(type(error), match=message):
        patch.setattr(os, call, failing(error))
        classifier().save(saved[1])
    assert_untouched(*saved)


def test_a_write_that_the_system_cuts_short(saved):
    resource = pytest.importorskip("resource")
    limits, other = resource.getrlimit(resource.RLIMIT_FSIZE), classifier()
    with pytest.raises(OSError, match=r"Cannot write .* earlier file is unchanged"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
            other.save(saved[1])
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_untouched(*saved)


def test_missing_folders_and_files(tmp_path):
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        classifier().save(tmp_path / "absent" / "m")
    with pytest.raises(FileNotFoundError, match="absent"):
        xpnet.load(tmp_path / "absent")


@pytest.mark.parametrize(
    "value",
    [
        {"name": "os.system"},
        {"name": "this.s"},
        {"name": "eval"},
        {"name": "layers.__builtins__"},
        {"name": "activations.get"},
        {"partial": [{"name": "builtins.print"}, ["ran"], {"dict": []}]},
        {"instance": ["Popen", {}]},
        {"lambda": "lambda x: print('ran')"},
        {"pickle": "cbuiltins\nprint\n(Vran\ntR."},
        {"\x1b[31m": 1},
        "lambda x: print('ran')",
    ],
)
def test_code_that_a_file_names_is_never_run(saved, value, capfd):
    rewrite(saved[1], lambda document: steps(document, "new")[1].update(args=[5, value]))
    with pytest.raises(ModelFileError) as raised:
        xpnet.load(saved[1])
    assert str(raised.value).isprintable()
    assert (capfd.readouterr().out, "this" in sys.modules) == ("", False)


@pytest.mark.parametrize("name", ["__class__", "__dict__", "call", "_weights", "trainable"])
def test_a_file_sets_only_settings(saved, name):
    step = {"do": "set", "object": 0, "attributes": {name: {"name": "layers.Dense"}}}
    rewrite(saved[1], lambda document: document["steps"].append(step))
    with pytest.raises(ModelFileError, match=f"would (set|replace) '{name}'"):
        xpnet.load(saved[1])


def test_a_namespace_holds_no_special_name(saved):
    value = {"namespace": [["__array_interface__", None]]}
    step = {"do": "set", "object": 0, "attributes": {"note": value}}
    rewrite(saved[1], lambda document: document["steps"].append(step))
    with pytest.raises(ModelFileError, match="would set '__array_interface__'"):
        xpnet.load(saved[1])


def test_a_model_never_loads_with_a_weight_missing(saved):
    rewrite(saved[1], lambda d: steps(d, "variables")[0].update(do="stack", object=0, layers=[]))
    with pytest.raises(ModelFileError, match=r"no values for .*kernel"):
        xpnet.load(saved[1])


def new(kind, *args, **kwargs):
    return {"do": "new", "class": kind, "args": list(args), "kwargs": kwargs}


def connected(made, shape=(4,)):
    """Return a document for a Sequential that holds whatever the last step makes."""
    model = len(made)
    return {"model": model, "custom": [], "variables": {}} | {
        "steps": [
            *made,
            new("models.Sequential"),
            {"do": "stack", "object": model, "layers": [last_new(made)]},
            {"do": "input", "name": "x", "shape": list(shape), "dtype": "float32"},
            {"do": "connect", "object": model, "inputs": {"symbol": [model + 2, 0]}}
            | {"shape": None, "names": [["x"], ["y"]]},
        ]
    }


def last_new(made):
    return max(number for number, step in enumerate(made) if step["do"] == "new")


def nested(depth, width):
    made = [new("layers.Flatten")]
    for _ in range(depth):
        stack = {"do": "stack", "object": len(made), "layers": [last_new(made)] * width}
        made += [new("models.Sequential"), stack]
    return connected(made)


HUGE, IMAGE = 10**9, (8, 8, 1)
GREEDY = [
    connected([new("layers.Dense", HUGE)]),
    connected([new("layers.Dense", 4)], (HUGE,)),
    connected([new("layers.Embedding", HUGE, 64, weights=[[0.0]])]),
    connected([new("layers.Conv2D", 1, 20_000, padding="same")], IMAGE),
    connected([new("layers.DepthwiseConv2D", 2000, padding="same")], IMAGE),
    connected([new("layers.Conv2D", 50_000, 1, groups=25_000)], (8, 8, 50_000)),
    connected([new("layers.Normalization", mean=0.0, variance=1.0)], (HUGE,)),
    connected([new("layers.UpSampling2D", HUGE, interpolation="bilinear")], IMAGE),
    connected([new("layers.AveragePooling2D", 3, 1, "same")], (40_000, 40_000, 1)),
    connected([new("layers.AveragePooling1D", 3, 1, "same")], (HUGE, 1)),
    connected([new("layers.RandomCrop", HUGE, HUGE)], IMAGE),
    connected([new("layers.Rescaling", {"range": [0, HUGE, 1]})]),
    connected([new("layers.Rescaling", {"cells": ["U", [1], ["x" * 10**5] + [""] * 10**4]})]),
    connected([new("layers.Rescaling", json.loads("[" * 600 + "]" * 600))]),
    nested(50, 2),
    nested(2000, 1),
]
UNDER_A_CAP = """
import resource, sys, xpnet
resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for path in sys.argv[1:]:
    try:
        xpnet.load(path)
    except xpnet.errors.ModelFileError as error:
        assert not isinstance(error.__cause__, MemoryError), error
    else:
        sys.exit(f"{path} loaded")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on the address space")
def test_small_files_that_ask_for_much_are_refused_within_a_gigabyte(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # Each thread reserves address space.
    write_tensors(tmp_path / "modest", {}, nested(3, 2), kind="model")
    assert xpnet.load(tmp_path / "modest")(X).shape == X.shape
    paths = [tmp_path / str(number) for number in range(len(GREEDY))]
    for path, document in zip(paths, GREEDY, strict=True):
        write_tensors(path, {}, document, kind="model")
    subprocess.run([sys.executable, "-c", UNDER_A_CAP, *paths], check=True)


def test_seeded_damage_to_the_bytes_is_always_refused(saved):
    rng, data = random.Random(0), saved[1].read_bytes()
    for _ in range(300):
        start, other = rng.randrange(len(data)), rng.randrange(len(data))
        filling = rng.choice([b"", rng.randbytes(4), bytes(4), data[other : other + 4]])
        damaged = data[:start] + filling + data[start + rng.choice([0, 1, 4, 4]) :]
        if damaged != data:
            saved[1].write_bytes(damaged)
            with pytest.raises(ModelFileError):
                xpnet.load(saved[1])


def places(tree):
    if isinstance(tree, dict | list):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            yield tree, key
            yield from places(tree[key])


def mutated(document, rng):
    document = copy.deepcopy(document)
    found = list(places(document))
    (parent, key), (source, name) = rng.choice(found), rng.choice(found)
    odd = [None, True, -1, 0, 3, 10**9, 2**70, 0.5, "", "relu", [], {}, {"object": 0}]
    if rng.random() < 0.15:
        del parent[key]
    else:
        parent[key] = rng.choice([rng.choice(odd), copy.deepcopy(source[name])])
    return document


def test_seeded_changes_to_the_description_give_a_whole_model_or_a_clear_error(tmp_path):
    x = xpnet.Input((4,))
    inner = xpnet.Sequential([layers.Reshape((2, 2)), layers.Conv1D(3, 2), layers.Flatten()])
    model = xpnet.Model(x, inner(x) + layers.Dense(3)(x))
    model.compile("adam", "crossentropy", jit=False)
    train(model)
    model.save(path := tmp_path / "m")
    arrays, document = read_tensors(path, kind="model")
    rng, loaded = random.Random(0), 0
    for _ in range(250):
        write_tensors(path, arrays, mutated(document, rng), kind="model")
        with contextlib.suppress(ModelFileError):
            for weight in xpnet.load(path).get_weights():
                assert any(np.array_equal(weight, array) for array in arrays.values())
            loaded += 1
    assert 0 < loaded < 125
