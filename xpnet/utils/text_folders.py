"""A folder of texts as batches."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from xpnet._base.arguments import integer
from xpnet._base.tracebacks import entry_point
from xpnet.data.images.listing import Listing, PathLike
from xpnet.errors import DataError
from xpnet.utils.folders import batched, folder_dataset


@entry_point
def text_dataset_from_directory(
    directory: PathLike,
    labels: str | Sequence[Any] | None = "inferred",
    label_mode: str | None = "int",
    class_names: Sequence[str] | None = None,
    batch_size: int | None = 32,
    max_length: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
    validation_split: float | None = None,
    subset: str | None = None,
    follow_links: bool = False,
    *,
    verbose: bool = True,
) -> Any:
    """Read the UTF-8 files `directory/<class>/*.txt` into memory, as batches of texts and labels.

    Args:
        directory: A folder with a subfolder of texts for each class. Without inferred labels, any
            folder of texts.
        labels: "inferred" from the subfolders, `None`, or a label for each file in sorted order.
        label_mode: "int", "categorical", "binary" or `None`, as for images.
        class_names: The subfolders to read, in the order of the labels. By default all, sorted.
        batch_size: The number of texts in a batch, or `None` for single texts.
        max_length: How many characters of each text to keep. By default all.
        shuffle: Whether each pass takes the texts in a new order.
        seed: Fixes that order and the split.
        validation_split: The share of the texts to hold out.
        subset: Which part of that split to return: "training", "validation" or "both".
        follow_links: Accepted for Keras's sake. Links to folders are always followed.
        verbose: Whether to print how many files there are.

    Returns:
        A dataset, or a list of two for "both", as from `image_dataset_from_directory`.
    """
    length = max_length and integer(max_length, "max_length")

    def text_of(path: str) -> str:
        try:
            return Path(path).read_bytes().decode("utf-8-sig")[:length]
        except UnicodeDecodeError as error:
            raise DataError(f"{path!r} is not UTF-8: {error}. Convert or remove it.") from None

    def read(paths: list[str]) -> Any:
        return np.array(list(map(text_of, paths)), object)

    listing = Listing(suffixes=(".txt",), kind="text")
    found, split = (directory, labels, label_mode, class_names), (validation_split, subset)
    return batched(
        folder_dataset(read, listing, *found, shuffle, seed, *split, verbose), batch_size
    )
