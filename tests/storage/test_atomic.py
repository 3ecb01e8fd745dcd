import errno
import os
import stat
import subprocess
import sys

import pytest

from xpnet.storage import atomic_path, atomic_write, check_writable, remove_leftovers

POSIX = pytest.mark.skipif(os.name != "posix", reason="needs links, modes and pipes")


@pytest.fixture
def old(tmp_path):
    (path := tmp_path / "out.txt").write_text("old")
    return path


def test_the_file_changes_only_at_the_end_and_after_a_sync(old, monkeypatch):
    seen = []
    monkeypatch.setattr(os, "fsync", lambda _: seen.append(old.read_text("utf-8")))
    with atomic_write(old, "w") as file:
        file.write("né")
    assert seen[0] == "old"
    assert old.read_text("utf-8") == "né"
    assert list(old.parent.iterdir()) == [old]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), FileNotFoundError(2, "No", "input.csv")])
def test_a_failure_passes_through_and_leaves_nothing(old, error):
    with pytest.raises(type(error)) as raised, atomic_path(old) as draft:
        draft.write_text("half")
        raise error
    assert raised.value is error
    assert (old.read_text(), list(old.parent.iterdir())) == ("old", [old])


def test_a_killed_writer_leaves_the_old_file(old):
    code = "import os, sys, xpnet.storage as s\nwith s.atomic_path(sys.argv[1]): os._exit(0)"
    subprocess.run([sys.executable, "-c", code, old], check=True)
    assert (old.read_text(), len(list(old.parent.iterdir()))) == ("old", 2)
    remove_leftovers(old)
    assert list(old.parent.iterdir()) == [old]


def test_missing_folders_and_folders_in_the_way(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent.*folder does not exist"):
        check_writable(tmp_path / "absent" / "file")
    with pytest.raises(IsADirectoryError, match="is a folder"):
        check_writable(tmp_path)
    check_writable(tmp_path / "file")
    assert not list(tmp_path.iterdir())


@pytest.fixture
def reader(old, monkeypatch):
    """The old file held open, which on Windows, and so here too, keeps it from being replaced."""

    def replace(*paths, really=os.replace):
        if not file.closed:
            raise PermissionError(errno.EACCES, "Access is denied")
        really(*paths)

    if os.name != "nt":
        monkeypatch.setattr(os, "replace", replace)
    with old.open() as file:
        yield file


def test_a_reader_is_waited_for(old, reader, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: reader.close())
    with atomic_write(old) as file:
        file.write(b"new")
    assert old.read_text() == "new"


def test_a_file_that_stays_open_is_reported(old, reader, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    with pytest.raises(PermissionError, match=r"has it open.*unchanged"), atomic_write(old) as file:
        file.write(b"new")
    assert (old.read_text(), list(old.parent.iterdir())) == ("old", [old])


@POSIX
def test_links_and_permissions_are_kept(old):
    old.chmod(0o640)
    (link := old.with_name("link")).symlink_to(old)
    with atomic_write(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), old.read_text()) == (True, "new")
    assert stat.S_IMODE(old.stat().st_mode) == 0o640


@POSIX
def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="pipe, and not a file") as raised:
        check_writable(tmp_path / "pipe")
    assert raised.value.errno == errno.EINVAL
