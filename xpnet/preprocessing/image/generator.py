"""The `ImageDataGenerator` of `tf.keras`, on which many older scripts are built."""

import math
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet._base.arguments import choose, integer, integers, number
from xpnet._base.tracebacks import entry_point, warn
from xpnet.backends import to_numpy
from xpnet.errors import DataError, ShapeError
from xpnet.preprocessing.image import files
from xpnet.preprocessing.image.batches import Copies, Iterator, Rows
from xpnet.preprocessing.image.transforms import Image, brightened, moved
from xpnet.random import next_seed
from xpnet.utils.images import MODES, img_to_array, load_img

_EPSILON = 1e-6
_FILLS = dict.fromkeys(["nearest", "constant", "reflect", "wrap"])


class ImageDataGenerator:
    """Makes batches of images that are changed at random, and then scaled.

    It works on the host, one image at a time. Layers such as `RandomRotation` do the same inside
    the compiled step.

    Args:
        featurewise_center: Whether to subtract each channel's mean, which `fit` finds.
        samplewise_center: Whether to subtract each image's own mean.
        featurewise_std_normalization: Whether to centre, and divide by each channel's deviation.
        samplewise_std_normalization: Whether to centre, and divide by each image's deviation.
        zca_whitening: Whether to centre, and remove the correlations of pixels that `fit` finds.
        zca_epsilon: Is added to the singular values that whitening divides by.
        rotation_range: The greatest turn, in degrees.
        width_shift_range: The greatest shift sideways: a share of the width if below 1, and
            otherwise pixels. An integer gives whole pixels below it, and a list the choices.
        height_shift_range: The same, up and down.
        brightness_range: The least and the greatest factor of brightness.
        shear_range: The greatest shear, in degrees.
        zoom_range: The least and the greatest factor by which the view widens, drawn for each
            axis. One number is their distance from 1.
        channel_shift_range: The most to add to all channels, within the image's range.
        fill_mode: What lies beyond the edges: "nearest", "constant", "reflect" or "wrap".
        cval: The value for "constant".
        horizontal_flip: Whether to mirror half of the images from left to right.
        vertical_flip: Whether to mirror half of them from top to bottom.
        rescale: A factor for the pixels, such as `1 / 255`.
        preprocessing_function: Takes one changed image before it is scaled, and returns it.
        data_format: Only "channels_last".
        validation_split: The share of the images, from the start, in the `subset` "validation".
        interpolation_order: 0 reads the nearest pixel, and 1 interpolates linearly.
        dtype: The type of the images in a batch. By default float32.

    Examples:
        >>> from xpnet.preprocessing.image import ImageDataGenerator
        >>> maker = ImageDataGenerator(rescale=1 / 255, rotation_range=10)
        >>> x, y = next(maker.flow(np.full((5, 8, 8, 1), 255), np.arange(5), batch_size=2))
        >>> x.shape, round(float(x.mean()), 3)
        ((2, 8, 8, 1), 1.0)
    """

    def __init__(
        self,
        featurewise_center: bool = False,
        samplewise_center: bool = False,
        featurewise_std_normalization: bool = False,
        samplewise_std_normalization: bool = False,
        zca_whitening: bool = False,
        zca_epsilon: float = 1e-6,
        rotation_range: float = 0,
        width_shift_range: Any = 0.0,
        height_shift_range: Any = 0.0,
        brightness_range: Sequence[float] | None = None,
        shear_range: float = 0.0,
        zoom_range: Any = 0.0,
        channel_shift_range: float = 0.0,
        fill_mode: str = "nearest",
        cval: float = 0.0,
        horizontal_flip: bool = False,
        vertical_flip: bool = False,
        rescale: float | None = None,
        preprocessing_function: Callable[[Image], Any] | None = None,
        data_format: str | None = None,
        validation_split: float | None = 0.0,
        interpolation_order: int = 1,
        dtype: Any = None,
    ) -> None:
        choose(data_format or "channels_last", {"channels_last": None}, "data_format")
        choose(fill_mode, _FILLS, "fill_mode")
        if interpolation_order not in (0, 1):
            raise ValueError(f"interpolation_order is 0 or 1, not {interpolation_order!r}.")
        self.featurewise_center = (
            featurewise_center or featurewise_std_normalization or zca_whitening
        )
        self.featurewise_std_normalization = featurewise_std_normalization and not zca_whitening
        self.samplewise_center = samplewise_center or samplewise_std_normalization
        self.samplewise_std_normalization = samplewise_std_normalization
        self.zca_whitening, self.zca_epsilon = zca_whitening, number(zca_epsilon, "zca_epsilon")
        self.rotation_range = _extent(rotation_range, "rotation_range")
        self.shear_range = _extent(shear_range, "shear_range")
        self.channel_shift_range = _extent(channel_shift_range, "channel_shift_range")
        self.width_shift_range, self.height_shift_range = width_shift_range, height_shift_range
        if np.ndim(zoom_range) == 0:
            zoom_range = 1 - (distance := _extent(zoom_range, "zoom_range")), 1 + distance
        self.zoom_range = _pair(zoom_range, "zoom_range")
        self.brightness_range = (
            None if brightness_range is None else _pair(brightness_range, "brightness_range")
        )
        self.horizontal_flip, self.vertical_flip = horizontal_flip, vertical_flip
        self.fill_mode, self.cval, self.interpolation_order = fill_mode, cval, interpolation_order
        self.rescale, self.preprocessing_function = rescale, preprocessing_function
        self.validation_split = number(validation_split or 0, "validation_split", below=1)
        self.dtype = np.dtype(dtype or np.float32).name
        self.mean: Any = None
        self.std: Any = None
        self.zca_whitening_matrix: Any = None

    @entry_point
    def fit(self, x: Any, augment: bool = False, rounds: int = 1, seed: int | None = None) -> None:
        """Find what the featurewise options and whitening need.

        Args:
            x: Images, of shape `(n, height, width, channels)`.
            augment: Whether to change them at random first.
            rounds: How many changed copies of each to use then.
            seed: Fixes those changes.
        """
        x = _images(x)
        if not self.featurewise_center:
            return
        x = x.astype(np.float32) * np.float32(self.rescale or 1)
        if augment:
            random = np.random.default_rng(next_seed() if seed is None else seed)
            copies = (image for _ in range(integer(rounds, "rounds")) for image in x)
            x = np.stack([self.random_transform(i, int(random.integers(2**32))) for i in copies])
        self.mean = x.mean((0, 1, 2), np.float64).astype(np.float32)[None, None]
        x -= self.mean
        if self.featurewise_std_normalization:
            self.std = np.sqrt(np.square(x).mean((0, 1, 2), np.float64), dtype="f")[None, None]
        if self.zca_whitening:
            _, values, axes = np.linalg.svd(x.reshape(len(x), -1), full_matrices=False)
            scales = math.sqrt(len(x)) / (values + self.zca_epsilon)
            self.zca_whitening_matrix = (axes.T * scales) @ axes

    def standardize(self, x: Image) -> Image:
        """Apply `preprocessing_function`, and scale. As in Keras, floats change in place.

        Args:
            x: An image, or a batch.
        """
        x = to_numpy(self.preprocessing_function(x) if self.preprocessing_function else x)
        x = x if x.dtype.kind == "f" and x.flags.writeable else x.astype(np.float32)
        if self.rescale:
            x *= self.rescale
        if self.samplewise_center:
            x -= x.mean()
        if self.samplewise_std_normalization:
            x /= x.std() + _EPSILON
        if self.featurewise_center and self._has("mean"):
            x -= self.mean
        if self.featurewise_std_normalization and self._has("std"):
            x /= self.std + _EPSILON
        if self.zca_whitening and self._has("zca_whitening_matrix"):
            x = (x.reshape(-1, math.prod(x.shape[-3:])) @ self.zca_whitening_matrix).reshape(
                x.shape
            )
        return x

    def get_random_transform(
        self, img_shape: Sequence[int], seed: int | None = None
    ) -> dict[str, Any]:
        """Draw the changes for one image, as `apply_transform` takes them.

        Args:
            img_shape: Its `(height, width, channels)`.
            seed: Fixes the draws.
        """
        random = np.random.default_rng(next_seed() if seed is None else seed)
        theta, shear, shade, zx, zy, light, across, down = random.random(8).tolist()

        def within(bounds: Sequence[float], share: float) -> float:
            return bounds[0] + (bounds[1] - bounds[0]) * share

        return {
            "theta": (2 * theta - 1) * self.rotation_range,
            "tx": _shift(random, self.width_shift_range, img_shape[1]),
            "ty": _shift(random, self.height_shift_range, img_shape[0]),
            "shear": (2 * shear - 1) * self.shear_range,
            "zx": within(self.zoom_range, zx),
            "zy": within(self.zoom_range, zy),
            "flip_horizontal": self.horizontal_flip and across < 0.5,
            "flip_vertical": self.vertical_flip and down < 0.5,
            "channel_shift_intensity": (2 * shade - 1) * self.channel_shift_range or None,
            "brightness": self.brightness_range and within(self.brightness_range, light),
        }

    def apply_transform(self, x: Image, transform_parameters: Mapping[str, Any]) -> Image:
        """Return a changed copy of one image, as floats.

        Args:
            x: An image, of shape `(height, width, channels)`.
            transform_parameters: Any of "theta" and "shear" in degrees, the shifts "tx" (left) and
                "ty" (up), the zooms "zx" and "zy", "flip_horizontal", "flip_vertical",
                "channel_shift_intensity" and "brightness".
        """
        x, how = to_numpy(x), transform_parameters
        if x.ndim != 3:
            raise ShapeError(f"An image has shape (height, width, channels), not {x.shape}.")
        x = x.astype(np.result_type(x.dtype, np.float32))
        x = moved(x, how, self.interpolation_order == 1, self.fill_mode, self.cval)
        if shift := how.get("channel_shift_intensity"):
            x = np.clip(x + float(shift), x.min(), x.max())
        x = x[:: -1 if how.get("flip_vertical") else 1, :: -1 if how.get("flip_horizontal") else 1]
        return x if how.get("brightness") is None else brightened(x, how["brightness"])

    def random_transform(self, x: Image, seed: int | None = None) -> Image:
        """Return a copy of one image that is changed at random.

        Args:
            x: An image, of shape `(height, width, channels)`.
            seed: Fixes the changes.
        """
        return self.apply_transform(x, self.get_random_transform(x.shape, seed))

    @entry_point
    def flow(
        self,
        x: Any,
        y: Any = None,
        batch_size: int = 32,
        shuffle: bool = True,
        sample_weight: Any = None,
        seed: int | None = None,
        save_to_dir: Any = None,
        save_prefix: str = "",
        save_format: str = "png",
        ignore_class_split: bool = False,
        subset: str | None = None,
    ) -> Iterator:
        """Return the batches of images in an array.

        Args:
            x: Images, of shape `(n, height, width, channels)`. In a pair, the second is an array or
                a list of them, which are further inputs and stay as they are.
            y: The targets.
            batch_size: The number of images in a batch.
            shuffle: Whether each pass takes them in a new order.
            sample_weight: A weight for each.
            seed: Fixes the order and the changes. With the same one, masks follow their images.
            save_to_dir: A folder in which to save each changed image.
            save_prefix: How the names of those files begin.
            save_format: Their suffix.
            ignore_class_split: Whether the two subsets may have different classes.
            subset: "training" or "validation", for that part of the `validation_split`.
        """
        others = []
        if isinstance(x, tuple | list) and len(x) == 2 and np.ndim(x[0]) == 4:
            x, others = x[0], list(map(to_numpy, x[1] if isinstance(x[1], list) else [x[1]]))
        x = _images(x)
        y, weights = (None if each is None else to_numpy(each) for each in (y, sample_weight))
        for name, column in [("y", y), ("sample_weight", weights), *(("x[1]", c) for c in others)]:
            if column is not None and len(column) != len(x):
                raise ShapeError(f"There are {len(x)} images, but {name} has {len(column)} rows.")
        chosen = self._subset([len(x)], subset)
        if y is not None and not ignore_class_split:
            _check_classes(y, chosen)
        rows = Rows(chosen, x.__getitem__, y, weights, others)
        copies = Copies(save_to_dir, save_prefix, save_format)
        batches = Iterator(rows, self._changed, batch_size, shuffle, seed, copies)
        part = slice(chosen[0], chosen[-1] + 1)
        vars(batches).update(x=x[part], y=None if y is None else y[part])
        return batches

    @entry_point
    def flow_from_directory(
        self,
        directory: Any,
        target_size: Sequence[int] = (256, 256),
        color_mode: str = "rgb",
        classes: Sequence[str] | None = None,
        class_mode: str | None = "categorical",
        batch_size: int = 32,
        shuffle: bool = True,
        seed: int | None = None,
        save_to_dir: Any = None,
        save_prefix: str = "",
        save_format: str = "png",
        follow_links: bool = False,
        subset: str | None = None,
        interpolation: str = "nearest",
        keep_aspect_ratio: bool = False,
    ) -> Iterator:
        """Return the batches of the images in `directory/<class>/`.

        Args:
            directory: A folder with a subfolder of images for each class.
            target_size: `(height, width)` to resize to.
            color_mode: "rgb", "rgba" or "grayscale".
            classes: The subfolders to read, in the order of the labels. By default all, sorted.
            class_mode: "categorical" for one-hot rows, "sparse" or "binary" for indices, "input"
                for the images again, or `None` for no targets.
            batch_size: As for `flow`.
            shuffle: As for `flow`.
            seed: As for `flow`.
            save_to_dir: As for `flow`.
            save_prefix: As for `flow`.
            save_format: As for `flow`.
            follow_links: Accepted for Keras's sake. Links to folders are always followed.
            subset: As for `flow`. Each class is split on its own.
            interpolation: As for `load_img`.
            keep_aspect_ratio: As for `load_img`.
        """
        found = files.in_folder(directory, classes, class_mode)
        reading = color_mode, target_size, interpolation, keep_aspect_ratio
        order = batch_size, shuffle, seed, Copies(save_to_dir, save_prefix, save_format)
        return self._flow_of(found, class_mode, subset, reading, order)

    @entry_point
    def flow_from_dataframe(
        self,
        dataframe: Any,
        directory: Any = None,
        x_col: str = "filename",
        y_col: Any = "class",
        weight_col: str | None = None,
        target_size: Sequence[int] = (256, 256),
        color_mode: str = "rgb",
        classes: Sequence[str] | None = None,
        class_mode: str | None = "categorical",
        batch_size: int = 32,
        shuffle: bool = True,
        seed: int | None = None,
        save_to_dir: Any = None,
        save_prefix: str = "",
        save_format: str = "png",
        subset: str | None = None,
        interpolation: str = "nearest",
        validate_filenames: bool = True,
    ) -> Iterator:
        """Return the batches of the images that a table names.

        Args:
            dataframe: A DataFrame with a row for each image.
            directory: The folder that its paths start from.
            x_col: The column of the paths.
            y_col: The column of the targets, or a list of columns.
            weight_col: The column of the sample weights.
            target_size: As for `flow_from_directory`.
            color_mode: As for `flow_from_directory`.
            classes: The classes to read, in the order of the labels. By default all, sorted.
            class_mode: As for `flow_from_directory`, where "categorical" also takes lists of
                classes. "raw" gives the values in `y_col`, and "multi_output" an array for each.
            batch_size: As for `flow`.
            shuffle: As for `flow`.
            seed: As for `flow`.
            save_to_dir: As for `flow`.
            save_prefix: As for `flow`.
            save_format: As for `flow`.
            subset: As for `flow`.
            interpolation: As for `load_img`.
            validate_filenames: Whether to leave out rows that name no image file, with a warning.
        """
        columns = x_col, y_col, weight_col
        class_mode = "raw" if class_mode == "other" else class_mode
        found = files.in_table(
            dataframe, directory, columns, classes, class_mode, validate_filenames
        )
        order = batch_size, shuffle, seed, Copies(save_to_dir, save_prefix, save_format)
        reading = color_mode, target_size, interpolation, False
        return self._flow_of(found, class_mode, subset, reading, order)

    def _flow_of(
        self,
        found: files.Files,
        class_mode: str | None,
        subset: str | None,
        reading: tuple[str, Sequence[int], str, bool],
        order: tuple[int, bool, int | None, Copies],
    ) -> Iterator:
        """`reading` has the arguments of `load_img`, and `order` those of the `Iterator`."""
        size = integers(reading[1], 2, "target_size")
        channels = len(choose(reading[0], MODES, "color_mode"))
        paths = [os.path.join(found.root, name) for name in found.names]
        chosen = self._subset(found.groups, subset)
        rows = Rows(
            chosen,
            lambda row: img_to_array(load_img(paths[row], *reading)),
            found.targets(class_mode),
            found.weights,
            images_as_y=class_mode == "input",
        )
        batches, labels = Iterator(rows, self._changed, *order), found.labels
        if class_mode == "multi_output":
            labels = [column[chosen] for column in labels]
        elif labels is not None:
            labels = [labels[n] for n in chosen] if isinstance(labels, list) else labels[chosen]
        vars(batches).update(
            directory=found.root,
            filenames=[found.names[row] for row in chosen],
            filepaths=[paths[row] for row in chosen],
            labels=labels,
            class_mode=class_mode,
            target_size=size,
            image_shape=(*size, channels),
        )
        if (names := found.class_names) is not None:
            indices = {name: index for index, name in enumerate(names)}
            vars(batches).update(classes=labels, class_indices=indices, num_classes=len(names))
        print(f"Found {batches.n} images{f' belonging to {len(names)} classes' if names else ''}.")
        return batches

    def _changed(self, image: Image, seed: int) -> Image:
        return np.asarray(self.standardize(self.random_transform(image, seed)), self.dtype)

    def _has(self, statistic: str) -> bool:
        if lacking := getattr(self, statistic) is None:
            warn(f"This ImageDataGenerator has no {statistic} yet, so skips it. Call fit(x) first.")
        return not lacking

    def _subset(self, groups: Sequence[int], subset: str | None) -> NDArray[Any]:
        """Return the numbers of a subset's rows, given how many rows each group has."""
        if subset is None:
            return np.arange(sum(groups))
        wanted = choose(subset, {"training": False, "validation": True}, "subset")
        held = [np.arange(size) < int(self.validation_split * size) for size in groups]
        return np.flatnonzero(np.concatenate(held) == wanted)


