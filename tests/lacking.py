"""Skipping what a machine lacks. As a plugin, it skips what imports an absent optional package."""

import contextlib
import os

import pytest

OPTIONAL = {
    *("charset_normalizer", "clevercsv", "PIL", "polars", "python_calamine"),
    *("h5py", "huggingface_hub", "matplotlib", "mpi4py", "onnx", "scipy", "sklearn"),
    *("array_api_strict", "hypothesis", "odf", "openpyxl", "pandas", "pyarrow", "xlwt"),
    "hatchling",
    *("jax", "keras", "nbclient", "nbformat", "onnxruntime", "onnxscript", "skl2onnx", "torch"),
}


def give_up(reason):
    """Skip the test, or in CI fail it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@contextlib.contextmanager
def skipping():
    try:
        yield
    except (ModuleNotFoundError, pytest.Collector.CollectError) as error:
        cause = error.__cause__ or error
        absent = isinstance(cause, ModuleNotFoundError) and str(cause.name).partition(".")[0]
        if os.environ.get("CI") or absent not in OPTIONAL:
            raise
        pytest.skip(f"needs {absent}")


class Module(pytest.Module):
    def collect(self):
        with skipping():
            return super().collect()


def pytest_pycollect_makemodule(module_path, parent):
    return Module.from_parent(parent, path=module_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    with skipping():
        return (yield)


pytest_runtest_call = pytest_runtest_setup
