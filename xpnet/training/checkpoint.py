"""A folder that holds the whole state of a `fit`, for a later run to go on from."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from xpnet._base.interrupts import Signals
from xpnet.callbacks import EarlyStopping
from xpnet.errors import ModelFileError
from xpnet.storage import check_writable, read_tensors, remove_leftovers, write_tensors
from xpnet.storage.plain import packed, unpacked
from xpnet.training.callback_state import CallbackState, titles
from xpnet.training.loop import Loop
from xpnet.training.run_identity import RunIdentity
from xpnet.training.strategy import Strategy

_FILE, _LOCK = "checkpoint.safetensors", "checkpoint.lock"
_KIND = "checkpoint"
_START_AFRESH = "To start afresh, delete the folder or name another; each fit needs its own."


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


@contextlib.contextmanager
def checkpointing(
    folder: Any, every: float, loop: Loop, facts: dict[str, Any], seed: int, trust_data: bool
) -> Iterator["Checkpoint"]:
    """Hold the folder for the block, unless it is in use or another run's.

    `every` is in seconds. The last three arguments are as for a `RunIdentity`.
    """
    with contextlib.ExitStack() as stack:
        path = None if loop.strategy.rank else stack.enter_context(_claimed(folder))
        path = loop.strategy.broadcast(path, "opening the checkpoint")
        assert path is not None
        identity, signals = RunIdentity(loop, path, facts, seed, trust_data), Signals()
        checkpoint = Checkpoint(path, every, loop, identity, signals)
        try:
            with signals:
                yield checkpoint
        finally:
            identity.leave()
            loop.checkpoint = None  # The two refer to each other, and to the model.


def facts_in(folder: Any, strategy: Strategy) -> dict[str, str]:
    """Return the facts of a run that has trained in the folder. `checkpointing` reports faults."""
    facts: dict[str, str] = {}
    with contextlib.suppress(OSError, TypeError, ModelFileError):
        if not strategy.rank:
            found = unpacked(read_tensors(Path(folder).expanduser() / _FILE, kind=_KIND)[0])
            facts = found["facts"] if found["trained"] else {}
    return strategy.broadcast(facts, "reading the checkpoint's split")


class Checkpoint:
    """Keeps a loop in a folder, and gives it the state that an earlier run left there."""

    def __init__(
        self, path: Path, every: float, loop: Loop, identity: RunIdentity, signals: Signals
    ) -> None:
        self._path, self._every, self._identity, self._signals = path, every, identity, signals
        self._title = f"checkpoint in {str(path.parent)!r}"
        self._due = 0.0
        self._states: dict[str, CallbackState] = {}
        self._own: set[str] = set()  # The callbacks that no lower rank has.
        self._found: Any = None
        if not loop.strategy.rank and path.exists():
            try:
                self._found = unpacked(read_tensors(path, kind=_KIND)[0])
            except ModelFileError as error:
                raise ModelFileError(f"{error} {_START_AFRESH}") from None
        self._found = loop.strategy.broadcast(self._found, "reading the checkpoint")
        if self._found is not None:
            self._check(self._found)

    def begin(self, loop: Loop) -> None:
        callbacks = loop.callbacks.callbacks
        self._states = dict(zip(titles(callbacks), map(CallbackState, callbacks), strict=True))
        taken = loop.strategy.taken_by_others(set(self._states), "listing callbacks")
        self._own = self._states.keys() - taken
        loop.begin()
        for state in self._states.values():
            state.begun()
        found, self._found = self._found, None
        for title, state in found["callbacks"].items() if found else ():
            if title in self._states and (found["trained"] or self._states[title].explicit):
                self._states[title].set_state(state)
        if found and found["trained"]:
            self._resume(loop, found)
            self._due = time.monotonic() + self._every
        else:
            self.save(loop)  # A disk that is too small shows now, and not after the first epoch.

    def pause(self, loop: Loop) -> None:
        due = bool(self._signals.waiting) or time.monotonic() >= self._due
        if loop.strategy.any(due, "deciding whether to save"):
            loop.trainer.check_weights()
            self.save(loop)

    def save(self, loop: Loop) -> None:
        mine = {title: m.get_state() for title, m in self._states.items() if title in self._own}
        stopper = loop.callbacks.stopper
        stopped_by = None if stopper is None else list(self._states)[stopper]
        # Rank 0's share may be large, and it is rank 0 that writes.
        every = loop.strategy.gather(
            (mine if loop.strategy.rank else {}, stopped_by), "saving callbacks"
        )
        if not loop.strategy.rank:
            for theirs, their_stopper in every:
                mine, stopped_by = mine | theirs, stopped_by or their_stopper
            self._write(loop, mine, stopped_by)
        self._due = time.monotonic() + self._every
        if caught := set().union(*loop.strategy.gather(self._signals.waiting[:], "saving")):
            self._say(loop, f"Saved a {self._title}, after {loop.place}. Run again to resume.")
            self._signals.deliver(caught)

    def _write(self, loop: Loop, callbacks: dict[str, Any], stopper: str | None) -> None:
        state = {
            "trained": loop.current is not None or loop.epoch > loop.epochs.start,
            **self._identity.get_state(),
            "model": tuple(loop.model.get_state(copy=False)),
            "loop": loop.get_state(),
            "callbacks": callbacks,
            "stopper": stopper,
        }
        write_tensors(self._path, packed(state), {}, kind=_KIND)

    def _check(self, found: dict[str, Any]) -> None:
        if not found["trained"]:
            self._found = None if self._identity.differences(found) else found
        elif reason := self._identity.mismatch(found):
            raise ModelFileError(f"The {self._title} {reason} It is left as it is. {_START_AFRESH}")

    def _resume(self, loop: Loop, found: dict[str, Any]) -> None:
        self._identity.set_state(found)
        loop.model.set_state(found["model"])
        loop.set_state(found["loop"])
        if (steps := loop.training.steps) is not None:  # A schedule counts from the first start.
            origin = found["origin"]
            loop.plan(steps, origin.get("each", [origin["iterations"]]))
        stopper = found["stopper"]
        loop.model.stop_training = stopper in self._states
        if loop.model.stop_training:
            loop.callbacks.stopper = list(self._states).index(stopper)
            callback = loop.callbacks.callbacks[loop.callbacks.stopper]
            if isinstance(callback, EarlyStopping) and callback.wait < callback.patience:
                loop.model.stop_training, loop.callbacks.stopper = False, None
                callback.stopped_epoch = 0
        if loop.finished:
            why = f", where {stopper.split()[0]} stopped it" if loop.model.stop_training else ""
            self._say(loop, f"Restored the finished run from the {self._title}: {loop.place}{why}.")
        else:
            self._say(loop, f"Resuming from the {self._title}, after {loop.place}.")

    def _say(self, loop: Loop, message: str) -> None:
        if loop.verbose:
            print(message, flush=True)
