import os

import numpy as np
import pytest

import xpnet


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """Start from an empty cache, and list what is really compiled."""
    from xpnet.compiler.cpu import native

    add(0)  # The thread driver is compiled once in a process.
    monkeypatch.setenv("XPNET_CACHE", str(tmp_path))
    calls, compile_text = [], native.object_code
    monkeypatch.setattr(
        native, "object_code", lambda *args: calls.append(args) or compile_text(*args)
    )
    return calls


def add(number):
    return xpnet.jit(lambda x: x + number, compile=True)(np.ones(3, np.float32)).tolist()


def test_equal_graphs_are_compiled_once(compilations):
    assert [add(1), add(2), add(1)] == [[2] * 3, [3] * 3, [2] * 3]
    assert len(compilations) == 2


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:99] + bytes([b[99] ^ 1]) + b[100:]]
)
def test_a_damaged_file_is_rebuilt(compilations, tmp_path, damage):
    add(1)
    (file,) = tmp_path.glob("code/*")
    whole = file.read_bytes()
    file.write_bytes(damage(whole))
    assert add(1) == [2] * 3
    assert (len(compilations), file.read_bytes()) == (2, whole)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_code_in_a_folder_that_others_can_write_to_is_not_run(compilations, tmp_path):
    add(1)
    (tmp_path / "code").chmod(0o777)
    assert (add(1), len(compilations)) == ([2] * 3, 2)


def test_an_unusable_cache_only_costs_time(compilations, tmp_path):
    (tmp_path / "code").write_text("a file where the folder should be")
    assert (add(1), add(1), len(compilations)) == ([2] * 3, [2] * 3, 2)


def test_the_cache_is_bounded(compilations, monkeypatch, tmp_path):
    monkeypatch.setattr("xpnet.compiler.cpu.native._CACHE_FILES", 4)
    for number in range(1, 12):
        add(number)
    assert 0 < len(list(tmp_path.glob("code/*"))) <= 4
