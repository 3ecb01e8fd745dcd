"""Every reader refuses a file that is too large or padded. The large files are sparse."""

import gzip
import os
import struct
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest

import xpnet
from xpnet.data import ImageFolder, read_table
from xpnet.errors import DataError, ModelFileError
from xpnet.storage import limits

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs sparse files and pipes")

X, Y = np.ones((4, 2), np.float32), np.ones((4, 1), np.float32)
PADDED = "padded with 16 MiB or more of zero bytes"


def model():
    made = xpnet.Sequential([xpnet.Input((2,)), xpnet.layers.Dense(1)])
    made.compile("sgd", "mse", jit=False)
    return made


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("XPNET_MAX_FILE_GIB", raising=False)
    yield
    for path in tmp_path.rglob("*"):
        if path.is_file():
            path.unlink()


def write_table(name):
    import pandas as pd

    frame = pd.DataFrame({"a": [1, 2, 3], "b": [4, 5, 6]})
    kind = {"xlsx": "excel", "ods": "excel", "parquet": "parquet"}.get(name[2:], "csv")
    getattr(frame, f"to_{kind}")(name, index=False)


def write_images(suffix, size):
    """Write two classes. The files of one have the same size, so that they are compared."""
    from PIL import Image

    for name in ("a/1", "b/1", "b/2"):
        os.makedirs(f"photos/{name[0]}", exist_ok=True)
        Image.new("RGB", (4, 4), "red").save(path := f"photos/{name}.{suffix}")
        if name[0] == "b":
            os.truncate(path, size)


@pytest.mark.parametrize(
    "read",
    [xpnet.load, lambda path: model().load_weights(path), xpnet.interop.from_keras],
    ids=["model", "weights", "keras"],
)
def test_a_model_file(read):
    model().save("m")
    os.truncate("m", 2**34)
    with pytest.raises(ModelFileError, match=f"'m'.* {PADDED}"):
        read("m")
    os.truncate("m", 2**34 + 1)
    with pytest.raises(ModelFileError, match=r"'m'.* 17,179,869,185 bytes.* is 16 GiB"):
        read("m")


def test_pretrained_weights():
    model().save("m")
    os.truncate("m", 20 << 30)
    with pytest.raises(DataError, match=r"'m'.*is 16 GiB"):
        xpnet.applications.ResNet18(weights="m")


def test_a_checkpoint():
    model().fit(X, Y, checkpoint="run", verbose=0)
    os.truncate("run/checkpoint.safetensors", 20 << 30)
    with pytest.raises(ModelFileError, match="is 16 GiB"):
        model().fit(X, Y, checkpoint="run", verbose=0)


def test_weights_may_be_zeros():
    wide = xpnet.Sequential([xpnet.Input((2200,)), xpnet.layers.Dense(2200)])
    wide.set_weights([np.zeros(weight.shape, np.float32) for weight in wide.weights])
    wide.save("m")
    assert not Path("m").read_bytes()[-(2**24) :].strip(b"\0")
    assert xpnet.load("m").count_params() == 2201 * 2200


@pytest.mark.parametrize("version", ["earliest", "latest"])
def test_hdf5_s_own_zeros_are_told_from_padding(version):
    import h5py

    with h5py.File("k.h5", "w", libver=version) as file:
        file["zeros"] = np.zeros(2**22 + 2**16, np.float32)
    with pytest.raises(ModelFileError, match="does not describe a model"):
        xpnet.interop.from_keras("k.h5")
    os.truncate("k.h5", os.path.getsize("k.h5") + 2**24)
    with pytest.raises(ModelFileError, match=PADDED):
        xpnet.interop.from_keras("k.h5")


