"""The hooks of a callback, and calling them."""

import os
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from xpnet._base.arguments import choose

if TYPE_CHECKING:
    from xpnet.layers import Layer
    from xpnet.models import Model

Logs = dict[str, float]
_Hook = Callable[..., object] | None

_STOP_FLAGS = {"test": "stop_evaluating", "predict": "stop_predicting"}


@dataclass(frozen=True)
class Forecast:
    """What a callback will find in the logs at the end of each epoch."""

    directions: Mapping[str, str | None]
    """For each name, "min" or "max" if it is known which is better."""
    complete: bool
    """False if an earlier callback may add other names."""


class Callback:
    """The base class of callbacks. Override any hook, and pass an instance to `fit`, `evaluate`
    or `predict`.

    Set `self.model.stop_training = True` to end `fit`. Epoch hooks cost no speed. A batch hook
    makes `fit` return to Python after every step.

    A checkpoint keeps the attributes that a callback changes, and puts them back after
    `on_train_begin`. To choose what it keeps, define `get_state()` and `set_state(state)`.

    Examples:
        >>> class StopAfterTwo(xpnet.callbacks.Callback):
        ...     def on_epoch_end(self, epoch, logs):
        ...         self.model.stop_training = epoch == 1
        >>> model = xpnet.Sequential([xpnet.layers.Dense(1)])
        >>> model.compile("sgd", "mse", jit=False)
        >>> x, y = np.eye(4), np.arange(4.0)
        >>> model.fit(x, y, epochs=9, callbacks=[StopAfterTwo()], verbose=0).epoch
        [0, 1]
    """

    model: "Model" = None  # type: ignore[assignment]
    """The model that is being trained. `fit` sets it before it calls any hook."""
    params: dict[str, Any]
    """`epochs`, `steps` in each epoch, and `verbose`."""

    def set_model(self, model: "Model") -> None:
        """Take the model, before any hook runs.

        Args:
            model: What `self.model` is to be.
        """
        self.model = model

    def set_params(self, params: dict[str, Any]) -> None:
        """Take the facts about the run, before any hook runs.

        Args:
            params: What `self.params` is to be.
        """
        self.params = params

    def check_fit(self, forecast: Forecast) -> None:
        """Raise to refuse a `fit` before it changes anything.

        Args:
            forecast: What the logs will hold. Its `directions` maps each name to "min", "max" or
                `None`, and `complete` is false if an earlier callback may add other names.
        """

    def on_train_begin(self, logs: Logs) -> None:
        """Run before the first epoch.

        Args:
            logs: An empty dict.
        """

    def on_train_end(self, logs: Logs) -> None:
        """Run after the last epoch.

        Args:
            logs: The scores of the last epoch, by name.
        """

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        """Run before each epoch.

        Args:
            epoch: The number of the epoch, from 0.
            logs: An empty dict.
        """

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        """Run after each epoch's validation.

        Args:
            epoch: The number of the epoch, from 0.
            logs: The epoch's scores by name. What this hook adds reaches later callbacks and the
                `History`.
        """

    def on_train_batch_begin(self, batch: int, logs: Logs) -> None:
        """Run before each step.

        Args:
            batch: The number of the batch in its epoch, from 0.
            logs: An empty dict.
        """
        self.on_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        """Run after each step.

        Args:
            batch: The number of the batch in its epoch, from 0.
            logs: The loss and the metrics by name, as means over the epoch so far.
        """
        self.on_batch_end(batch, logs)

    def on_batch_begin(self, batch: int, logs: Logs) -> None:
        """Keras's other name for `on_train_batch_begin`.

        Args:
            batch: The number of the batch in its epoch, from 0.
            logs: An empty dict.
        """

    def on_batch_end(self, batch: int, logs: Logs) -> None:
        """Keras's other name for `on_train_batch_end`.

        Args:
            batch: The number of the batch in its epoch, from 0.
            logs: The loss and the metrics by name, as means over the epoch so far.
        """

    def on_test_begin(self, logs: Logs) -> None:
        """Run before `evaluate`, and before each validation in `fit`.

        Args:
            logs: An empty dict.
        """

    def on_test_end(self, logs: Logs) -> None:
        """Run after `evaluate`, and after each validation in `fit`.

        Args:
            logs: The scores by name, without "val_".
        """

    def on_test_batch_begin(self, batch: int, logs: Logs) -> None:
        """Run before each batch is scored.

        Args:
            batch: The number of the batch, from 0.
            logs: An empty dict.
        """

    def on_test_batch_end(self, batch: int, logs: Logs) -> None:
        """Run after each batch is scored. Set `self.model.stop_evaluating = True` to stop there.

        Args:
            batch: The number of the batch, from 0.
            logs: The scores of the rows so far, by name.
        """

    def on_predict_begin(self, logs: Logs) -> None:
        """Run before `predict`.

        Args:
            logs: An empty dict.
        """

    def on_predict_end(self, logs: Logs) -> None:
        """Run after `predict`.

        Args:
            logs: An empty dict.
        """

    def on_predict_batch_begin(self, batch: int, logs: Logs) -> None:
        """Run before each batch is predicted.

        Args:
            batch: The number of the batch, from 0.
            logs: An empty dict.
        """

    def on_predict_batch_end(self, batch: int, logs: Logs) -> None:
        """Run after each batch is predicted. Set `self.model.stop_predicting = True` to stop there.

        Args:
            batch: The number of the batch, from 0.
            logs: A dict with the results for the batch under "outputs".
        """


