"""Rebuild the packaged `fashion-sample` from Fashion-MNIST: python ci/make_fashion_sample.py"""

import lzma

import numpy as np

from xpnet import datasets
from xpnet.datasets.catalogue import SAMPLE_PATHS

# As many as fit in 3 MB.
TRAIN_PER_CLASS = 690
TEST_PER_CLASS = 100


def first_of_each_class(images, labels, count):
    rows = np.sort([np.flatnonzero(labels == label)[:count] for label in range(10)], axis=None)
    return images[rows, :, :, 0], labels[rows].astype(np.uint8)


def main():
    full = datasets.load("fashion-mnist")
    arrays = (
        *first_of_each_class(full.x_train, full.y_train, TRAIN_PER_CLASS),
        *first_of_each_class(full.x_test, full.y_test, TEST_PER_CLASS),
    )
    # Pixels have no alignment for the compressor to exploit.
    filters = [{"id": lzma.FILTER_LZMA2, "preset": 6 | lzma.PRESET_EXTREME, "lc": 4, "pb": 0}]
    for path, array in zip(SAMPLE_PATHS, arrays, strict=True):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        path.write_bytes(lzma.compress(header + array.tobytes(), filters=filters))
    print(f"{sum(path.stat().st_size for path in SAMPLE_PATHS):,} bytes")


if __name__ == "__main__":
    main()
