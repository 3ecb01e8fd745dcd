"""A plugin that gives tests a GPU, or else the emulator, and keeps a CUDA error from spreading.

Tests that compute with CuPy get the marker `gpu`, by which ci/gpu selects them.
"""

import os
import sys
from pathlib import Path

import pytest

import emulator
import xpnet
from lacking import give_up
from xpnet.backends import gpu as cuda

OBSTACLE = emulator.obstacle()
_spoilt = False

if not OBSTACLE:
    emulator.install()


def emulated(cards="90,75"):
    """Return the environment that ci/emulate gives a process."""
    tests = Path(__file__).parent
    paths = [tests / "emulator" / "startup", tests, tests.parent, os.environ.get("PYTHONPATH")]
    search_path = os.pathsep.join(map(str, filter(None, paths)))
    return os.environ | {"PYTHONPATH": search_path, "XPNET_EMULATED_GPUS": cards}


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: computes with CuPy")
    config.addinivalue_line("markers", "large: takes minutes on the emulator, so needs ci/emulate")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        backend = item.callspec.params.get("backend") if hasattr(item, "callspec") else None
        if "gpu" in item.fixturenames or str(backend).startswith("cupy"):
            item.add_marker("gpu")


@pytest.fixture
def computer(monkeypatch):
    """The emulator, switched on, with its counts at zero."""
    if OBSTACLE:
        (give_up if "gcc" in OBSTACLE else pytest.skip)(OBSTACLE)
    monkeypatch.setattr(emulator.computer, "switched_on", True)
    monkeypatch.setattr(cuda, "_started_in", cuda._started_in)  # It is switched off afterwards.
    emulator.computer.counts.clear()
    yield emulator.computer
    _raise_any_fault()


@pytest.fixture
def gpu(request):
    """The backend of a real GPU if there is one, and else of the emulator's first."""
    try:
        return xpnet.get_backend("cupy", fallback=False)
    except xpnet.errors.BackendError as error:
        if request.node.get_closest_marker("large") or "real CUDA" in str(OBSTACLE):
            pytest.skip(str(error))
    request.getfixturevalue("computer")
    return xpnet.get_backend("cupy", fallback=False)


@pytest.fixture
def last_gpu(gpu):
    """The emulator's last is of the oldest kind that CUDA 13 serves."""
    count = sys.modules["cupy"].cuda.runtime.getDeviceCount()
    return xpnet.get_backend(f"cupy:{count - 1}", fallback=False)


@pytest.fixture
def cupy(gpu):
    return sys.modules["cupy"]


@pytest.fixture(autouse=True)
def cuda_errors(request):
    yield
    if request.node.get_closest_marker("gpu"):
        _raise_any_fault()


def _raise_any_fault():
    """Blame a kernel's fault on the test that launched it, though it may show only later."""
    global _spoilt
    if not (cupy := sys.modules.get("cupy")):
        return
    try:
        for index in range(cupy.cuda.runtime.getDeviceCount()):
            with cupy.cuda.Device(index) as device:
                device.synchronize()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if error.status not in (35, 100):  # No driver, and no GPU.
            _spoilt = True
            raise


def pytest_runtest_logfinish():
    """After such a fault every CUDA call fails, until the process ends."""
    if _spoilt and os.environ.get("PYTEST_XDIST_WORKER"):
        os._exit(1)  # pytest-xdist starts another worker for the remaining tests.
    if _spoilt:
        pytest.exit("A CUDA error has spoilt this process.", returncode=1)