def _images(x: Any) -> NDArray[Any]:
    if (x := to_numpy(x)).ndim != 4:
        raise ShapeError(
            f"x must have shape (n, height, width, channels), not {x.shape}. Write x[..., None] "
            "for grey images, or x[None] for one image."
        )
    return np.asarray(x)


def _check_classes(y: NDArray[Any], chosen: NDArray[Any]) -> None:
    """Refuse a split of class labels whose two parts have different classes."""
    if not 0 < len(chosen) < len(y) == y.size or (y.dtype.kind == "f" and (y % 1).any()):
        return
    if alone := np.setxor1d(y[chosen], np.delete(y, chosen)).tolist():
        raise DataError(
            f"The validation subset is the first rows, so only one subset has the class "
            f"{alone[0]!r}. Shuffle x and y first, or pass ignore_class_split=True."
        )


def _extent(value: Any, what: str) -> float:
    """Return a checked range. Scripts also write `False` or `None` for none, and `True` for 1."""
    return abs(number(int(bool(value)) if value in (None, True, False) else value, what, -math.inf))


def _pair(bounds: Any, what: str) -> list[float]:
    if np.shape(bounds) != (2,):
        raise ValueError(f"{what} must be the least and the greatest factor, not {bounds!r}.")
    return [number(bound, what, -math.inf) for bound in bounds]


def _shift(random: np.random.Generator, extent: Any, length: int) -> float:
    if extent is None or not np.any(extent):
        return 0.0
    if np.ndim(extent) or (isinstance(extent, numbers.Integral) and int(extent) > 0):
        pixels = random.choice(extent) * random.choice([-1, 1])
    else:
        pixels = random.uniform(-1, 1) * extent
    return float(pixels * (length if np.max(extent) < 1 else 1))
