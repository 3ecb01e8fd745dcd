"""External data comes only from the model's own files, and padding is never read."""

import os
import tracemalloc

import numpy as np
import onnx
import pytest

from onnx_files import close, normal
from xpnet.errors import ModelFileError
from xpnet.interop import from_onnx

W = normal(3, 3)


@pytest.fixture
def pointing(write):
    def save(folder, location, dims=(3, 3), **entries):
        proto = onnx.load(write("(float[N,3] x) => (y) { y = MatMul(x, w) }"))
        tensor = proto.graph.initializer.add(name="w", dims=dims, data_type=1, data_location=1)
        for key, value in ({"location": location} | entries).items():
            tensor.external_data.add(key=key, value=str(value))
        folder.mkdir(parents=True, exist_ok=True)
        (path := folder / "model.onnx").write_bytes(proto.SerializeToString())
        return path

    return save


def test_it_is_read_only_from_the_models_folder(pointing, tmp_path):
    path = pointing(folder := tmp_path / "model", "w.bin", offset=4, length=36)
    (folder / "w.bin").write_bytes(bytes(4) + W.tobytes())
    close(from_onnx(path)(np.eye(3)), W)
    (outside := tmp_path / "w.bin").write_bytes(W.tobytes())
    (folder / "link.bin").symlink_to(outside)
    (folder / "short.bin").write_bytes(W.tobytes()[:-4])
    reasons = dict.fromkeys(["../w.bin", outside, "link.bin"], "outside the model's folder")
    for location, reason in (reasons | {"short.bin": "cut short", "no.bin": "missing"}).items():
        with pytest.raises(ModelFileError, match=reason):
            from_onnx(pointing(folder, location))


@pytest.mark.parametrize("shared", [False, True])
def test_the_links_of_hugging_faces_cache_are_followed(pointing, tmp_path, shared):
    repository = tmp_path / "hub" / "models--a--b"
    folder, blobs = repository / "snapshots" / "1f" / "onnx", repository / "blobs"
    blobs.mkdir(parents=True)
    (path := pointing(folder, "w.bin")).rename(blobs / "aa")
    path.symlink_to("../../../blobs/aa")
    (folder / "w.bin").symlink_to("../../../blobs/bb")
    if shared:  # Large files are stored once for all repositories.
        (tmp_path / "hub" / "blobs" / "cc").mkdir(parents=True)
        (blobs / "bb").symlink_to("../../blobs/cc/ccdd")
    (blobs / "bb").write_bytes(W.tobytes())
    close(from_onnx(path)(np.eye(3)), W)

    (tmp_path / "hub" / "token").write_bytes(W.tobytes())
    (blobs / "ee").symlink_to("../../token")
    (folder / "other.bin").symlink_to("../../../blobs/ee")
    for location in ("other.bin", "../../../blobs/bb"):
        with pytest.raises(ModelFileError, match="outside the model's folder"):
            from_onnx(pointing(folder, location))


@pytest.mark.skipif(os.name == "nt", reason="Padding a file there writes all of it.")
def test_files_padded_to_20_gib_are_refused_or_read_without_the_padding(pointing, tmp_path):
    (data := tmp_path / "w.bin").write_bytes(W.tobytes())
    os.truncate(data, size := 20 * 2**30)
    tracemalloc.start()
    try:
        close(from_onnx(pointing(tmp_path, "w.bin"))(np.eye(3)), W)
        with pytest.raises(ModelFileError, match="a tensor of 36 bytes is given 21,474,836,480"):
            from_onnx(pointing(tmp_path, "w.bin", length=size))
        with pytest.raises(ModelFileError, match=r"20\.0 GiB, over the limit of 16 GiB"):
            from_onnx(pointing(tmp_path, "w.bin", dims=(5, 2**30)))
        os.truncate(path := pointing(tmp_path, "w.bin"), size)
        with pytest.raises(ModelFileError, match=r"20\.0 GiB, over the limit of 2 GiB"):
            from_onnx(path)
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()
        for each in tmp_path.iterdir():
            each.unlink()
