"""Saving the model as training goes."""

import collections
import glob
import itertools
import math
import os
import re
import shutil
import string
import sys
import tempfile
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from xpnet._base.arguments import flag, integer, number
from xpnet.callbacks.base import FileWriter, Forecast, Logs
from xpnet.callbacks.monitoring import Monitor, announce, monitored_value
from xpnet.storage import atomic_path, check_writable
from xpnet.storage.checked import Checks
from xpnet.storage.claims import claimed
from xpnet.storage.overwriting import already_warned, check_model_path, check_overwrite

_NUMBER = r"( *[-+]?(?:\d[\d,]*(?:\.\d+)?(?:e[-+]\d+)?|inf|nan)%? *)"  # As `format` writes one.


def _as_frequency(value: Any, what: str) -> Any:
    return value if value == "epoch" else integer(value, f"{what}, unless it is 'epoch',")


class ModelCheckpoint(Monitor, FileWriter):
    """Save the model as training goes. To resume training, use `fit(checkpoint=folder)`.

    Args:
        filepath: Where to save. It may name the epoch, from 1, and any score, as in
            "{epoch:02d}-{val_loss:.3f}.xpnet". Missing folders are made.
        monitor: The name of the score that `save_best_only` follows.
        verbose: 1 prints whether it saved.
        save_best_only: Whether to save only when `monitor` improves on `best`, which lasts from one
            `fit` to the next. Another run's "best.xpnet" is kept, as "best.1.xpnet".
        save_weights_only: Whether to call `save_weights` in place of `save`.
        mode: "min" if the score should fall, "max" if it should rise, or "auto" to ask the loss or
            the metric.
        save_freq: "epoch", or the number of batches between saves. With a number, `filepath` may
            name the batch, and there are no validation scores.
        initial_value_threshold: The score to beat first, such as that of an earlier run's file,
            which is then replaced without a copy.
        overwrite: `None` replaces only empty files and those that xpnet wrote, `True` any file, and
            `False` only those that this callback has saved. It is checked before training.
    """

    checks: ClassVar[Checks] = {
        "filepath": lambda path, _: os.fspath(path),
        "save_best_only": flag,
        "save_weights_only": flag,
        "save_freq": _as_frequency,
    }

    def __init__(
        self,
        filepath: str | os.PathLike[str],
        monitor: str = "val_loss",
        verbose: int = 0,
        save_best_only: bool = False,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: int | str = "epoch",
        initial_value_threshold: float | None = None,
        *,
        overwrite: bool | None = None,
    ) -> None:
        super().__init__(monitor, mode, 0.0, 0, verbose)
        self.filepath, self.save_freq = os.fspath(filepath), save_freq
        self.save_best_only, self.save_weights_only = save_best_only, save_weights_only
        if initial_value_threshold is not None:
            self.best = number(initial_value_threshold, "initial_value_threshold", -math.inf)
        self.__overwrite = None if overwrite is None else flag(overwrite, "overwrite")
        self.__epoch = self.__batches = 0
        self.__keeps_earlier_best = self.save_best_only and initial_value_threshold is None
        self.__saved: set[str] = set()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "save_freq":  # A batch hook slows `fit`, so there is one only if it is needed.
            vars(self).pop("on_train_batch_end", None)
            if self.save_freq != "epoch":
                vars(self)["on_train_batch_end"] = self.__count_batch

    def __xpnet_destination__(self) -> str:
        return self.filepath

    def check_fit(self, forecast: Forecast) -> None:
        known = dict(forecast.directions)
        if self.save_freq != "epoch":
            known = {name: best for name, best in known.items() if not name.startswith("val_")}
            if self.save_best_only and self.monitor not in known:
                raise ValueError(
                    f"There is no {self.monitor!r} after a batch. Use save_freq='epoch', or "
                    "monitor='loss'."
                )
        if self.save_best_only:
            super().check_fit(forecast)
        fields = {
            field for _, field, _, _ in string.Formatter().parse(self.filepath) if field is not None
        }
        allowed = ["epoch", *["batch"] * (self.save_freq != "epoch"), *known]
        if (unknown := fields - {*allowed}) and forecast.complete:
            raise ValueError(
                f"The filepath {self.filepath!r} names {{{min(unknown)}}}, but this fit has only "
                f"{', '.join(allowed)}."
            )
        if not self.__xpnet_writes__:
            return
        path = Path(self.__path(collections.defaultdict(float, epoch=1, batch=1))).expanduser()
        # Folders that are missing are made at the first save.
        place = next(place for place in (path, *path.parents) if place.parent.exists())
        check_writable(place)
        # `overwrite=False` waits for `on_epoch_begin`, by when a resumed run knows its own files.
        overwrite = self.__overwrite or None
        for file in _existing_files(self.filepath):
            check_overwrite(file, overwrite)
        check_model_path(self.filepath, overwrite)
        if not self.save_weights_only:  # Not every model can be saved whole.
            with tempfile.TemporaryDirectory(dir=place.parent) as folder:
                self.model.save(Path(folder, "trial"))

    def on_train_begin(self, logs: Logs) -> None:
        self.__batches = 0

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        self.__epoch = epoch
        if self.__overwrite is False and self.__xpnet_writes__:
            for file in _existing_files(self.filepath, range(epoch + 1, self.params["epochs"] + 1)):
                if str(file) not in self.__saved:
                    check_overwrite(file, False)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if self.save_freq == "epoch":
            self.__save(logs)

    def __count_batch(self, batch: int, logs: Logs) -> None:
        self.__batches += 1
        if self.__batches == self.save_freq:
            self.__batches = 0
            self.__save(logs | {"batch": batch + 1})

    def __save(self, logs: Logs) -> None:
        title, value = f"Epoch {self.__epoch + 1}", self.best
        if self.save_best_only and not self.__xpnet_is_better__(
            value := monitored_value(self, logs), self.best
        ):
            announce(self, f"{title}: {self.monitor} did not improve.")
            return
        if not all(np.isfinite(weight.numpy()).all() for weight in self.model.trainable_weights):
            return  # fit is about to report it, and the earlier file is worth more.
        path = Path(self.__path(logs | {"epoch": self.__epoch + 1})).expanduser()
        if self.__xpnet_writes__:
            self.__write(path)
        self.best = value
        self.__saved.add(str(path))
        announce(self, f"{title}: saved {str(path)!r}.")

    def __write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if str(path) not in self.__saved:
            check_overwrite(path, self.__overwrite)
            if self.__keeps_earlier_best and path.exists():
                _set_aside(path)
        save = self.model.save_weights if self.save_weights_only else self.model.save
        # A subclass of Model may have a `save` that takes only the path.
        options: dict[str, Any] = {"overwrite": True} if self.__overwrite else {}
        with already_warned(path):
            save(path, **options)

    def __path(self, fields: Logs) -> str:
        return self.filepath.format_map(fields)


