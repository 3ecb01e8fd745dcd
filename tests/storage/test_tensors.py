import json
import os
import pickle
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import xxhash

from xpnet.errors import ModelFileError
from xpnet.storage import read_tensors, tensors, write_tensors


@pytest.fixture
def path(tmp_path):
    arrays = {"b": np.arange(3, dtype="float32"), "a": np.array([[1, 2]], "int32")}
    write_tensors(tmp_path / "f", arrays, {"é": 1.5}, kind="test")
    return tmp_path / "f"


def test_arrays_of_any_layout(tmp_path):
    grid = np.arange(6).reshape(2, 3)
    arrays = {name: grid.astype(dtype) for name, dtype in tensors.DTYPES.items()}
    arrays |= {"t": grid.T, "big": grid.astype(">f4"), "none": grid[:0], "one": np.array(2.5)}
    arrays["long"] = np.arange(70_001)  # Several blocks.
    write_tensors(tmp_path / "f", arrays, [1], kind="test")
    ours, document = read_tensors(tmp_path / "f", kind="test")
    assert document == [1]
    for found in (ours, safetensors.numpy.load_file(tmp_path / "f")):
        for name, array in arrays.items():
            assert (found[name].shape, found[name].tolist()) == (array.shape, array.tolist())


def test_the_checksum_is_as_the_manual_says(path):
    text = b'1\ntest\n{"\\u00e9":1.5}\na\nI32\n[1, 2]\n' + np.array([1, 2], "<i4").tobytes()
    text += b"b\nF32\n[3]\n" + np.arange(3, dtype="<f4").tobytes()
    with safetensors.safe_open(path, "np") as file:
        assert file.metadata()["checksum"] == xxhash.xxh3_128_hexdigest(text)


def test_every_flipped_bit_and_every_cut_is_noticed(path):
    data = path.read_bytes()
    number = int.from_bytes(data, "little")
    flips = [(number ^ 1 << bit).to_bytes(len(data), "little") for bit in range(8 * len(data))]
    for damaged in [*flips, *(data[:end] for end in range(len(data))), data + b"\0"]:
        path.write_bytes(damaged)
        with pytest.raises(ModelFileError, match=r"damaged|empty|not an xpnet file"):
            read_tensors(path, kind="test")


@pytest.mark.parametrize("from_end", [1, 500_000])
def test_damage_deep_in_a_large_array_is_noticed(path, from_end):
    write_tensors(path, {"long": np.arange(140_001)}, None, kind="test")
    data = bytearray(path.read_bytes())
    data[-from_end] ^= 1
    path.write_bytes(data)
    with pytest.raises(ModelFileError, match="checksum does not match"):
        read_tensors(path, kind="test")


def test_a_newer_version_says_to_upgrade(path):
    path.write_bytes(path.read_bytes().replace(b'"version":"1"', b'"version":"2"'))
    with pytest.raises(ModelFileError, match=r"version '2'.*Upgrade"):
        read_tensors(path, kind="test")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_foreign_files_are_named(path):
    def refused(message):
        with pytest.raises(ModelFileError, match=message):
            read_tensors(path, kind="model")

    refused("'test' data, and no model")
    path.write_bytes(pickle.dumps(Trap(path.with_name("ran"))))
    refused("a pickle")
    assert not path.with_name("ran").exists()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("config.json", "{}")
    refused("zip archive")
    safetensors.numpy.save_file({"w": np.zeros(2)}, path)
    refused("that xpnet did not write")


def test_a_header_that_declares_more_than_the_file_holds(path):
    entry = {"dtype": "F32", "shape": [2**20, 2**20], "data_offsets": [0, 2**42]}
    header = json.dumps({"w": entry}).encode()
    for length in (len(header), 2**40):
        path.write_bytes(length.to_bytes(8, "little") + header)
        with pytest.raises(ModelFileError, match="damaged or cut short"):
            read_tensors(path, kind="test")


def test_a_document_too_long_to_read_is_not_written(path):
    with pytest.raises(ModelFileError, match="limit of 16 MiB"):
        write_tensors(path, {}, "x" * 2**24, kind="test")
    assert read_tensors(path, kind="test")[1] == {"é": 1.5}


def test_arrays_that_another_thread_changes_while_they_are_written(tmp_path, monkeypatch):
    array, save_file = np.zeros(3), safetensors.numpy.save_file

    def step_and_save(*args):
        trainer.submit(array.__iadd__, 1).result()
        save_file(*args)

    monkeypatch.setattr(safetensors.numpy, "save_file", step_and_save)
    with ThreadPoolExecutor(1) as trainer:
        trainer.submit(int).result()  # It is running before the save begins.
        write_tensors(tmp_path / "t", {"a": array}, None, kind="model")
    assert read_tensors(tmp_path / "t", kind="model")[0]["a"].tolist() == [1, 1, 1]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_or_a_folder_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "pipe", tmp_path):
        with pytest.raises(ModelFileError, match="not a file"):
            read_tensors(path, kind="model")