_HOOKS = [name for name in vars(Callback) if name.startswith("on_")]
for _hook in _HOOKS:  # An override may leave the logs out of its `super()` call, as in Keras.
    getattr(Callback, _hook).__defaults__ = (None,)


class FileWriter(Callback):
    """A callback that writes a file. Of the ranks that name the same one, only the first does."""

    __xpnet_writes__ = True
    """False if a lower rank writes the file. Each `fit` sets it before `check_fit`."""

    def __xpnet_destination__(self) -> str | os.PathLike[str]:
        """Return the name of the file."""
        raise NotImplementedError


class LambdaCallback(Callback):
    """A callback made of functions: `LambdaCallback(on_epoch_end=lambda epoch, logs: ...)`.

    Args:
        on_epoch_begin: A function of `epoch` and `logs`. `None` leaves a hook out.
        on_epoch_end: Likewise.
        on_train_begin: A function of `logs`.
        on_train_end: Likewise.
        on_train_batch_begin: A function of `batch` and `logs`.
        on_train_batch_end: Likewise.
        **hooks: Functions under the names of `Callback`'s other `on_...` hooks, which take those
            hooks' arguments without `self`.
    """

    def __init__(
        self,
        on_epoch_begin: _Hook = None,
        on_epoch_end: _Hook = None,
        on_train_begin: _Hook = None,
        on_train_end: _Hook = None,
        on_train_batch_begin: _Hook = None,
        on_train_batch_end: _Hook = None,
        **hooks: _Hook,
    ) -> None:
        hooks |= {
            "on_epoch_begin": on_epoch_begin,
            "on_epoch_end": on_epoch_end,
            "on_train_begin": on_train_begin,
            "on_train_end": on_train_end,
            "on_train_batch_begin": on_train_batch_begin,
            "on_train_batch_end": on_train_batch_end,
        }
        for name, hook in hooks.items():
            choose(name, dict.fromkeys(_HOOKS), "hook")
            if callable(hook):
                setattr(self, name, hook)
            elif hook is not None:
                raise TypeError(f"{name} must be a function, not {hook!r}.")


class _Curves(dict[str, list[float]]):
    def __reduce__(self) -> Any:
        return dict, (dict(self),)  # A pickle of it needs no xpnet.

    def __missing__(self, name: str) -> list[float]:
        unheld = str(name).startswith("val_") and "val_loss" not in self
        fix = "validation_split or validation_data to fit" if unheld else "metrics= to compile"
        raise KeyError(f"The history has {list(self)}, but no {name!r}. For more, pass {fix}.")


