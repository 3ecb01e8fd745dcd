"""Safetensors files with a JSON document, a format version and a checksum of everything."""

import io
import itertools
import json
import os
import re
import reprlib
import threading
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import safetensors
import safetensors.numpy
import xxhash

from xpnet.backends.base import aligned_empty
from xpnet.errors import ModelFileError
from xpnet.storage import limits
from xpnet.storage.atomic import PathLike, atomic_path
from xpnet.storage.formats import LONGEST_HEADER, guess_format, header_length, is_safetensors

Arrays: TypeAlias = dict[str, np.ndarray[Any, Any]]

VERSION = 1
DTYPES = {
    "BOOL": np.dtype(bool),
    **{f"{kind.upper()}{8 * n}": np.dtype(f"<{kind}{n}") for kind in "iu" for n in (1, 2, 4, 8)},
    **{f"F{8 * n}": np.dtype(f"<f{n}") for n in (2, 4, 8)},
}
_CODES = {dtype: code for code, dtype in DTYPES.items()}
_BLOCK = 2**18


def write_tensors(path: PathLike, arrays: Mapping[str, Any], document: Any, *, kind: str) -> None:
    """Write arrays and a document as one safetensors file, whole or not at all.

    Args:
        path: The file to make or replace.
        arrays: NumPy arrays by name.
        document: Anything that JSON can hold.
        kind: A noun for the content, such as "model", which `read_tensors` checks.
    """
    plain = {k: np.asarray(a, a.dtype.newbyteorder("<"), order="C") for k, a in arrays.items()}
    text = json.dumps(document, separators=(",", ":"))
    metadata = {"format": "xpnet", "version": str(VERSION), "kind": kind, "document": text}
    with atomic_path(path) as draft:
        # Another thread may be training. The compiler's helpers work only for other threads.
        alone = sum(thread.name != "xpnet" for thread in threading.enumerate()) == 1
        _write(draft, plain, metadata)
        if not alone and _checksum(metadata, plain) != metadata["checksum"]:
            _write(draft, {name: array.copy() for name, array in plain.items()}, metadata)
        with open(draft, "rb") as file:
            if header_length(file) > LONGEST_HEADER:
                raise ModelFileError(
                    f"The description in {os.fspath(path)!r} would pass the limit of "
                    f"{LONGEST_HEADER >> 20} MiB. Keep long lists of numbers in NumPy arrays."
                )


def _write(path: PathLike, arrays: Arrays, metadata: dict[str, str]) -> None:
    metadata["checksum"] = _checksum(metadata, arrays)
    try:
        safetensors.numpy.save_file(arrays, path, metadata)
    except safetensors.SafetensorError as error:
        if code := re.search(r"os error (\d+)", str(error)):
            raise OSError(int(code[1]), os.strerror(int(code[1]))) from None
        raise


def read_tensors(path: PathLike, *, kind: str | tuple[str, ...]) -> tuple[Arrays, Any]:
    """Read a file that `write_tensors` wrote. Any other, or a damaged one, is a `ModelFileError`.

    Args:
        path: The file.
        kind: The kind that it must have, or a tuple of those that it may have.

    Returns:
        The arrays by name, and the document.
    """
    kinds, path = (kind,) if isinstance(kind, str) else kind, os.path.expanduser(path)
    if os.path.exists(path) and not os.path.isfile(path):  # Opening a pipe could wait for ever.
        raise ModelFileError(f"{path!r} is a folder, a device or a pipe, and not a file.")
    with open(path, "rb") as file:
        limits.check_file(file, limits.MODEL, repr(path))
        try:
            metadata, arrays = _read(path, file)
            if metadata["kind"] not in kinds:
                raise ModelFileError(f"holds xpnet {metadata['kind']!r} data, and no {kinds[0]}.")
            return arrays, json.loads(metadata["document"])
        except (safetensors.SafetensorError, KeyError, ValueError, RecursionError) as error:
            if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                fault = str(error) if isinstance(error, ModelFileError) else _damaged(repr(error))
                raise ModelFileError(f"{path!r} {fault}") from None
    return read_tensors(path, kind=kind)  # Another process replaced it between two reads.


def _read(path: str, file: io.BufferedReader) -> tuple[dict[str, str], Arrays]:
    start = file.read(32)
    if not is_safetensors(start):
        guess = "damaged, or of another format" if start else "empty"
        if found := guess_format(start):
            guess = found.description + found.advice
        raise ModelFileError(f"is not an xpnet file. It is {guess}.")
    if (length := header_length(file)) > LONGEST_HEADER:
        raise ModelFileError(_damaged(f"it declares a header of {length:,} bytes"))
    # The library checks that the shapes fill the file exactly.
    with safetensors.safe_open(path, "np") as opened:
        metadata = opened.metadata() or {}
        _check_version(metadata)
        parts = {name: opened.get_slice(name) for name in opened.offset_keys()}
        arrays = {
            name: aligned_empty(tuple(part.get_shape()), DTYPES[part.get_dtype()])
            for name, part in parts.items()
        }
    ends = itertools.accumulate((array.nbytes for array in arrays.values()), initial=8 + length)
    starts = dict(zip(arrays, ends, strict=False))

    def fetch(name: str, offset: int, block: Any) -> None:
        # Straight to where a Variable can keep it, and hashed while it is in the cache.
        file.seek(starts[name] + offset)
        file.readinto(block)

    if _checksum(metadata, arrays, fetch) != metadata["checksum"]:
        raise ModelFileError(_damaged("its checksum does not match"))
    return metadata, arrays


def _check_version(metadata: Mapping[str, str]) -> None:
    if metadata.get("format") != "xpnet":
        raise ModelFileError("is a safetensors file that xpnet did not write, or a damaged one.")
    if metadata["version"] != str(VERSION):
        raise ModelFileError(
            f"has format version {reprlib.repr(metadata['version'])}, and this xpnet reads up to "
            f"version {VERSION}. Upgrade xpnet; if it is up to date, the file is damaged."
        )


def _damaged(detail: str) -> str:
    return f"is damaged or cut short ({detail[:200]}). Copy it again, or use an earlier file."


def _checksum(
    metadata: Mapping[str, str], arrays: Arrays, fetch: Callable[..., None] | None = None
) -> str:
    digest = xxhash.xxh3_128()
    for key in ("version", "kind", "document"):
        digest.update(f"{metadata[key]}\n".encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}\n{_CODES[array.dtype]}\n{list(array.shape)}\n".encode())
        data: Any = array.reshape(-1).view(np.uint8)
        for offset in range(0, len(data), _BLOCK):
            block = data[offset : offset + _BLOCK]
            if fetch:
                fetch(name, offset, block)
            digest.update(block)
    return digest.hexdigest()
