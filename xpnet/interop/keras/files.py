"""Opening `.keras` and `.h5` files, which are not trusted."""

import collections
import contextlib
import dataclasses
import io
import itertools
import json
import math
import mmap
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from xpnet._base.extras import need
from xpnet.errors import ModelFileError
from xpnet.interop.keras.hdf5_strings import check_strings
from xpnet.storage import limits

_MOST_GROWTH = 20  # Trained weights hardly compress.
_ALWAYS_ALLOWED = 2**24  # Bytes.
_MEMBERS = ("metadata.json", "config.json", "model.weights.h5")
_FILTERS = {1, 2, 3, 32000}  # gzip, shuffle, checksum and LZF. HDF5 loads plugins for others.
_SAVE_AGAIN = 'In Keras, save the whole model with model.save("model.keras").'


@dataclasses.dataclass(frozen=True)
class KerasFile:
    """A model's configuration, and its HDF5 datasets by path, which have not been read yet."""

    config: dict[str, Any]
    version: tuple[int, ...]
    backend: str
    datasets: dict[str, Any]
    legacy: Any  # The group of an `.h5` file that holds each layer's weights, or else `None`.
    assets: dict[str, bytes] = dataclasses.field(default_factory=dict)  # Vocabularies, by path.

    @property
    def weight_bytes(self) -> int:
        return sum(dataset.nbytes for dataset in self.datasets.values())


@contextlib.contextmanager
def opened(handle: io.BufferedReader, path: Path) -> Iterator[KerasFile]:
    """Tell the two formats apart by their contents."""
    limits.check_file(handle, limits.MODEL, "it")
    h5py = need("h5py", "keras")
    limit = _limit(path)
    if handle.peek(4).startswith(b"PK\x03\x04"):
        members = _members(handle, limit)
        metadata, config, weights = map(members.pop, _MEMBERS)
        with h5py.File(io.BytesIO(weights), "r") as file:
            version = _version(json.loads(metadata)["keras_version"])
            yield KerasFile(json.loads(config), version, "", _datasets(file, limit), None, members)
        return
    if not h5py.is_hdf5(path):
        raise ModelFileError(
            "it is neither a .keras archive nor an HDF5 file. ONNX files go to from_onnx, and "
            "xpnet's own to xpnet.load."
        )
    with _hdf5(handle, limit) as (file, datasets):
        attrs = file.attrs
        if "model_config" not in attrs:
            raise ModelFileError(
                f"it does not describe a model, as files from save_weights do not. {_SAVE_AGAIN}"
            )
        weights = file["model_weights"]
        about = collections.ChainMap(attrs, weights.attrs)
        version, backend = _version(text(about["keras_version"])), text(about.get("backend", ""))
        yield KerasFile(json.loads(attrs["model_config"]), version, backend, datasets, weights)


@contextlib.contextmanager
def opened_weights(handle: io.BufferedReader, path: Path) -> Iterator[Any]:
    """Give the group that lists each layer's weights, in an `.h5` file with or without a model."""
    limits.check_file(handle, limits.MODEL, "it")
    with _hdf5(handle, _limit(path)) as (file, _):
        group = file.get("model_weights", file)
        if not listed(group, "layer_names"):
            raise ModelFileError('it lists no layers. In Keras, write model.save("model.h5").')
        yield group


def listed(group: Any, key: str) -> list[str]:
    """Read a list of names from an `.h5` group. A long one is split over key0, key1, ..."""
    chunks = (f"{key}{number}" for number in itertools.count())
    keys = list(itertools.takewhile(group.attrs.__contains__, chunks)) or [key]
    return [text(name) for each in keys for name in group.attrs.get(each, ())]


@contextlib.contextmanager
def _hdf5(handle: io.BufferedReader, limit: int) -> Iterator[tuple[Any, dict[str, Any]]]:
    with mmap.mmap(handle.fileno(), 0, access=mmap.ACCESS_READ) as content:
        check_strings(content)
    with need("h5py", "keras").File(handle, "r") as file:
        yield file, _datasets(file, limit)


def _limit(path: Path) -> int:
    return _ALWAYS_ALLOWED + _MOST_GROWTH * path.stat().st_size


def refuse_folder(path: Path) -> None:
    if path.is_dir():
        raise ModelFileError(f"it is a folder, such as a TensorFlow SavedModel. {_SAVE_AGAIN}")


def text(value: bytes | str) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _version(given: str) -> tuple[int, ...]:
    version = tuple(map(int, re.findall(r"\d+", given)[:2]))
    if not (2, 0) <= version < (4, 0):
        raise ModelFileError(f"Keras {given!r} wrote it, and only Keras 2 and 3 are read.")
    return version


def _members(handle: io.BufferedReader, limit: int) -> dict[str, bytes]:
    with zipfile.ZipFile(handle) as archive:
        if missing := [name for name in _MEMBERS if name not in archive.namelist()]:
            raise ModelFileError(f"it is a zip archive without {missing[0]}. {_SAVE_AGAIN}")
        assets = [name for name in archive.namelist() if name.endswith("/vocabulary.txt")]
        members = [archive.getinfo(name) for name in (*_MEMBERS, *assets)]
        _check_size(sum(member.file_size for member in members), limit)
        # zipfile unpacks other methods without a bound, whatever size they declare.
        if {m.compress_type for m in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise ModelFileError(
                f"it is compressed in a way that Keras does not use. {_SAVE_AGAIN}"
            )
        return {m.filename: archive.open(m).read(m.file_size) for m in members}


def _datasets(file: Any, limit: int) -> dict[str, Any]:
    """Find every dataset without following a link, and refuse any that reaches beyond the file."""
    h5py, links = need("h5py", "keras"), dict[str, Any]()
    file.visititems_links(links.__setitem__)
    if indirect := [name for name, link in links.items() if not isinstance(link, h5py.HardLink)]:
        raise ModelFileError(f"{indirect[0]!r} is a link, which could lead to another file.")
    datasets = {name: item for name in links if isinstance(item := file[name], h5py.Dataset)}
    for name, dataset in datasets.items():
        if dataset.external or dataset.is_virtual:
            raise ModelFileError(f"{name!r} keeps its data in another file.")
        settings = dataset.id.get_create_plist()
        if {settings.get_filter(n)[0] for n in range(settings.get_nfilters())} - _FILTERS:
            raise ModelFileError(f"{name!r} needs an HDF5 plugin. {_SAVE_AGAIN}")
        _check_size(math.prod(dataset.chunks or ()) * dataset.dtype.itemsize, limit)
    _check_size(sum(math.prod(d.shape or ()) * d.dtype.itemsize for d in datasets.values()), limit)
    return {name.replace("\\", "/"): dataset for name, dataset in datasets.items()}


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise ModelFileError(
            f"it declares {size:,} bytes, more than {_MOST_GROWTH} times its own size."
        )
