"""Pictures as an array whose rows are decoded when they are needed."""

from typing import Any

import numpy as np

from xpnet.data.images.decoding import Pixels, Shape, decode, for_each, needs_threads
from xpnet.data.images.tones import Tones
from xpnet.data.lazy import LazyRows
from xpnet.graph.program import Rows

CACHE_BYTES = 2**31


class ImageRows(LazyRows):
    """One row for each of `sources`. If all fit in `cache_bytes`, each is decoded only once."""

    dtype: np.dtype[Any] = np.dtype(np.uint8)
    tones = Tones()  # For a pickle that has none.

    def __init__(
        self, sources: Any, shape: Shape, crop: float | None, tones: Tones, cache_bytes: int
    ) -> None:
        self.sources, self.row_shape, self.crop, self.tones = sources, shape, crop, tones
        self.shape, self.cache_bytes = (len(sources), *shape), cache_bytes
        self.fits = len(sources) * int(np.prod(shape)) * self.dtype.itemsize <= cache_bytes
        self.__cache = np.empty(self.shape if self.fits else 0, self.dtype)
        self.__cached = np.zeros(len(sources), bool)
        self.__parallel = needs_threads(sources, shape)

    def take(self, rows: Rows) -> Pixels:
        rows = np.asarray(rows, np.int64)
        if not self.fits:
            pixels = np.empty((len(rows), *self.row_shape), self.dtype)
            self.__decode(rows, pixels, np.arange(len(rows)))
            return pixels
        self.__fill(np.unique(rows[~self.__cached[rows]]))
        return self.__cache[rows]

    def decoded(self, source: Any) -> Pixels:
        """Return one row."""
        return decode(source, self.row_shape, self.crop, self.tones)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Pixels:
        return np.asarray(self.take(np.arange(len(self))), dtype)

    def load(self) -> None:
        """Decode all rows now, if they fit."""
        if self.fits:
            self.__fill(np.flatnonzero(~self.__cached))

    def whole(self) -> Pixels | None:
        return self.__cache if self.__cached.all() else None

    def __fill(self, rows: Rows) -> None:
        if len(rows):
            self.__decode(rows, self.__cache, rows)
            self.__cached[rows] = True

    def __decode(self, rows: Rows, pixels: Pixels, places: Rows) -> None:
        def work(n: int) -> None:
            pixels[places[n]] = self.decoded(self.sources[rows[n]])

        for_each(work, range(len(rows)), parallel=self.__parallel)
