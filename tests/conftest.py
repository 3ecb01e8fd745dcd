import gc
import os
import signal
import weakref

import pytest

import xpnet

pytest_plugins = ["lacking", "gpus", "xpnet.testing"]


@pytest.fixture(scope="session", autouse=True)
def private_compile_cache(tmp_path_factory):
    """Keep tests from reading or filling the user's own cache. The workers of a run share one."""
    folder = tmp_path_factory.getbasetemp()
    run_folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    os.environ["XPNET_CACHE"] = str(run_folder / "cache")


def pytest_sessionstart():
    """Collect garbage less often: a full pass over the oracles' objects takes most of a second."""
    gc.set_threshold(20_000)


def pytest_configure():
    """A shell starts its background jobs with Ctrl-C ignored, and some tests press it."""
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def seeded():
    xpnet.seed(0)


@pytest.fixture
def programs(monkeypatch):
    """Weak references to the programs built during the test."""
    built, build = [], xpnet.compiled.build_program

    def record(*args):
        program = build(*args)
        built.append(weakref.ref(program))
        return program

    monkeypatch.setattr(xpnet.compiled, "build_program", record)
    return built
