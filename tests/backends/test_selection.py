"""Choosing a backend. Each way to lack a GPU is played by a stand-in or a fresh process."""

import os
import subprocess
import sys
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xpnet
from numerics import require
from xpnet import get_backend, set_backend, use_backend
from xpnet.backends import NUMPY, gpu, selection
from xpnet.errors import BackendError, BackendFallbackWarning


@pytest.fixture(autouse=True)
def fresh_process(monkeypatch):
    monkeypatch.delenv("XPNET_BACKEND", raising=False)
    monkeypatch.setattr(selection, "_default", None)
    monkeypatch.setattr(gpu, "_warned", set())
    monkeypatch.setattr(gpu, "_started_in", gpu._started_in)


@pytest.fixture
def failing_import(monkeypatch, tmp_path):
    def install(error):
        (tmp_path / "cupy.py").write_text(f"raise {error}")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.delitem(sys.modules, "cupy", raising=False)

    return install


@pytest.fixture
def absent(failing_import):
    failing_import("ModuleNotFoundError(name='cupy')")


def pretend(monkeypatch, count_devices):
    runtime = types.SimpleNamespace(getDeviceCount=count_devices, getDevice=lambda: 0)
    cupy = types.SimpleNamespace(cuda=types.SimpleNamespace(runtime=runtime))
    monkeypatch.setitem(sys.modules, "cupy", cupy)


def check_fallback(name, explanation):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with pytest.raises(BackendError, match=explanation):
            get_backend(name, fallback=False)
        assert get_backend(name) is get_backend(name) is NUMPY
    assert [warning.category for warning in caught] == [BackendFallbackWarning]
    with pytest.raises(BackendFallbackWarning, match=f"CPU instead.*{explanation}"):
        raise caught[0].message


def test_fallback_when_the_library_is_absent(absent):
    check_fallback("cupy", "CuPy is not installed.*cuda12")


def test_fallback_when_the_library_is_broken(failing_import):
    failing_import("ImportError('libcudart.so: cannot open')")
    check_fallback("cupy:0", "fails to import.*libcudart")


def test_fallback_when_there_is_no_such_device(monkeypatch):
    pretend(monkeypatch, lambda: 2)
    check_fallback("cupy:2", "no GPU 2.*'cupy:0', 'cupy:1'")


def test_fallback_with_the_real_wheel_without_gpu(tmp_path):
    require("cupy")
    script = tmp_path / "script.py"
    script.write_text(
        "import xpnet\n"
        "print(xpnet.get_backend('auto').name, xpnet.available_backends())\n"
        "model = xpnet.Sequential([xpnet.Input((2,)), xpnet.layers.Dense(3)], backend='cupy')\n"
        "print(model.backend.name, model.to('cupy').predict([[1.0, 2.0]]).shape)\n"
    )
    done = subprocess.run(
        [sys.executable, "-W", "always::UserWarning", script],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert done.stdout.splitlines() == ["numpy ['numpy']", "numpy (1, 3)"], done.stderr
    assert done.stderr.count("BackendFallbackWarning") == 1
    assert f"{script}:3: BackendFallbackWarning" in done.stderr and "driver" in done.stderr


def enter(name):
    with use_backend(name):
        pass


@pytest.mark.parametrize(
    "ask",
    [get_backend, set_backend, enter, lambda name: xpnet.Variable(1, backend=name)],
    ids=["get", "set", "use", "variable"],
)
def test_the_warning_points_at_the_users_line(absent, ask):
    with pytest.warns(BackendFallbackWarning) as caught:
        ask("cupy")
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.filterwarnings("error")
def test_a_warning_made_an_error_is_raised_every_time_and_auto_is_silent(absent):
    for _ in range(2):
        with pytest.raises(BackendFallbackWarning):
            get_backend("cupy")
    assert get_backend("auto") is get_backend("auto", fallback=False) is NUMPY
    assert xpnet.available_backends() == ["numpy"]


@pytest.mark.parametrize(
    "name", ["cuppy", "NumPy", "cuda", "", "cupy:", "cupy:-1", "cupy:x", "numpy:0", "cupy\n", 0]
)
def test_a_misspelt_name_is_an_error(name):
    for ask in (get_backend, set_backend, enter):
        with pytest.raises(BackendError, match=r"Unknown backend.*'numpy'.*'cupy'") as raised:
            ask(name)
        assert repr(name) in str(raised.value)
    assert get_backend() is NUMPY


def test_an_argument_beats_a_block_which_beats_the_default_and_the_environment(monkeypatch):
    strict = require("array_api_strict")
    first, second = (get_backend(strict, strict.Device(name)) for name in ("device1", "device2"))
    monkeypatch.setenv("XPNET_BACKEND", "misspelt")
    set_backend(first)
    with use_backend(second) as chosen:
        assert get_backend() is chosen is second and get_backend("numpy") is NUMPY
        with pytest.raises(KeyError), use_backend("numpy"):
            raise KeyError
        assert get_backend() is second
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(get_backend).result() is first
    assert get_backend() is first
    set_backend(None)
    with pytest.raises(BackendError, match="'misspelt' in XPNET_BACKEND"):
        get_backend()


def test_a_model_takes_the_default_when_it_is_made():
    other = get_backend(require("array_api_strict"))
    with use_backend(other):
        models = [xpnet.Sequential([xpnet.layers.Dense(1)], backend=b) for b in (None, "numpy")]
    assert [model.backend for model in models] == [other, NUMPY]


def test_the_environment_can_ask_for_a_device(monkeypatch, absent):
    monkeypatch.setenv("XPNET_BACKEND", "cupy")
    with pytest.warns(BackendFallbackWarning):
        assert get_backend() is NUMPY


def test_namespaces():
    strict = require("array_api_strict")
    assert get_backend(np) is get_backend(np, "cpu") is NUMPY
    assert get_backend(strict) == get_backend(strict)
    assert get_backend(strict) != get_backend(strict, strict.Device("device1"))
    names = [get_backend(require(module)).name for module in ("torch", "jax.numpy")]
    assert names == ["torch", "jax"]
    with pytest.raises(BackendError, match="'os' is not an Array API namespace"):
        get_backend(os)
    with pytest.raises(BackendError, match="write 'cupy:1'"):
        get_backend("cupy", 1)


@pytest.mark.parametrize("backend", ["cupy-interpreted"], indirect=True)
def test_a_real_gpu_is_found_by_every_name(backend):
    cupy = require("cupy")
    names = ["cupy", f"cupy:{backend.backend.device.id}", "auto", cupy]
    assert all(get_backend(name) == backend.backend for name in names)
    assert xpnet.available_backends() == ["numpy", "cupy"]
    check_fallback(f"cupy:{cupy.cuda.runtime.getDeviceCount()}", "There is no GPU")
