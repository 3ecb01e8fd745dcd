"""A folder that holds the whole state of a `fit`, for a later run to go on from."""

import contextlib
import os
import time
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import filelock
import numpy as np

from xpnet.callbacks import EarlyStopping
from xpnet.errors import ModelFileError, warn
from xpnet.random import given_seed
from xpnet.storage import check_writable, read_tensors, remove_leftovers, write_tensors
from xpnet.training.loop import Loop
from xpnet.training.memory import Memory, packed, titles, unpacked
from xpnet.training.signals import Signals

_FILE, _LOCK = "checkpoint.safetensors", "checkpoint.lock"
_KIND = "checkpoint"
_SHOWN = 4
_START_AFRESH = "To start afresh, delete the folder or name another; each fit needs its own."
_SAMPLED = 64


class _Left(NamedTuple):
    """A model as a fit left it, which after an error is later than the last save."""

    outline: dict[str, str]
    iterations: int


_left: weakref.WeakKeyDictionary[Any, dict[Path, _Left]] = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def _claimed(folder: Any) -> Iterator[Path]:
    """Make the folder, keep other runs out of it, and yield the path of its checkpoint."""
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
        raise TypeError(f"checkpoint takes the name of a folder, not {folder!r}.")
    home = Path(folder).expanduser().absolute()
    lock = filelock.FileLock(home / _LOCK)
    try:
        home.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise BlockingIOError(
            f"Another run is using the checkpoint folder {str(folder)!r}. Wait for it to end, or "
            "give each run a folder of its own."
        ) from None
    except OSError as error:
        reason = "It is a file" if home.is_file() else error.strerror
        message = f"Cannot keep a checkpoint in {str(folder)!r}. {reason}: choose another folder."
        raise OSError(error.errno, message) from None
    try:
        remove_leftovers(home / _FILE)
        check_writable(home / _FILE)
        yield home / _FILE
    finally:
        lock.release()