class History(Callback):
    """The scores of every epoch, which `fit` returns.

    Attributes:
        history: For each score's name, a list with its value in each epoch.
        epoch: The numbers of those epochs, from 0.
    """

    def __init__(self) -> None:
        self.history: dict[str, list[float]] = _Curves()
        self.epoch: list[int] = []

    @property
    def model(self) -> "Model":
        """The model, or `None` once nothing else refers to it. A history does not keep it alive."""
        reference = vars(self).get("model")
        return cast("Model", reference and reference())

    @model.setter
    def model(self, model: "Model") -> None:
        vars(self)["model"] = None if model is None else weakref.ref(model)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"model": None}

    def __repr__(self) -> str:
        return f"<History of {', '.join(self.history) or 'nothing'} over {len(self.epoch)} epochs>"

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self.epoch.append(epoch)
        for name, value in logs.items():
            self.history.setdefault(name, []).append(value)


class CallbackList:
    """Calls a hook on each callback in turn.

    Args:
        callbacks: The callbacks, in the order in which they run.
    """

    def __init__(self, callbacks: Iterable[Callback] | None = None) -> None:
        self.callbacks = list(callbacks or ())
        for callback in self.callbacks:
            if not isinstance(callback, Callback):
                raise TypeError(f"callbacks takes Callback objects, not {callback!r}.")
            hooks = {name for name in dir(callback) if name.startswith("on_")}
            if unknown := {h for h in hooks - set(dir(Callback)) if callable(getattr(callback, h))}:
                raise TypeError(
                    f"{type(callback).__name__}.{min(unknown)} would never be called. "
                    f"The hooks are {', '.join(_HOOKS)}."
                )
        self.stopper: int | None = None
        """The position of the callback that set `stop_training`."""
        self._model: Layer | None = None

    def watches(self, phase: str) -> bool:
        """Tell whether a callback has a hook for each batch of "train", "test" or "predict"."""
        starts = [f"on_{phase}_batch", *["on_batch"] * (phase == "train")]
        hooks = [f"{start}_{end}" for start in starts for end in ("begin", "end")]
        return any(_overrides(callback, hook) for callback in self.callbacks for hook in hooks)

    def attach(
        self,
        model: "Model",
        logged: Mapping[str, str | None],
        taken_by_others: Callable[[set[str], str], set[str]],
    ) -> None:
        """Give each callback the model, and let it refuse a `fit` with these `logged` directions.

        `taken_by_others` is that method of the strategy.
        """
        writers = [callback for callback in self.callbacks if isinstance(callback, FileWriter)]
        files = [
            os.path.abspath(os.path.expanduser(each.__xpnet_destination__())) for each in writers
        ]
        taken = taken_by_others(set(files), "checking callbacks")
        for writer, file in zip(writers, files, strict=True):
            writer.__xpnet_writes__ = file not in taken
        self._model, complete = model, True
        for callback in self.callbacks:
            _give(callback, model)
            callback.check_fit(Forecast(logged, complete))
            if _overrides(callback, "on_epoch_end"):
                home = getattr(callback.on_epoch_end, "__module__", None)
                complete &= str(home).startswith("xpnet.")

    def share(self, params: dict[str, Any]) -> None:
        """Give each callback its `params`."""
        for callback in self.callbacks:
            callback.set_params(params)

    def begin(self, model: "Layer", phase: str) -> None:
        """Begin "test" or "predict", on its own or within a `fit`."""
        if self._model is None:
            self._model = model
            for callback in self.callbacks:
                _give(callback, cast("Model", model))
            self.share({"epochs": 1, "steps": None, "verbose": 0})
        if self.stopping(phase):
            setattr(model, _STOP_FLAGS[phase], False)
        self.notify(f"on_{phase}_begin", {})

    def stopping(self, phase: str) -> bool:
        """Tell whether a callback has asked to end "test" or "predict"."""
        return bool(getattr(self._model, _STOP_FLAGS[phase]))

    def notify(self, hook: str, *args: Any) -> None:
        """Call the hook of that name on each callback, and note which one stops the training."""
        for position, callback in enumerate(self.callbacks):
            stopped = callback.model.stop_training
            getattr(callback, hook)(*args)
            if callback.model.stop_training != stopped:
                self.stopper = None if stopped else position


def _give(callback: Callback, model: "Model") -> None:
    callback.model = model  # Also if its own `set_model` does not call that of its base.
    callback.set_model(model)


def _overrides(callback: Callback, hook: str) -> bool:
    return getattr(getattr(callback, hook), "__func__", None) is not getattr(Callback, hook)
