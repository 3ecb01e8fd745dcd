"""Downloads, against a server on the loopback interface."""

import gzip
import hashlib
import os
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import platformdirs
import pytest

from xpnet import datasets
from xpnet.datasets import catalogue, download
from xpnet.errors import DataError

IMAGES = np.arange(5 * 2 * 3, dtype=np.uint8).reshape(5, 2, 3)
FILES = {
    "a.gz": gzip.compress(struct.pack(">4I", 2051, 3, 2, 3) + IMAGES[:3].tobytes()),
    "b.gz": gzip.compress(struct.pack(">2I3B", 2049, 3, 1, 0, 1)),
    "c.gz": gzip.compress(struct.pack(">4I", 2051, 2, 2, 3) + IMAGES[3:].tobytes()),
    "d.gz": gzip.compress(struct.pack(">2I2B", 2049, 2, 0, 1)),
}
FAULTS = ["missing", "altered", "truncated", "overlong", "dropped", "misdirected"]


class Mirror(BaseHTTPRequestHandler):
    """Serves `/<behaviour>/<file>`."""

    def do_GET(self):
        _, behaviour, name = self.path.split("/")
        self.server.requested.append(name)
        if behaviour == "missing":
            self.send_error(404)
        elif behaviour == "misdirected":
            self.send_response(302)
            self.send_header("Location", "http://[")
            self.end_headers()
        elif behaviour != "dropped":
            good = FILES[name]
            faulty = {"altered": good[::-1], "truncated": good[:-9], "overlong": good * 2}
            body = faulty.get(behaviour, good)
            self.send_response(200)
            self.send_header("Content-Length", str(max(len(good), len(body))))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def serve(monkeypatch):
    """Offer only the data set "toy", from mirrors that behave as named; return the request log."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Mirror)
    server.requested = []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def serve(*behaviours):
        mirrors = [f"http://127.0.0.1:{server.server_port}/{kind}/" for kind in behaviours]
        files = [
            catalogue.File(name, len(content), hashlib.sha256(content).hexdigest())
            for name, content in FILES.items()
        ]
        source = catalogue.DatasetSource(mirrors, files, ("no", "yes"))
        monkeypatch.setattr(catalogue, "SOURCES", {"toy": source})
        return server.requested

    yield serve
    server.shutdown()
    server.server_close()


def contents(root):
    return {path.name: path.read_bytes() for path in (root / "toy").iterdir()}


def test_downloads_and_reads_the_four_files(serve, tmp_path, capsys):
    serve("good")
    toy = datasets.load("toy", tmp_path)
    np.testing.assert_array_equal(toy.x_train, IMAGES[:3, :, :, None], strict=True)
    np.testing.assert_array_equal(toy.x_test, IMAGES[3:, :, :, None], strict=True)
    assert (toy.y_train.tolist(), toy.y_test.tolist()) == ([1, 0, 1], [0, 1])
    assert contents(tmp_path) == FILES
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("Downloading")) == ("", 4)


def test_downloads_only_what_is_missing(serve, tmp_path):
    requested = serve("good")
    datasets.load("toy", tmp_path)
    (tmp_path / "toy/c.gz").unlink()
    datasets.load("toy", tmp_path)
    assert requested == [*FILES, "c.gz"]


def test_a_complete_root_is_only_read(serve, tmp_path):
    requested = serve("good")
    folder = tmp_path / "toy"
    folder.mkdir()
    for name, content in FILES.items():
        (folder / name).write_bytes(content)
    # Permissions do not bind the superuser, but any write would change the folder's time.
    os.utime(folder, (0, 0))
    folder.chmod(0o555)
    assert len(datasets.load("toy", tmp_path).x_train) == 3
    assert (requested, folder.stat().st_mtime) == ([], 0)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failed_download_says_what_to_do_and_leaves_nothing(serve, tmp_path, fault):
    serve(fault)
    with pytest.raises(DataError, match=rf"(?s)/{fault}/a\.gz: .*copy the file into"):
        datasets.load("toy", tmp_path)
    assert contents(tmp_path) == {}


def test_later_mirrors_stand_in_for_faulty_ones(serve, tmp_path):
    serve(*FAULTS, "good")
    datasets.load("toy", tmp_path)
    assert contents(tmp_path) == FILES


def test_an_interrupted_write_leaves_nothing(serve, tmp_path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    serve("good")
    monkeypatch.setattr(download.os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        datasets.load("toy", tmp_path)
    assert contents(tmp_path) == {}


def test_simultaneous_loads_all_succeed(serve, tmp_path):
    serve("good")
    with ThreadPoolExecutor(4) as pool:
        loaded = list(pool.map(datasets.load, ["toy"] * 4, [tmp_path] * 4))
    assert [toy.y_test.tolist() for toy in loaded] == [[0, 1]] * 4
    assert contents(tmp_path) == FILES


def test_a_damaged_file_is_refused_and_kept(serve, tmp_path):
    serve("good")
    datasets.load("toy", tmp_path)
    (tmp_path / "toy/b.gz").write_bytes(b"mine")
    with pytest.raises(DataError, match=r"b\.gz.*damaged.*Delete it"):
        datasets.load("toy", tmp_path)
    assert contents(tmp_path)["b.gz"] == b"mine"


def test_an_unusable_root_is_refused_before_downloading(serve, tmp_path):
    requested = serve("good")
    (tmp_path / "file").touch()
    with pytest.raises(DataError, match="root= or XPNET_DATA"):
        datasets.load("toy", tmp_path / "file")
    assert requested == []


def test_root_is_the_argument_then_the_environment_then_the_cache(serve, tmp_path, monkeypatch):
    serve("good")
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setenv("XPNET_DATA", str(tmp_path / "environment"))
    datasets.load("toy", tmp_path / "argument")
    assert os.listdir(tmp_path) == ["argument"]
    datasets.load("toy")
    assert contents(tmp_path / "environment") == FILES
    monkeypatch.delenv("XPNET_DATA")
    datasets.load("toy")
    assert contents(tmp_path / "xpnet/datasets") == FILES
