"""The two sets of texts that Keras hosts as ranks of words, numbered and split as Keras does."""

import json
import pickle
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet._base.arguments import number
from xpnet.datasets.catalogue import File
from xpnet.datasets.housing import HOME
from xpnet.errors import DataError

# The checksums are those in Keras's source, which has only an MD5 for each index of words.
CHECKSUMS = {
    "imdb.npz": "69664113be75683a8fe16e3ed0ab59fda8886cb3cd7ada244f7d9544e4676b9f",
    "imdb_word_index.json": "bfafd718b763782e994055a2d397834f",
    "reuters.npz": "d6586e694ee56d7a4e65172e12b3e987c03096cb01eab99753921ef915959916",
    "reuters_word_index.json": "4d44cc38712099c9e383dc6e5f11a921",
}
_Pair = tuple[NDArray[Any], NDArray[Any]]


class Imdb:
    def load_data(
        self,
        path: str = "imdb.npz",
        num_words: int | None = None,
        skip_top: int = 0,
        maxlen: int | None = None,
        seed: int = 113,
        start_char: int | None = 1,
        oov_char: int | None = 2,
        index_from: int = 3,
    ) -> tuple[_Pair, ...]:
        """Return `(x_train, y_train), (x_test, y_test)`: film reviews, and 1 for a good one.

        Each review is a list: `start_char`, then each word's rank plus `index_from`. Ids below
        `skip_top` or from `num_words` on become `oov_char`, or are dropped if that is `None`.
        Reviews of `maxlen` ids or more are left out. `path` changes nothing.
        """
        file, order = _read("imdb.npz"), np.random.RandomState(seed)
        parts = [
            _numbered(file[f"x_{part}"], file[f"y_{part}"], order, start_char, index_from, maxlen)
            for part in ("train", "test")
        ]
        return _limited(parts, range(skip_top, num_words or _highest(parts)), oov_char)

    def get_word_index(self, path: str = "imdb_word_index.json") -> dict[str, int]:
        """Return each word's rank, from 1. `load_data` adds `index_from` to those."""
        return dict(json.loads(_fetch("imdb_word_index.json").read_bytes()))


class Reuters:
    def load_data(
        self,
        path: str = "reuters.npz",
        num_words: int | None = None,
        skip_top: int = 0,
        maxlen: int | None = None,
        test_split: float = 0.2,
        seed: int = 113,
        start_char: int | None = 1,
        oov_char: int | None = 2,
        index_from: int = 3,
    ) -> tuple[_Pair, ...]:
        """Like that of `imdb`, for news stories and their 46 topics."""
        share = 1 - number(test_split, "test_split", below=1)
        file, order = _read("reuters.npz"), np.random.RandomState(seed)
        whole = [_numbered(file["x"], file["y"], order, start_char, index_from, maxlen)]
        ((x, y),) = _limited(whole, range(skip_top, num_words or _highest(whole)), oov_char)
        cut = int(len(x) * share)
        return (x[:cut], y[:cut]), (x[cut:], y[cut:])

    def get_word_index(self, path: str = "reuters_word_index.json") -> dict[str, int]:
        """Return each word's rank, from 1. `load_data` adds `index_from` to those."""
        return dict(json.loads(_fetch("reuters_word_index.json").read_bytes()))


def _numbered(
    x: Any, y: Any, order: Any, start: int | None, offset: int, maxlen: int | None
) -> tuple[list[NDArray[Any]], NDArray[Any]]:
    """Shuffle texts, turn their ranks into ids, and leave out the long ones."""
    first = np.array([] if start is None else [start], np.int64)
    rows = [n for n in order.permutation(len(x)) if not maxlen or len(first) + len(x[n]) < maxlen]
    if not rows:
        raise DataError(f"No text is shorter than maxlen={maxlen}. Raise it.")
    return [np.concatenate([first, np.array(x[n], np.int64) + offset]) for n in rows], y[rows]


def _highest(parts: Iterable[Any]) -> int:
    return max(int(ids.max(initial=0)) for x, _ in parts for ids in x)


def _limited(parts: Iterable[Any], kept: range, other: int | None) -> tuple[_Pair, ...]:
    def limit(ids: NDArray[Any]) -> Any:
        known = (ids >= kept.start) & (ids < kept.stop)
        return (ids[known] if other is None else np.where(known, ids, other)).tolist()

    return tuple((np.fromiter(map(limit, x), object, len(x)), y) for x, y in parts)


def _fetch(name: str) -> Path:
    # Imported here because urllib and hashlib would slow `import xpnet`.
    from xpnet.datasets.download import default_root, fetch

    folder = Path(default_root(), name.partition(".")[0].partition("_")[0]).expanduser()
    return fetch(File(name, None, CHECKSUMS[name]), folder, HOME)


def _read(name: str) -> dict[str, Any]:
    """Read an `.npz` file, in which an array of lists is a pickle."""
    found = {}
    with zipfile.ZipFile(_fetch(name)) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                first = np.lib.format.read_magic(file) == (1, 0)
                header = getattr(np.lib.format, f"read_array_header_{1 if first else 2}_0")
                if header(file)[2].hasobject:
                    array = _Lists(file, encoding="latin1").load().items
                else:
                    file.seek(0)
                    array = np.lib.format.read_array(file, allow_pickle=False)
            found[member.removesuffix(".npy")] = array
    return found


class _Inert:
    """Stands for the parts of NumPy that an array's pickle names, and keeps the array's items."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.items = state[-1]


class _Lists(pickle.Unpickler):
    """Reads an array of lists of numbers. Nothing that a pickle names is imported or run."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] != "numpy" or name not in ("_reconstruct", "ndarray", "dtype"):
            raise DataError(f"The file holds code, {module}.{name}, which is never run.")
        return _Inert
