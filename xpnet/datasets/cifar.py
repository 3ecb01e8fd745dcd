"""The binary form of CIFAR: for each image its labels, then planes of red, green and blue."""

import tarfile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

_PLANES = (3, 32, 32)
_NAMES = ("batches.meta.txt", "coarse_label_names.txt", "fine_label_names.txt")


def read_cifar(path: Path, coarse: bool) -> tuple[list[NDArray[Any]], tuple[str, ...]]:
    """Read a trusted archive. Return the training and test images and labels, and the classes."""
    with tarfile.open(path) as archive:
        members = ((m.name, archive.extractfile(m)) for m in archive if m.isfile())
        files = {PurePosixPath(name).name: file.read() for name, file in members if file}
    # The files of names are in the order of the labels.
    names = [files[name].decode().split() for name in _NAMES if name in files]
    column = 0 if coarse else len(names) - 1
    record = np.dtype([("labels", np.uint8, (len(names),)), ("planes", np.uint8, _PLANES)])
    arrays = []
    for starts in (("data_batch", "train"), ("test",)):
        parts = (files[n] for n in sorted(files) if n.startswith(starts) and n.endswith(".bin"))
        records = np.frombuffer(b"".join(parts), record)
        arrays += [records["planes"].transpose(0, 2, 3, 1).copy(), records["labels"][:, column]]
    return arrays, tuple(names[column])
