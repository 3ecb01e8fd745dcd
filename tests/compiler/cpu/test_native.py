"""The caches of machine code, in memory and on disk."""

import gc
import os

import numpy as np
import pytest

import xpnet


def add(times):
    """Add 1 to ones so many times. Each number of times is another function."""

    def repeated(x, y):
        for _ in range(times):
            x = x + y
        return x

    return xpnet.jit(repeated, compile=True)(*np.ones((2, 3), np.float32)).tolist()


def two_stages():
    spread = xpnet.jit(lambda x: x - xpnet.array_namespace(x).sum(x), compile=True)
    return spread(np.ones(3, np.float32)).tolist()


def test_equal_graphs_are_compiled_once(compilations):
    assert [add(1), add(2), add(1)] == [[2] * 3, [3] * 3, [2] * 3]
    assert len(compilations) == 2


def test_another_process_finds_a_stage_that_was_compiled_with_others(compilations, forget_code):
    assert two_stages() == [-2] * 3
    for function in (
        lambda x, y: x - y,
        lambda x, y: xpnet.array_namespace(x).sum(x) - y,
    ):
        forget_code()
        xpnet.jit(function, compile=True)(np.ones(3, np.float32), np.ones((), np.float32))
    assert [text.count("define ") for text in compilations] == [2, 1]  # The scalar difference.


def test_a_folder_without_links_still_serves(compilations, forget_code, monkeypatch):
    def refuse(*paths):
        raise OSError("Operation not supported")

    monkeypatch.setattr(os, "link", refuse)
    two_stages()
    forget_code()
    assert (two_stages(), len(compilations)) == ([-2] * 3, 1)


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:199] + bytes([b[199] ^ 1]) + b[200:]]
)
def test_a_damaged_file_is_rebuilt(compilations, forget_code, tmp_path, damage):
    add(1)
    (file,) = tmp_path.glob("code/*")
    whole = file.read_bytes()
    file.write_bytes(damage(whole))
    forget_code()
    assert add(1) == [2] * 3
    assert (len(compilations), file.read_bytes()) == (2, whole)


def test_a_file_under_the_wrong_name_is_not_run(compilations, forget_code, tmp_path):
    add(1), add(2)
    first, second = tmp_path.glob("code/*")
    first.write_bytes(second.read_bytes())
    forget_code()
    assert (add(1), add(2), len(compilations)) == ([2] * 3, [3] * 3, 3)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_code_in_a_folder_that_others_can_write_to_is_not_run(compilations, forget_code, tmp_path):
    add(1)
    (tmp_path / "code").chmod(0o777)
    forget_code()
    assert (add(1), len(compilations)) == ([2] * 3, 2)


def test_an_unusable_cache_only_costs_time(compilations, forget_code, tmp_path):
    (tmp_path / "code").write_text("a file where the folder should be")
    add(1)
    forget_code()
    assert (add(1), len(compilations)) == ([2] * 3, 2)


@pytest.mark.parametrize("files", [4, 32])
def test_the_folder_is_bounded(compilations, monkeypatch, tmp_path, files):
    monkeypatch.setattr("xpnet.compiler.cpu.code_files._CACHE_FILES", files)
    for times in range(1, files + 8):
        add(times)
        assert 0 < len(list(tmp_path.glob("code/*"))) <= files


def test_code_in_memory_is_bounded_but_stays_while_in_use(compilations, monkeypatch):
    from xpnet.compiler.cpu import code_cache

    monkeypatch.setattr(code_cache, "_SPARE_BYTES", 100_000)
    negate = xpnet.jit(lambda x: -x, compile=True)
    negate(np.ones(3))
    for times in range(1, 12):
        add(times)
    gc.collect()
    assert 1 < len(code_cache._loaded) <= 4
    assert negate(np.ones(3)).tolist() == [-1] * 3
