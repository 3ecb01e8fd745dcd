"""The two tables of house prices that Keras hosts, split as Keras splits them."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet._base.arguments import choose, number
from xpnet.datasets.catalogue import File

HOME = ("https://storage.googleapis.com/tensorflow/tf-keras-datasets/",)
SHA256 = {
    "boston_housing.npz": "f553886a1f8d56431e820c5b82552d9d95cfcb96d1e678153f8839538947dff5",
    "california_housing.npz": "1a2e3a52e0398de6463aebe6f4a8da34fb21fbb6b934cf88c3425e766f2a1a6f",
}
_Pairs = tuple[tuple[NDArray[Any], NDArray[Any]], ...]


class Boston:
    def load_data(self, *, test_split: float = 0.2, seed: int = 113) -> _Pairs:
        """Return `(x_train, y_train), (x_test, y_test)`: 506 rows, shuffled by `seed`."""
        return _split("boston_housing.npz", None, test_split, seed)


class California:
    def load_data(
        self, version: str = "large", *, test_split: float = 0.2, seed: int = 113
    ) -> _Pairs:
        """Like that of `boston_housing`. "large" has 20,640 rows, and "small" the first 600."""
        rows = choose(version, {"large": None, "small": 600}, "version")
        return _split("california_housing.npz", rows, test_split, seed)


def _split(name: str, rows: int | None, test_split: float, seed: int) -> _Pairs:
    # Imported here because urllib and hashlib would slow `import xpnet`.
    from xpnet.datasets.download import default_root, fetch

    share = 1 - number(test_split, "test_split", below=1)
    folder = Path(default_root(), "housing").expanduser()
    with np.load(fetch(File(name, None, SHA256[name]), folder, HOME)) as file:
        x, y = file["x"][:rows], file["y"][:rows]
    parts = np.split(np.random.RandomState(seed).permutation(len(x)), [int(len(x) * share)])
    return tuple((x[part], y[part]) for part in parts)
