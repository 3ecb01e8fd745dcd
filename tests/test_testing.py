"""The `backend` fixture, in a suite of a user's own."""

import os
import re
import subprocess
import sys

import pytest

from numerics import require

SUITE = """
import xpnet

def test_square(backend):
    assert xpnet.get_backend() is backend.backend
    assert backend.jit == backend.id.endswith("-compiled")
    if backend.id == "strict":
        assert "device1" in str(backend.float32(1).device)
    step = backend.prepare(xpnet.grad(lambda x: xpnet.array_namespace(x).sum(x * x)))
    assert backend.to_numpy(step(backend.float32([1, 2]))).tolist() == [2, 4]
"""


@pytest.fixture
def run_suite(tmp_path):
    def run(absent, **variables):
        (tmp_path / "test_mine.py").write_text(SUITE)
        (tmp_path / "conftest.py").write_text("pytest_plugins = ['xpnet.testing']")
        for name in absent:
            (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
        inherited = {k: v for k, v in os.environ.items() if k not in ("CI", "XPNET_TEST_BACKENDS")}
        output = subprocess.run(
            [sys.executable, "-m", "pytest", "-v"],
            cwd=tmp_path,
            env=inherited | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ).stdout
        return dict(re.findall(r"test_square\[(.*?)\] ([A-Z]+)", output)) or output

    return run


def test_what_is_missing_is_skipped(run_suite):
    require("llvmlite"), require("array_api_strict")
    assert run_suite(["cupy"]) == {
        "numpy-interpreted": "PASSED",
        "numpy-compiled": "PASSED",
        "strict": "PASSED",
        "cupy-interpreted": "SKIPPED",
        "cupy-compiled": "SKIPPED",
    }


def test_in_ci_only_a_device_may_be_missing(run_suite):
    assert run_suite(["cupy", "array_api_strict", "llvmlite"], CI="true") == {
        "numpy-interpreted": "PASSED",
        "numpy-compiled": "ERROR",
        "strict": "ERROR",
        "cupy-interpreted": "SKIPPED",
        "cupy-compiled": "SKIPPED",
    }


def test_selected_backends_are_required_and_never_fall_back(run_suite):
    outcomes = run_suite(["cupy"], XPNET_TEST_BACKENDS="numpy-interpreted, cupy-interpreted")
    assert outcomes == {"numpy-interpreted": "PASSED", "cupy-interpreted": "ERROR"}


def test_a_misspelt_selection_is_an_error(run_suite):
    assert "XPNET_TEST_BACKENDS names ['numpi']" in run_suite([], XPNET_TEST_BACKENDS="numpi")