def _existing_files(template: str, epochs: Container[int] | None = None) -> Iterator[Path]:
    """Yield the files whose names `template` could give, in these epochs or by default in any."""
    pieces = list(string.Formatter().parse(str(Path(template).expanduser())))
    fields = [field for _, field, _, _ in pieces if field is not None]
    wildcards = regex = ""
    for text, field, _, _ in pieces:
        wildcards += glob.escape(text) + ("" if field is None else "*")
        regex += re.escape(text) + ("" if field is None else _NUMBER)
    for name in sorted(glob.glob(wildcards)):
        if match := re.fullmatch(regex, name, re.IGNORECASE):
            epoch = dict(zip(fields, match.groups(), strict=True)).get("epoch", "")
            if epochs is None or not epoch.isdecimal() or int(epoch) in epochs:
                yield Path(name)


def _set_aside(path: Path) -> None:
    """Keep another run's best model, whose score is unknown or was measured on other data."""
    if not path.stat().st_size:  # It only reserves the name.
        return
    names = (path.with_stem(f"{path.stem}.{number}") for number in itertools.count(1))
    spare = next(name for name in names if not name.exists())
    with claimed(path), atomic_path(spare) as draft:
        shutil.copyfile(path, draft)
    print(f"An earlier run's {str(path)!r} is kept as {spare.name!r}.", file=sys.stderr)
