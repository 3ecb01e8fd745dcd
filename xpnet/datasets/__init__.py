"""Public image data sets, loaded by name, two tables of house prices and two sets of texts."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from xpnet._base.arguments import choose
from xpnet._base.porting import missing_from
from xpnet.datasets import catalogue, housing, texts
from xpnet.datasets.idx import read_idx
from xpnet.errors import DataError

__all__ = [
    "Dataset",
    "boston_housing",
    "california_housing",
    "cifar10",
    "cifar100",
    "fashion_mnist",
    "imdb",
    "load",
    "mnist",
    "names",
    "reuters",
]


@dataclass(frozen=True, repr=False, eq=False)
class Dataset:
    """A data set of labelled images, as `load` returns it.

    Args:
        name: The name that it was loaded by.
        x_train: The training images: uint8, of shape `(n, height, width, channels)`.
        y_train: Their labels: int64 indices into `classes`, of shape `(n,)`.
        x_test: The test images, in the same form.
        y_test: Their labels.
        classes: The names of the classes.
    """

    name: str
    x_train: NDArray[np.uint8]
    y_train: NDArray[np.int64]
    x_test: NDArray[np.uint8]
    y_test: NDArray[np.int64]
    classes: tuple[str, ...]

    def __repr__(self) -> str:
        return (
            f"<Dataset {self.name!r}: {len(self.x_train):,} training and {len(self.x_test):,} "
            f"test images of shape {self.x_train.shape[1:]}, {len(self.classes)} classes>"
        )


def names() -> list[str]:
    """Return the names that `load` accepts, sorted."""
    return sorted([*catalogue.SOURCES, catalogue.SAMPLE])


def load(name: str, root: str | os.PathLike[str] | None = None) -> Dataset:
    """Read a data set from `root/<name>/`, downloading the files that are missing.

    Args:
        name: One of `names()`. "fashion-sample" ships with xpnet, and needs no download.
        root: The folder of data sets. By default the environment variable `XPNET_DATA`, or else one
            in the user's cache folder. It is written to only when a file is missing.

    Returns:
        A `Dataset` with the training and test images.

    Examples:
        >>> fashion = xpnet.datasets.load("fashion-sample")
        >>> fashion.x_train.shape, fashion.classes[fashion.y_test[0]]
        ((6900, 28, 28, 1), 'Ankle boot')
    """
    if name not in names():
        raise DataError(f"There is no data set called {name!r}. Choose one of {names()}.")
    if name == catalogue.SAMPLE:
        paths, classes = catalogue.SAMPLE_PATHS, catalogue.FASHION_CLASSES
    else:
        # Imported here because urllib and hashlib would slow `import xpnet`.
        from xpnet.datasets.download import default_root, fetch

        source = catalogue.SOURCES[name]
        folder = Path(default_root() if root is None else root).expanduser()
        folder /= name.removesuffix(catalogue.COARSE)
        paths = tuple(fetch(file, folder, source.mirrors) for file in source.files)
        classes = source.classes
    if len(paths) == 1:
        from xpnet.datasets.cifar import read_cifar

        arrays, classes = read_cifar(paths[0], name.endswith(catalogue.COARSE))
        x_train, y_train, x_test, y_test = arrays
    else:
        x_train, y_train, x_test, y_test = map(read_idx, paths)
        x_train, x_test = x_train[..., None], x_test[..., None]
    return Dataset(
        name, x_train, y_train.astype(np.int64), x_test, y_test.astype(np.int64), classes
    )


_Pairs = tuple[tuple[NDArray[np.uint8], NDArray[np.int64]], ...]


@dataclass(frozen=True)
class _KerasLoader:
    name: str

    def load_data(self) -> _Pairs:
        """Return `(x_train, y_train), (x_test, y_test)`, with no axis for the one channel."""
        data = load(self.name)
        return (data.x_train[..., 0], data.y_train), (data.x_test[..., 0], data.y_test)


def _with_label_columns(data: Dataset) -> _Pairs:
    return (data.x_train, data.y_train[:, None]), (data.x_test, data.y_test[:, None])


class _Cifar10:
    def load_data(self) -> _Pairs:
        """Return `(x_train, y_train), (x_test, y_test)`, with labels of shape `(n, 1)`."""
        return _with_label_columns(load("cifar-10"))


class _Cifar100:
    def load_data(self, label_mode: str = "fine") -> _Pairs:
        """Like that of `cifar10`. `label_mode` is "fine" for 100 classes, or "coarse" for 20."""
        names = {"fine": "cifar-100", "coarse": "cifar-100-coarse"}
        return _with_label_columns(load(choose(label_mode, names, "label_mode")))


boston_housing, california_housing = housing.Boston(), housing.California()
cifar10, cifar100 = _Cifar10(), _Cifar100()
imdb, reuters = texts.Imdb(), texts.Reuters()
mnist, fashion_mnist = _KerasLoader("mnist"), _KerasLoader("fashion-mnist")


if not TYPE_CHECKING:
    __getattr__ = missing_from(globals())
