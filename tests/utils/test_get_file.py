"""`get_file`, against a server on the loopback interface."""

import hashlib
import io
import os
import shutil
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from numerics import require
from xpnet import utils
from xpnet.errors import DataError


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.server.body) + self.server.withheld))
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("XPNET_DATA", str(tmp_path))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.requests, server.withheld = b"one", 0, 0
        server.url = f"http://127.0.0.1:{server.server_port}/files/a.tar.gz?x=1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def packed(kind, name="inner/a.txt", link=None):
    buffer = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(name, "text")
    else:
        with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
            member = tarfile.TarInfo(name)
            if link:
                member.type, member.linkname = tarfile.SYMTYPE, link
            member.size = 0 if link else 4
            archive.addfile(member, io.BytesIO(b"text"))
    return buffer.getvalue()


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".origin")
    return sorted(str(path.relative_to(folder)) for path in files)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("tar", {}),
        ("tar", {"fname": "mine.bin", "cache_subdir": "other"}),
        ("tar", {"extract": True}),
        ("tar", {"fname": "mine", "untar": True}),
        ("zip", {"fname": "mine.v1.zip", "extract": True}),
    ],
)
def test_files_lie_where_keras_puts_them(server, tmp_path, kind, options):
    os.environ.setdefault("KERAS_BACKEND", "torch")
    server.body, found = packed(kind), []
    for number, module in enumerate((utils, require("keras").utils)):
        (top := tmp_path / str(number)).mkdir()
        path = module.get_file(origin=server.url, cache_dir=top, **options)
        found.append((Path(path).relative_to(top), files_in(top)))
    assert found[0] == found[1]


@pytest.mark.parametrize("algorithm", ["md5", "sha256"])
def test_a_file_is_downloaded_again_only_if_its_checksum_differs(server, algorithm):
    def get(content=None):
        wanted = content and hashlib.new(algorithm, content).hexdigest()
        return Path(utils.get_file("a", server.url, file_hash=wanted)).read_bytes(), server.requests

    assert [get(), get(), get(b"one")] == [(b"one", 1)] * 3
    with pytest.raises(DataError, match="wrong checksum"):
        get(b"two")
    server.body = b"two"
    assert [get(), get(b"two")] == [(b"one", 2), (b"two", 3)]


def test_two_addresses_with_one_name_give_their_own_files(server):
    first, server.body = utils.get_file(origin=server.url), b"two"
    second = utils.get_file(origin=(other := server.url.replace("files", "others")))
    assert [Path(path).read_bytes() for path in (first, second)] == [b"one", b"two"]
    assert [utils.get_file(origin=url) for url in (server.url, other)] == [first, second]
    assert server.requests == 2


def test_a_reply_that_is_cut_short_leaves_nothing(server, tmp_path):
    server.withheld = 5
    with pytest.raises(DataError, match="cut short"):
        utils.get_file(origin=server.url)
    assert files_in(tmp_path) == []


@pytest.mark.parametrize("member", [{"name": "../out.txt"}, {"name": "link", "link": "../.."}])
def test_a_tar_archive_cannot_leave_its_folder(server, tmp_path, member):
    server.body = packed("tar", **member)
    with pytest.raises(DataError, match="outside"):
        utils.get_file("a", server.url, extract=True, cache_subdir="", cache_dir=tmp_path)
    assert files_in(tmp_path) == ["a_archive"]


def test_nor_can_a_zip_archive_or_a_name(server, tmp_path):
    server.body = packed("zip", "../out.txt")
    folder = utils.get_file("a", server.url, extract=True)
    assert [path.parent for path in tmp_path.rglob("out.txt")] == [Path(folder)]
    for name in ("../a", "..", "a\\b"):
        with pytest.raises(ValueError, match="without a folder"):
            utils.get_file(name, server.url)


def test_what_cannot_be_unpacked_says_why(server, monkeypatch):
    with pytest.raises(DataError, match="no tar or zip archive"):
        utils.get_file("a", server.url, extract=True)
    server.body = packed("zip")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=3))
    with pytest.raises(DataError, match="4 bytes, and the disk has room for 3"):
        utils.get_file("a", server.url, extract=True, force_download=True)
