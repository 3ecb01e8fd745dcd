"""Listing image files and their labels, from a folder or from a table."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xpnet._base.arguments import choose
from xpnet._base.text import first_few
from xpnet._base.tracebacks import warn
from xpnet.data.images.listing import Listing, is_image, subfolders
from xpnet.data.labels import listed
from xpnet.errors import DataError

_OF_CLASSES = ("categorical", "binary", "sparse")


class Files(NamedTuple):
    """Files under a `root`. A split takes its share of each of the `groups`, which count files."""

    root: str
    names: list[str]
    groups: list[int]
    labels: Any = None
    class_names: list[Any] | None = None
    weights: NDArray[Any] | None = None

    def targets(self, class_mode: str | None) -> Any:
        """Return the labels as a model takes them."""
        if class_mode not in _OF_CLASSES:
            return self.labels if class_mode in ("raw", "multi_output") else None
        count = len(self.class_names or ())
        if class_mode == "binary" and count > 2:
            raise DataError(
                f"class_mode='binary' needs 2 classes, but there are {count}: "
                f"{listed(self.class_names or ())}. Use 'sparse' or 'categorical'."
            )
        if class_mode != "categorical":
            return np.asarray(self.labels, np.float32)
        marks = np.zeros((len(self.names), count), np.float32)
        for row, indices in zip(marks, self.labels, strict=True):
            row[indices] = 1
        return marks


def in_folder(directory: Any, classes: Sequence[str] | None, class_mode: str | None) -> Files:
    """List `directory/<class>/`, for each of the `classes` or else for each subfolder."""
    if class_mode is not None:
        choose(class_mode, dict.fromkeys([*_OF_CLASSES, "input"]), "class_mode")
    if not os.path.isdir(root := os.path.expanduser(directory)):
        raise DataError(f"There is no folder {root!r}.")
    names, listing = subfolders(root) if classes is None else list(classes), Listing()
    if not names:
        raise DataError(f"{root!r} has no subfolders. For the images in it, pass classes=['.'].")
    if absent := [name for name in names if not os.path.isdir(os.path.join(root, name))]:
        raise DataError(f"{root!r} has the folders {listed(subfolders(root))}, not {absent[0]!r}.")
    groups = [sorted(listing.images(os.path.join(root, n)), key=os.path.split) for n in names]
    listing.report()
    sizes = list(map(len, groups))
    paths = [os.path.relpath(path, root) for group in groups for path in group]
    return Files(root, paths, sizes, np.repeat(np.arange(len(names), dtype=np.int32), sizes), names)


def in_table(
    table: Any,
    directory: Any,
    columns: tuple[str, Any, str | None],
    classes: Sequence[Any] | None,
    class_mode: str | None,
    validate: bool,
) -> Files:
    """List the files that a DataFrame names. `columns` has the paths, labels and weights."""
    if class_mode is not None:
        modes = dict.fromkeys([*_OF_CLASSES, "input", "raw", "multi_output"])
        choose(class_mode, modes, "class_mode")
    x_col, y_col, weight_col = columns
    root, names = os.path.expanduser(directory or ""), list(map(os.fspath, table[x_col]))
    kept = np.ones(len(names), bool)
    if validate:
        kept[:] = [is_image(name) and os.path.isfile(os.path.join(root, name)) for name in names]
        if lost := [name for name, found in zip(names, kept, strict=True) if not found]:
            warn(f"Left out {first_few(lost, 3)}: no image file in {root or '.'!r}.")
    labels: Any = None
    class_names = None
    if class_mode in _OF_CLASSES:
        labels, class_names = _indices(list(table[y_col]), kept, classes, class_mode)
        kept &= np.array([each != [] for each in labels], bool)
        labels = [each for each, keep in zip(labels, kept, strict=True) if keep]
    elif class_mode == "raw":
        labels = np.asarray(table[y_col])[kept]
    elif class_mode == "multi_output":
        if isinstance(y_col, str):
            raise ValueError(f"With class_mode='multi_output', y_col is a list, not {y_col!r}.")
        labels = [np.array(list(table[name]))[kept] for name in y_col]
    weights = None if weight_col is None else np.asarray(table[weight_col], np.float32)[kept]
    names = [name for name, keep in zip(names, kept, strict=True) if keep]
    return Files(root, names, [len(names)], labels, class_names, weights)


def _indices(
    cells: list[Any], kept: NDArray[Any], classes: Sequence[Any] | None, class_mode: str | None
) -> tuple[list[Any], list[Any]]:
    """Return each row's class index, or a list of them, and the classes. `[]` marks no class."""
    several = [isinstance(cell, list | tuple) for cell in cells]
    if any(several) and class_mode != "categorical":
        raise DataError("y_col holds lists of classes, which needs class_mode='categorical'.")
    rows = [cell if many else [cell] for cell, many in zip(cells, several, strict=True)]
    found = [name for row, keep in zip(rows, kept, strict=True) if keep for name in row]
    if wrong := [name for name in found if not isinstance(name, str)]:
        raise DataError(
            f"y_col holds {wrong[0]!r}, but class_mode={class_mode!r} needs the names of classes. "
            "Convert the column with astype(str), or pass class_mode='raw'."
        )
    names = sorted(set(found)) if classes is None else list(dict.fromkeys(classes))
    places = {name: place for place, name in enumerate(names)}
    indices = [[places[name] for name in row if name in places] for row in rows]
    pairs = zip(indices, several, strict=True)
    return [row if many or not row else row[0] for row, many in pairs], names
