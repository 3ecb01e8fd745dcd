"""Saving the model as training goes."""

import collections
import itertools
import math
import os
import shutil
import string
import sys
import tempfile
from pathlib import Path

import numpy as np

from xpnet._base.arguments import flag, integer, number
from xpnet.callbacks.base import FileWriter, Forecast, Logs
from xpnet.callbacks.monitoring import Monitor
from xpnet.storage import atomic_path, check_writable
from xpnet.storage.claims import claimed


class ModelCheckpoint(Monitor, FileWriter):
    """Save the model after each epoch, or with `save_best_only` when `monitor` improves.

    `filepath` may name the epoch and any score, as in "{epoch:02d}-{val_loss:.3f}.xpnet". A number
    as `save_freq` saves after every so many batches instead. `best` lasts from one `fit` to the
    next, and the best file of another run is kept, as "best.1.xpnet" for "best.xpnet". To resume
    training, use `fit(checkpoint=folder)`.
    """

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
    ) -> None:
        super().__init__(monitor, mode, 0.0, 0, verbose)
        self.filepath = os.fspath(filepath)
        self.save_best_only = flag(save_best_only, "save_best_only")
        self.save_weights_only = flag(save_weights_only, "save_weights_only")
        self.save_freq = save_freq
        if save_freq != "epoch":
            self.save_freq = integer(save_freq, "save_freq, unless it is 'epoch',")
            vars(self)["on_train_batch_end"] = self._count_batch  # Only then is fit slowed.
        if initial_value_threshold is not None:
            self.best = number(initial_value_threshold, "initial_value_threshold", -math.inf)
        self._epoch = self._batches = 0
        self._spares = self.save_best_only and initial_value_threshold is None
        self._saved: set[str] = set()

    def _destination(self) -> str:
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
        if not self._writes:
            return
        path = Path(self._path(collections.defaultdict(float, epoch=1, batch=1))).expanduser()
        # Folders that are missing are made at the first save.
        place = next(place for place in (path, *path.parents) if place.parent.exists())
        check_writable(place)
        if not self.save_weights_only:  # Not every model can be saved whole.
            with tempfile.TemporaryDirectory(dir=place.parent) as folder:
                self.model.save(Path(folder, "trial"))

    def on_train_begin(self, logs: Logs) -> None:
        self._batches = 0

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        self._epoch = epoch

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if self.save_freq == "epoch":
            self._save(logs)

    def _count_batch(self, batch: int, logs: Logs) -> None:
        self._batches += 1
        if self._batches == self.save_freq:
            self._batches = 0
            self._save(logs | {"batch": batch + 1})

    def _save(self, logs: Logs) -> None:
        title, value = f"Epoch {self._epoch + 1}", self.best
        if self.save_best_only and not self._beats(value := self._read(logs), self.best):
            self._say(f"{title}: {self.monitor} did not improve.")
            return
        if not all(np.isfinite(weight.numpy()).all() for weight in self.model.trainable_weights):
            return  # fit is about to report it, and the earlier file is worth more.
        path = Path(self._path(logs | {"epoch": self._epoch + 1})).expanduser()
        if self._writes:
            path.parent.mkdir(parents=True, exist_ok=True)
            if self._spares and str(path) not in self._saved and path.exists():
                _set_aside(path)
            (self.model.save_weights if self.save_weights_only else self.model.save)(path)
        self.best = value
        self._saved.add(str(path))
        self._say(f"{title}: saved {str(path)!r}.")

    def _path(self, fields: Logs) -> str:
        return self.filepath.format_map(fields)


def _set_aside(path: Path) -> None:
    """Keep another run's best model, whose score is unknown or was measured on other data."""
    if not path.stat().st_size:  # It only reserves the name.
        return
    names = (path.with_stem(f"{path.stem}.{number}") for number in itertools.count(1))
    spare = next(name for name in names if not name.exists())
    with claimed(path), atomic_path(spare) as draft:
        shutil.copyfile(path, draft)
    print(f"An earlier run's {str(path)!r} is kept as {spare.name!r}.", file=sys.stderr)
