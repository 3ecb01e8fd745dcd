"""The files of a folder as a dataset, with the labels, the order and the splits of Keras."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet._base.arguments import choose, flag, number
from xpnet.data.images.listing import Listing, PathLike, class_name, subfolders
from xpnet.data.labels import listed
from xpnet.data.row_dataset import RowDataset
from xpnet.errors import DataError
from xpnet.random import given_seed
from xpnet.utils.arrays import to_categorical

_SUBSETS = {"training": ["training"], "validation": ["validation"]}
_SUBSETS["both"] = list(_SUBSETS)


def folder_dataset(
    read: Callable[[list[str]], Any],
    listing: Listing,
    directory: PathLike,
    labels: Any,
    label_mode: str | None,
    class_names: Sequence[str] | None,
    shuffle: bool,
    seed: int | None,
    validation_split: float | None,
    subset: str | None,
    verbose: bool,
) -> list[RowDataset]:
    """Return a dataset of single examples for each subset. `read` makes x from the paths."""
    share = number(validation_split or 0, "validation_split", below=1)
    if bool(share) != bool(subset):
        raise ValueError("Pass validation_split and subset together, or neither.")
    # In sorted order, the last files are all of the last classes.
    by_class = isinstance(labels, str) and label_mode is not None
    if (flag(shuffle, "shuffle") or by_class) and share and seed is None:
        raise ValueError(
            "Pass a seed with validation_split, the same for both subsets, so that they never "
            "overlap and each has all classes."
        )
    parts = choose(subset, _SUBSETS, "subset") if subset else []
    paths, y, names = _find(listing, directory, None if label_mode is None else labels, class_names)
    x, rows = read(paths), np.arange(len(paths))
    if shuffle or (share and seed is not None):
        np.random.RandomState(((given_seed() or 0) if seed is None else seed) % 2**32).shuffle(rows)
    whole = RowDataset(x if y is None else (x, _encoded(y, label_mode, len(names))), rows, seed)
    whole.class_names = names or None
    whole.paths = paths
    say = print if verbose else lambda text: None
    say(f"Found {len(paths)} files{f' in {len(names)} classes' if names else ''}.")
    cut, datasets = len(rows) - int(share * len(rows)), []
    for part in parts:
        chosen = rows[:cut] if part == "training" else rows[cut:]
        datasets.append(whole.subset(chosen if shuffle else np.sort(chosen)))
        if not (count := len(datasets[-1].rows)):
            raise DataError(
                f"validation_split={share} leaves none of the {listing.kind}s for {part}."
            )
        say(f"Using {count} files for {part}.")
    dataset, *others = datasets or [whole]
    return [dataset.reshuffled() if shuffle else dataset, *others]


def batched(datasets: Sequence[RowDataset], batch_size: int | None) -> Any:
    """Return one dataset or a list of two, in batches unless `batch_size` is `None`."""
    found = [each if batch_size is None else each.batch(batch_size) for each in datasets]
    return found if found[1:] else found[0]


def _find(
    listing: Listing, directory: PathLike, labels: Any, class_names: Sequence[str] | None
) -> tuple[list[str], NDArray[Any] | None, list[str]]:
    """Return the files' paths, and their labels and the classes if they have any."""
    root = os.path.expanduser(directory)
    if not os.path.isdir(root):
        raise DataError(f"There is no folder {root!r}.")
    y: NDArray[Any] | None
    if isinstance(labels, str):
        choose(labels, {"inferred": None}, "labels")
        found = listing.classes(root)
        # An empty folder keeps its place, so that the labels of training and test files agree.
        present = subfolders(root)
        names = present if class_names is None else list(class_names)
        if unknown := [name for name in names if class_name(name) not in present]:
            raise DataError(f"{root!r} has the folders {listed(present)}, but no {unknown[0]!r}.")
        groups = [sorted(found.get(class_name(name), []), key=os.path.split) for name in names]
        paths = [path for group in groups for path in group]
        y = np.repeat(np.arange(len(names), dtype=np.int32), list(map(len, groups)))
        listing.report()
    elif class_names is not None:
        raise ValueError("class_names goes with labels='inferred' and a label_mode. Leave it out.")
    else:
        paths = sorted(listing.images(root), key=os.path.split)
        if labels is not None and len(labels) != len(paths):
            raise DataError(
                f"There are {len(labels)} labels for the {len(paths)} {listing.kind}s in {root!r}."
            )
        y = None if labels is None else np.asarray(labels)
        names = [] if y is None else list(map(str, np.unique(y)))
    if not paths:
        raise DataError(f"{root!r} has no {listing.kind}s.")
    return paths, y, names


def _encoded(y: NDArray[Any], label_mode: str | None, classes: int) -> Any:
    choose(label_mode, dict.fromkeys(["int", "categorical", "binary"]), "label_mode")
    if label_mode == "binary":
        if classes != 2:
            raise DataError(f"label_mode='binary' needs 2 classes, but there are {classes}.")
        return y.astype(np.float32)[:, None]
    return y if label_mode == "int" else to_categorical(y, classes)
