"""A pytest fixture that runs a test on every backend and engine.

Put `pytest_plugins = ["xpnet.testing"]` in the top `conftest.py`, and give a test an argument
named `backend`. `XPNET_TEST_BACKENDS`, a comma-separated list of ids, selects among them and makes
a missing one a failure. With `CI` set, only a missing GPU is still a skip.
"""

import importlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpnet._base.extras import need
from xpnet.backends import Array, Backend, get_backend, to_numpy, use_backend
from xpnet.compiler import choose_engine
from xpnet.errors import BackendError, CompileError
from xpnet.transforms import jit

need("pytest", "test")

import pytest  # noqa: E402

BACKENDS = ("numpy-interpreted", "numpy-compiled", "strict", "cupy-interpreted", "cupy-compiled")
OTHER_BACKENDS = ("torch", "jax")  # For `pytest.mark.parametrize("backend", ..., indirect=True)`.


@dataclass(frozen=True)
class BackendCase:
    """A backend and an engine. During the test, new models default to this backend.

    Args:
        id: The case's name, such as "numpy-compiled".
        backend: The `Backend` that the test runs on.
        jit: The value for `model.compile(jit=...)`.
    """

    id: str
    backend: Backend
    jit: bool

    def asarray(self, values: Any, dtype: Any = None) -> Array:
        """Return values as an array of the backend.

        Args:
            values: An array of any library, a list or a number.
            dtype: The NumPy dtype to convert to. By default the values' own.
        """
        return self.backend.asarray(values, dtype)

    def float32(self, values: Any) -> Array:
        """Return values as a float32 array of the backend.

        Args:
            values: An array of any library, a list or a number.
        """
        return self.asarray(values, np.float32)

    def to_numpy(self, array: Array) -> np.ndarray[Any, Any]:
        """Return an array's values as a NumPy array.

        Args:
            array: An array of any library.
        """
        return to_numpy(array)

    def prepare(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return a version of a function that is traced and runs on this case's engine.

        Args:
            function: Array API code, as for `xpnet.jit`.
        """
        return jit(function, compile=self.jit)


def _open(name: str) -> BackendCase:
    library, _, engine = name.partition("-")
    if library == "strict":
        strict = importlib.import_module("array_api_strict")
        chosen = get_backend(strict, strict.Device("device1"))
    elif library in OTHER_BACKENDS:
        chosen = get_backend(importlib.import_module("jax.numpy" if library == "jax" else library))
    else:
        chosen = get_backend(library, fallback=False)
    choose_engine(chosen, engine == "compiled")
    return BackendCase(name, chosen, engine == "compiled")


def _selected() -> list[str]:
    names = [name.strip() for name in os.environ.get("XPNET_TEST_BACKENDS", "").split(",")]
    if unknown := set(names) - {"", *BACKENDS, *OTHER_BACKENDS}:
        raise BackendError(
            f"XPNET_TEST_BACKENDS names {sorted(unknown)}. Choose from {BACKENDS + OTHER_BACKENDS}."
        )
    return [name for name in names if name]


@pytest.fixture(params=_selected() or BACKENDS)
def backend(request: pytest.FixtureRequest) -> Iterator[BackendCase]:
    """Run the test once for each backend and engine.

    Args:
        request: Supplied by pytest. Its `param` is the id of the case.

    Yields:
        The `BackendCase` to test on.
    """
    name = request.param
    if _selected() and name not in _selected():
        pytest.skip(f"XPNET_TEST_BACKENDS leaves out {name}")
    try:
        case = _open(name)
    except (ImportError, BackendError, CompileError) as error:
        if _selected() or (os.environ.get("CI") and not name.startswith("cupy")):
            raise
        pytest.skip(f"{name}: {error}")
    with use_backend(case.backend):
        yield case