@pytest.mark.parametrize(
    ("name", "gib"), [("t.csv", 16), ("t.gz", 16), ("t.parquet", 16), ("t.xlsx", 2), ("t.ods", 2)]
)
def test_a_table(name, gib):
    write_table(name)
    assert read_table(name)["b"].tolist() == [4, 5, 6]
    os.truncate(name, 2**25)
    with pytest.raises(DataError, match=f"{name} is {PADDED}"):
        read_table(name)
    os.truncate(name, (gib << 30) + 1)
    with pytest.raises(DataError, match=f"{name} holds .* is {gib} GiB.*XPNET_MAX_FILE_GIB"):
        read_table(name)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_large_table_is_read_whole_from_a_file_or_a_pipe(tmp_path, pack):
    content = pack(b"a,b\n" + (b"7," + b"x" * 997 + b"\n") * 17_000)
    (tmp_path / "file").write_bytes(content)
    os.mkfifo("pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=(content,), daemon=True).start()
    assert read_table("pipe")["a"].sum() == read_table("file")["a"].sum() == 7 * 17_000


def test_endless_zeros(tmp_path):
    (tmp_path / "t.gz").write_bytes(gzip.compress(b"a,b\n") + gzip.compress(bytes(2**24)) * 1280)
    for path in ("t.gz", "/dev/zero"):
        with pytest.raises(DataError, match=PADDED):
            read_table(path)


def test_unpacking_stops_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_INFLATED", limits._INFLATED._replace(gib=0))
    (tmp_path / "t.gz").write_bytes(gzip.compress(b"1,2\n" * 2**22) * 1280)
    with pytest.raises(DataError, match=r"t\.gz unpacks to at least 16,777,216 bytes"):
        read_table("t.gz")


def test_a_workbook_that_declares_too_much(tmp_path):
    with zipfile.ZipFile("t.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "")
    content = bytearray((tmp_path / "t.xlsx").read_bytes())
    struct.pack_into("<I", content, content.index(b"PK\1\2") + 24, 2**31)  # The unpacked size.
    (tmp_path / "t.xlsx").write_bytes(content)
    with pytest.raises(DataError, match=r"unpacks to at least 2,147,483,648 bytes.* is 1 GiB"):
        read_table("t.xlsx")


@pytest.mark.parametrize("suffix", ["jpg", "png", "gif", "webp", "bmp", "tif", "ppm"])
def test_an_image(suffix):
    write_images(suffix, 2**32 + 1)
    with pytest.raises(DataError, match=rf"b/1\.{suffix}.* is 4 GiB"):
        ImageFolder("photos")
    write_images(suffix, 2**25)
    if suffix in ("bmp", "tif", "ppm"):
        assert np.asarray(ImageFolder("photos").x)[:, 0, 0].tolist() == [[255, 0, 0]] * 3
    else:
        with pytest.raises(DataError, match=PADDED):
            ImageFolder("photos")


def test_the_limit_can_be_raised(monkeypatch):
    from xpnet.data.images.decoding import measure

    write_images("bmp", 5 << 30)
    monkeypatch.setenv("XPNET_MAX_FILE_GIB", "5")
    assert measure("photos/b/1.bmp")[0] == (4, 4, 3)
    monkeypatch.setenv("XPNET_MAX_FILE_GIB", "5G")
    with pytest.raises(ValueError, match="XPNET_MAX_FILE_GIB must be a whole number"):
        measure("photos/b/1.bmp")


@pytest.mark.parametrize(("size", "fault"), [(20 << 30, "is 1 GiB"), (2**25, PADDED)])
def test_a_log_is_refused_and_kept(size, fault):
    logger = xpnet.callbacks.CSVLogger("log.csv", append=True)
    model().fit(X, Y, callbacks=[logger], verbose=0)
    os.truncate("log.csv", size)
    with pytest.raises(DataError, match=rf"log\.csv.*{fault}"):
        model().fit(X, Y, callbacks=[logger], verbose=0)
    assert os.path.getsize("log.csv") == size


def test_a_data_set(tmp_path):
    (tmp_path / "mnist").mkdir()
    (path := tmp_path / "mnist/train-images-idx3-ubyte.gz").touch()
    os.truncate(path, 2**40)
    with pytest.raises(DataError, match="is damaged"):
        xpnet.datasets.load("mnist", tmp_path)


def test_a_hole_before_the_true_end():
    """An interrupted download of several parts at once leaves such files."""

    def spoiled(name):
        content = Path(name).read_bytes()
        os.truncate(name, 2**30)
        with open(name, "ab") as file:
            file.write(content[-200:])
        return name

    for name in ("t.csv", "t.xlsx"):
        write_table(name)
        with pytest.raises(DataError, match=PADDED):
            read_table(spoiled(name))
    model().save("m")
    with pytest.raises(ModelFileError, match=PADDED):
        xpnet.load(spoiled("m"))
    write_images("jpg", 1000)
    spoiled("photos/b/1.jpg")
    with pytest.raises(DataError, match=PADDED):
        ImageFolder("photos")


def test_an_onnx_file():
    xpnet.interop.to_onnx(model(), "m.onnx")
    os.truncate("m.onnx", 2**30)
    with pytest.raises(ModelFileError, match=PADDED):
        xpnet.interop.from_onnx("m.onnx")
