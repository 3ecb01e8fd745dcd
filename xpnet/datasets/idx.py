"""The IDX format: two zero bytes, the type, the rank, big-endian sizes, then the values."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def read_idx(path: Path) -> NDArray[np.uint8]:
    """Read a trusted `.gz` or `.xz` IDX file of unsigned bytes into a writable array."""
    import gzip
    import lzma

    decompress = lzma.decompress if path.suffix == ".xz" else gzip.decompress
    content = decompress(path.read_bytes())
    rank = content[3]
    shape = np.frombuffer(content, ">u4", count=rank, offset=4).tolist()
    return np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(shape).copy()
