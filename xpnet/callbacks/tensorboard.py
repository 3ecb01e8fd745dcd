"""Writing scores and weights as event files, for TensorBoard to draw."""

import os
import time
from pathlib import Path
from typing import Any

import numpy as np

from xpnet._base.arguments import flag, integer
from xpnet._base.extras import need
from xpnet._base.tracebacks import warn
from xpnet.backends import to_numpy
from xpnet.callbacks.base import FileWriter, Forecast, Logs

_BINS = 30


def _library(module: str) -> Any:
    return need(f"tensorboard.{module}", "tensorboard")


class TensorBoard(FileWriter):
    """Log each epoch's scores under `log_dir/train` and `log_dir/validation`, with Keras's tags.

    See them with `tensorboard --logdir logs`. This needs xpnet's "tensorboard" extra.

    Args:
        log_dir: The folder, which is made if need be. Earlier logs in it are kept.
        histogram_freq: Every how many epochs to log a histogram of each weight. 0 logs none.
        write_graph: Whether to log the model's summary, which shows under Text.
        write_images: Not supported. It is ignored with a warning.
        write_steps_per_second: Whether to log the speed of each epoch, with its validation.
        update_freq: "epoch", or "batch" or a number of steps to log the running scores too. That
            makes `fit` return to Python after every step.
        profile_batch: Not supported. Use `model.profile`.
        embeddings_freq: Not supported.
        embeddings_metadata: Not supported.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] = "logs",
        histogram_freq: int = 0,
        write_graph: bool = True,
        write_images: bool = False,
        write_steps_per_second: bool = False,
        update_freq: str | int = "epoch",
        profile_batch: Any = 0,
        embeddings_freq: int = 0,
        embeddings_metadata: Any = None,
    ) -> None:
        _library("compat.proto.event_pb2")
        self.log_dir = os.fspath(log_dir)
        self.histogram_freq = integer(histogram_freq, "histogram_freq", 0)
        self.write_graph = flag(write_graph, "write_graph")
        self.write_steps_per_second = flag(write_steps_per_second, "write_steps_per_second")
        self.update_freq = 1 if update_freq == "batch" else update_freq
        if update_freq != "epoch":
            self.__steps = integer(self.update_freq, "update_freq, unless 'epoch' or 'batch',")
            self.on_train_batch_end = self.__log_step  # type: ignore[method-assign]
        asked = {
            "write_images": write_images,
            "profile_batch": profile_batch,
            "embeddings_freq": embeddings_freq,
            "embeddings_metadata": embeddings_metadata,
        }
        if ignored := [name for name, value in asked.items() if value]:
            warn(f"TensorBoard logs scores and histograms only, and ignores {', '.join(ignored)}.")

    def __xpnet_destination__(self) -> str:
        return self.log_dir

    def check_fit(self, forecast: Forecast) -> None:
        self.__folder = Path(self.log_dir).expanduser().resolve()
        nearest = next(path for path in (self.__folder, *self.__folder.parents) if path.exists())
        if self.__xpnet_writes__ and not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise PermissionError(
                f"TensorBoard cannot write to {self.log_dir!r}: {str(nearest)!r} is not a folder "
                "that you can write to. Choose another place."
            )

    def get_state(self) -> None:
        """Return nothing for a checkpoint. A run that resumes writes a file of its own."""

    def set_state(self, state: None) -> None:
        """Do nothing.

        Args:
            state: What `get_state` returned.
        """

    def on_train_begin(self, logs: Logs) -> None:
        # TensorBoard reads a folder's files in the order of their names.
        self.__file = f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        self.__began, self.__done = time.perf_counter(), self.__iterations()
        if self.write_graph and self.model.built and self.__xpnet_writes__:
            self.model.summary(print_fn=self.__log_summary)

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        self.__began, self.__done = time.perf_counter(), self.__iterations()

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        held = {name[4:]: value for name, value in logs.items() if name.startswith("val_")}
        trained = {name: value for name, value in logs.items() if not name.startswith("val_")}
        if self.model.optimizer is not None:
            trained.setdefault("learning_rate", self.model.optimizer.learning_rate)
        if self.write_steps_per_second:
            seconds = time.perf_counter() - self.__began
            trained["steps_per_second"] = (self.__iterations() - self.__done) / seconds
        self.__write("train", epoch, _scalars("epoch_{}", trained))
        self.__write("validation", epoch, _scalars("epoch_{}", held))
        self.__write(
            "validation", self.__iterations(), _scalars("evaluation_{}_vs_iterations", held)
        )
        if self.histogram_freq and not epoch % self.histogram_freq:
            self.__write("train", epoch, _histograms(self.model.layers))

    def __log_step(self, batch: int, logs: Logs) -> None:
        if not (step := self.__iterations()) % self.__steps:
            self.__write("train", step, _scalars("batch_{}", logs))

    def __log_summary(self, summary: str) -> None:
        # TensorBoard reads Markdown, in which indented lines stay as they are.
        block = "".join(f"    {line}\n" for line in summary.splitlines())
        self.__write(
            "train", 0, list(_library("plugins.text.summary_v2").text_pb("model", block).value)
        )

    def __iterations(self) -> int:
        return 0 if self.model.optimizer is None else int(self.model.optimizer.iterations)

    def __write(self, run: str, step: int, values: list[Any]) -> None:
        """Append one event. No file stays open, so a run that is killed loses none."""
        if not (values and self.__xpnet_writes__):
            return
        event, path = _library("compat.proto.event_pb2").Event, self.__folder / run / self.__file
        events = (
            [] if path.exists() else [event(wall_time=time.time(), file_version="brain.Event:2")]
        )
        events.append(event(wall_time=time.time(), step=step, summary={"value": values}))
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            writer = _library("summary.writer.record_writer").RecordWriter(file)
            for each in events:
                writer.write(each.SerializeToString())


def _scalars(tag: str, logs: Logs) -> list[Any]:
    """Describe the logs that are single numbers."""
    values = {name: to_numpy(value) for name, value in logs.items()}
    return [
        {"tag": tag.format(name), "simple_value": value.item()}
        for name, value in values.items()
        if value.size == 1 and value.dtype.kind in "biuf"
    ]


def _histograms(layers: list[Any], prefix: str = "") -> list[Any]:
    describe, values = _library("plugins.histogram.summary_v2").histogram_pb, []
    for layer in layers:
        inner = getattr(layer, "layers", [])
        values += _histograms(inner, f"{prefix}{layer.name}/")
        held = {weight for each in inner for weight in each.weights}
        names: list[str] = []
        for weight in (weight for weight in layer.weights if weight not in held):
            names.append(name := weight.name.rpartition("/")[2])
            twice = f"_{names.count(name) - 1}" * (names.count(name) > 1)
            tag = f"{prefix}{layer.name}/{name}{twice}/histogram"
            values += describe(tag, np.asarray(weight.numpy(), float), _BINS).value
    return values
