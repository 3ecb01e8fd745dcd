import weakref

import pytest

from numerics import require


@pytest.fixture(autouse=True)
def needs_llvmlite():
    require("llvmlite")


@pytest.fixture
def forget_code(monkeypatch):
    """A function that empties the code cache in memory, as a new process would find it."""
    from xpnet.compiler.cpu import code_cache

    def forget():
        monkeypatch.setattr(code_cache, "_loaded", weakref.WeakValueDictionary())
        monkeypatch.setattr(code_cache, "_recent", {})

    return forget


@pytest.fixture
def compilations(monkeypatch, tmp_path, forget_code):
    """Start from empty caches, and list the text of each module that is really compiled."""
    from xpnet.compiler.cpu import native, target, threads

    threads.team(target.host_target(), threads.thread_count())  # Compiled once in a process.
    forget_code()
    monkeypatch.setenv("XPNET_CACHE", str(tmp_path))
    texts, compile_text = [], native.object_code
    monkeypatch.setattr(
        native, "object_code", lambda text, *args: texts.append(text) or compile_text(text, *args)
    )
    return texts


@pytest.fixture(params=["host", "avx2", "sse2"])
def instruction_set(request, monkeypatch):
    """Generate code for this machine, then for each older x86 level that it can run."""
    if request.param != "host":
        llvm = require("llvmlite.binding")
        x86 = llvm.get_process_triple().startswith("x86_64")
        if not (x86 and llvm.get_host_cpu_features().get(request.param)):
            pytest.skip(f"this processor does not run {request.param}")
        monkeypatch.setenv("XPNET_CPU", request.param)
    return request.param
