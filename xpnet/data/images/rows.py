"""Pictures as an array whose rows are decoded when they are needed."""

from typing import Any

import numpy as np

from xpnet.data.images.decoding import Pixels, Shape, are_heavy, decode, for_each
from xpnet.data.lazy import LazyRows
from xpnet.graph.program import Rows

CACHE_BYTES = 2**31


class ImageRows(LazyRows):
    """One row for each of `sources`. If all fit in `cache_bytes`, each is decoded only once."""

    dtype = np.dtype(np.uint8)

    def __init__(self, sources: Any, shape: Shape, crop: float | None, cache_bytes: int) -> None:
        self.sources, self.row_shape, self.crop = sources, shape, crop
        self.shape, self.cache_bytes = (len(sources), *shape), cache_bytes
        self.fits = len(sources) * int(np.prod(shape)) <= cache_bytes
        self._cache = np.empty(self.shape if self.fits else 0, np.uint8)
        self._cached = np.zeros(len(sources), bool)
        self._heavy = are_heavy(sources, shape)

    def take(self, rows: Rows) -> Pixels:
        rows = np.asarray(rows, np.int64)
        if not self.fits:
            pixels = np.empty((len(rows), *self.row_shape), np.uint8)
            self._decode(rows, pixels, np.arange(len(rows)))
            return pixels
        self._fill(np.unique(rows[~self._cached[rows]]))
        return self._cache[rows]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Pixels:
        return np.asarray(self.take(np.arange(len(self))), dtype)

    def load(self) -> None:
        """Decode all rows now, if they fit."""
        if self.fits:
            self._fill(np.flatnonzero(~self._cached))

    def whole(self) -> Pixels | None:
        return self._cache if self._cached.all() else None

    def _fill(self, rows: Rows) -> None:
        if len(rows):
            self._decode(rows, self._cache, rows)
            self._cached[rows] = True

    def _decode(self, rows: Rows, pixels: Pixels, places: Rows) -> None:
        def work(n: int) -> None:
            pixels[places[n]] = decode(self.sources[rows[n]], self.row_shape, self.crop)

        for_each(work, range(len(rows)), parallel=self._heavy)