class Checkpoint:
    """Keeps a loop in a folder, and gives it the state that an earlier run left there."""

    @classmethod
    @contextlib.contextmanager
    def at(cls, folder: Any, every: float, loop: Loop, facts: dict[str, Any]) -> Iterator[Self]:
        """Hold the folder for the block, unless it is in use or another run's.

        `facts` describes the data and the arguments of `fit`, and `every` is in seconds.
        """
        with contextlib.ExitStack() as stack:
            path = None if loop.ranks.rank else stack.enter_context(_claimed(folder))
            path = loop.ranks.broadcast(path, "opening the checkpoint")
            assert path is not None
            checkpoint = cls(path, every, loop, facts)
            try:
                with checkpoint._signals:
                    yield checkpoint
            finally:
                left = _Left(_outline(loop.model), loop.model.optimizer.iterations)
                _left.setdefault(loop.model, {})[path] = left

    def __init__(self, path: Path, every: float, loop: Loop, facts: dict[str, Any]) -> None:
        self._path, self._every, self._signals = path, every, Signals()
        self._title = f"checkpoint in {str(path.parent)!r}"
        self._facts = _outline(loop.model) | {name: str(fact) for name, fact in facts.items()}
        self._origin: dict[str, Any] = {
            "iterations": loop.model.optimizer.iterations,
            "seed": given_seed(),
            "drawn": loop.model._seed,
            "weights": _sample(loop.model),
        }
        self._passes = loop.training.watch()
        self._due = 0.0
        self._memories: dict[str, Memory] = {}
        self._found: Any = None
        if not loop.ranks.rank and path.exists():
            try:
                self._found = unpacked(read_tensors(path, kind=_KIND)[0])
            except ModelFileError as error:
                raise ModelFileError(f"{error} {_START_AFRESH}") from None
        self._found = loop.ranks.broadcast(self._found, "reading the checkpoint")
        if self._found is not None:
            self._check(loop)

    def begin(self, loop: Loop) -> None:
        callbacks = loop.callbacks.callbacks
        self._memories = dict(zip(titles(callbacks), map(Memory, callbacks), strict=True))
        loop.begin()
        for memory in self._memories.values():
            memory.begun()
        found, self._found = self._found, None
        for title, state in found["callbacks"].items() if found else ():
            if title in self._memories and (found["trained"] or self._memories[title].explicit):
                self._memories[title].set(state)
        if found and found["trained"]:
            self._resume(loop, found)
            self._due = time.monotonic() + self._every
        else:
            self.save(loop)  # A disk that is too small shows now, and not after the first epoch.

    def pause(self, loop: Loop) -> None:
        due = bool(self._signals.waiting) or time.monotonic() >= self._due
        if loop.ranks.any(due, "deciding whether to save"):
            loop.trainer.check_weights()
            self.save(loop)

    def save(self, loop: Loop) -> None:
        if not loop.ranks.rank:
            self._write(loop)
        self._due = time.monotonic() + self._every
        if caught := set().union(*loop.ranks.gather(self._signals.waiting[:], "saving")):
            self._say(loop, f"Saved a {self._title}, after {loop.place}. Run again to resume.")
            self._signals.deliver(caught)

    def _write(self, loop: Loop) -> None:
        stopper = loop.callbacks.stopper
        within = loop.current is not None and not loop.current.finished
        state = {
            "trained": loop.current is not None or loop.epoch > loop.epochs.start,
            "facts": self._facts,
            "outline": _outline(loop.model),
            "origin": self._origin,
            "model": tuple(loop.model.get_state(copy=False)),
            "loop": loop.get_state(),
            "passes": self._passes and self._passes.get_state(within),
            "callbacks": {title: memory.get() for title, memory in self._memories.items()},
            "stopper": None if stopper is None else list(self._memories)[stopper],
        }
        write_tensors(self._path, packed(state), {}, kind=_KIND)

    def _check(self, loop: Loop) -> None:
        found = self._found
        old, later, new = found["facts"], found["outline"], self._facts
        # The model that an interrupted fit left in this process has what its callbacks changed.
        ends = _left.get(loop.model, {})
        left = ends.get(self._path)
        known = old, old | later, old | (left.outline if left else {})
        other = [k for k in old | new if all(new.get(k) != facts.get(k) for facts in known)]
        if not found["trained"]:
            self._found = None if other else found
            return
        if other:
            lines = [_difference(name, old.get(name), new.get(name)) for name in other[:_SHOWN]]
            more = f"; and {len(other) - _SHOWN} more" * (len(other) > _SHOWN)
            raise self._refusal(f"is from another run: {'; '.join(lines)}{more}.")
        for name in ("the optimizer", "the schedule"):
            if later[name] not in (new[name], "None"):
                raise self._refusal(
                    f"cannot be resumed, as a callback changed {name} to {later[name]}. Use a fit "
                    "and a folder for each."
                )
        begun = found["loop"]["epoch"] + (found["loop"]["current"] is not None)
        if begun > loop.epochs.stop:
            raise self._refusal(
                f"has reached epoch {begun}, but epochs={loop.epochs.stop}. With a checkpoint, "
                "epochs is the total."
            )
        if left and self._origin["iterations"] not in (0, *(e.iterations for e in ends.values())):
            raise self._refusal(
                "is older than the model, whose later training it would undo. To go back to it, "
                "build the model again."
            )
        self._check_origin(found["origin"], took_part=left is not None)
        if self._passes and (same := self._passes.set_state(found["passes"])) is not True:
            if same is False:
                raise self._refusal("is from another run: the batches of x differ.")
            warn(
                "x does not repeat the batches that it gave, so it cannot be checked, and the "
                "resumed run will differ from an unbroken one. Seed its draws, or give it a "
                "set_epoch(epoch) that does."
            )

    def _check_origin(self, old: dict[str, Any], took_part: bool) -> None:
        """Refuse another start, unless it is one that was left to chance."""
        new = self._origin
        if new["drawn"] == old["drawn"]:
            if not (took_part or np.allclose(new["weights"], old["weights"], 1e-3, 1e-4)):
                raise self._refusal("is from another run: the initial weights differ.")
        elif new["seed"] not in (None, old["seed"]):
            seeds = ("absent" if old["seed"] is None else old["seed"]), new["seed"]
            raise self._refusal(
                f"is from another run: xpnet.seed was {seeds[0]} and is now {seeds[1]}."
            )

    def _resume(self, loop: Loop, found: dict[str, Any]) -> None:
        self._facts, self._origin = found["facts"], found["origin"]
        loop.model.set_state(found["model"])
        loop.set_state(found["loop"], self._origin["iterations"])
        stopper = found["stopper"]
        loop.model.stop_training = stopper in self._memories
        if loop.model.stop_training:
            loop.callbacks.stopper = list(self._memories).index(stopper)
            callback = loop.callbacks.callbacks[loop.callbacks.stopper]
            if isinstance(callback, EarlyStopping) and callback.wait < callback.patience:
                loop.model.stop_training, loop.callbacks.stopper = False, None
                callback.stopped_epoch = 0
        if loop.finished:
            why = f", where {stopper.split()[0]} stopped it" if loop.model.stop_training else ""
            self._say(loop, f"Restored the finished run from the {self._title}: {loop.place}{why}.")
        else:
            self._say(loop, f"Resuming from the {self._title}, after {loop.place}.")

    def _refusal(self, reason: str) -> ModelFileError:
        return ModelFileError(f"The {self._title} {reason} It is left as it is. {_START_AFRESH}")

    def _say(self, loop: Loop, message: str) -> None:
        if loop.verbose:
            print(message, flush=True)


def _outline(model: Any) -> dict[str, str]:
    schedule = model.optimizer.schedule
    return {
        **model.outline(),
        "the schedule": getattr(
            schedule, "__name__", type(schedule).__name__ if schedule else "None"
        ),
        "the learning rate": "scheduled" if schedule else repr(model.optimizer.learning_rate),
    }


def _sample(model: Any) -> np.ndarray[Any, Any]:
    """Return a few values of each weight. A checksum would not allow for rounding."""
    flat = (weight.numpy().reshape(-1) for weight in model.weights)
    return np.concatenate([[], *(w[:: len(w) // _SAMPLED + 1].astype(float) for w in flat)])


def _difference(name: str, old: str | None, new: str | None) -> str:
    if name.startswith("the values of") and old and new:
        return f"{name} differ"
    text = f"{name} was {old or 'absent'} and is now {new or 'absent'}"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
