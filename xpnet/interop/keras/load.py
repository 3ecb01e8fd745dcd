"""`from_keras`."""

import contextlib
import io
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from xpnet._base.tracebacks import entry_point, warn
from xpnet.backends import BackendLike, get_backend, use_backend
from xpnet.errors import ModelFileError, XpnetError
from xpnet.interop.keras import files
from xpnet.interop.keras.masks import follow_keras
from xpnet.interop.keras.parts import parse
from xpnet.interop.keras.vocabularies import load_vocabularies
from xpnet.interop.keras.weights import load_in_order, load_weights
from xpnet.interop.keras.wiring import build_model
from xpnet.layers import Layer
from xpnet.models import Model
from xpnet.storage import rebuilding

_SPARE_BYTES = 2**24
_MOST_CALLS = 100_000
# What zipfile, h5py, json and the walk over a configuration raise for a damaged file.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, SystemError, OverflowError),
    *(LookupError, TypeError, AttributeError, ValueError, struct.error),
)


@entry_point
def from_keras(
    path: str | os.PathLike[str],
    *,
    classes: Sequence[Any] | None = None,
    backend: BackendLike = None,
) -> Model:
    """Read a model that Keras 2 or 3 saved. Nothing in the file is run.

    Args:
        path: The `.keras` or `.h5` file.
        classes: The class of each output unit, for `predict_classes`. Keras's files hold none.
        backend: Where the model computes, such as "numpy" or "cupy". By default,
            `xpnet.get_backend()`.

    Returns:
        An ordinary model, not yet compiled, that takes the file's own input layout.
    """
    home = get_backend(backend)
    with _reading(path) as source, use_backend(home), files.opened(*source) as file:
        model = _read(file)
    model.classes = classes
    return model


def load_weights_in_order(layers: Sequence[Layer], path: str | os.PathLike[str]) -> None:
    """Give layers the weights of an `.h5` file, which are paired with them by position."""
    with _reading(path) as source, files.opened_weights(*source) as group:
        load_in_order(layers, group)


@contextlib.contextmanager
def _reading(given: str | os.PathLike[str]) -> Iterator[tuple[io.BufferedReader, Path]]:
    """Open a file, and name it in whatever goes wrong while it is read."""
    path = Path(given).expanduser()
    try:
        files.refuse_folder(path)
        with open(path, "rb") as handle:
            try:
                yield handle, path
            except XpnetError as error:
                raise ModelFileError(str(error)) from None
            except _DAMAGE as error:
                raise ModelFileError(f"it is damaged ({error!r:.200}). Save it again.") from error
    except ModelFileError as error:
        error.args = (f"Cannot import {os.fspath(path)!r}: {error}",)
        raise


def _read(file: files.KerasFile) -> Model:
    root, problems = parse(file)
    if problems.refused:
        raise ModelFileError(_listed("these layers are not supported.", problems.refused))
    if not root.is_model:
        raise ModelFileError("it holds a single layer. Save a Sequential or functional model.")
    # A trial build without weights stops a description that asks for more than the file holds.
    with rebuilding.within(rebuilding.Allowance(4 * file.weight_bytes + _SPARE_BYTES, _MOST_CALLS)):
        trial, _ = parse(file)
        load_vocabularies(trial, file)
        build_model(trial)
    load_vocabularies(root, file)
    model = build_model(root)
    load_weights(root, file)
    problems.changed += follow_keras(model, file.version)
    if problems.changed:
        warn(_listed("The imported model differs from Keras's.", problems.changed))
    return model


def _listed(title: str, lines: list[str]) -> str:
    return "\n- ".join([title, *lines])
