"""Telling whether a checkpoint is that of the fit which is about to begin."""

import re
import weakref
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xpnet.random import given_seed
from xpnet.training.checksums import contrast
from xpnet.training.loop import Loop
from xpnet.training.source_history import Match
from xpnet.training.strategy import Trainable

_SAMPLED = 64
_LAST_ONE = re.compile(r"(, |(?<=\[))1\]")
_WHOLE = re.compile(r"(?<=\d)\.0\b")


class _Left(NamedTuple):
    """A model as a fit left it, which after an error is later than the last save."""

    outline: dict[str, str]
    iterations: int


_left: weakref.WeakKeyDictionary[Any, dict[Path, _Left]] = weakref.WeakKeyDictionary()


class RunIdentity:
    """What sets one run apart from others. `facts` describes the data and the arguments of `fit`.

    `seed` is the one that the model drew for its shuffles. `trusting` accepts batches that cannot
    be compared with those of the earlier run.
    """

    def __init__(
        self, loop: Loop, path: Path, facts: dict[str, Any], seed: int, trusting: bool
    ) -> None:
        model = loop.model
        self._loop, self._path, self._trusting = loop, path, trusting
        self._facts = _outline(model) | {name: str(fact) for name, fact in facts.items()}
        self._history = loop.training.watch()
        self._origin: dict[str, Any] = {
            "iterations": _iterations(model),
            "each": [int(each.iterations) for each in loop.trainer.step.held_optimizers()],
            "seed": given_seed(),
            "drawn": seed,
            "weights": _sample(model),
        }

    def get_state(self) -> dict[str, Any]:
        """Return this part of a checkpoint."""
        current = self._loop.current
        return {
            "facts": self._facts,
            "outline": _outline(self._loop.model),
            "origin": self._origin,
            "passes": self._history
            and self._history.get_state(bool(current and not current.finished)),
        }

    def set_state(self, found: dict[str, Any]) -> None:
        """Become the run that a checkpoint holds."""
        self._facts, self._origin = found["facts"], found["origin"]

    def leave(self) -> None:
        """Remember the model as it is now, in case it comes back to this checkpoint."""
        model = self._loop.model
        _left.setdefault(model, {})[self._path] = _Left(_outline(model), _iterations(model))

    def differences(self, found: dict[str, Any]) -> list[str]:
        """Name the facts that are not as in a checkpoint."""
        old, new, left = found["facts"], self._facts, self._ends().get(self._path)
        # The model that an interrupted fit left in this process has what its callbacks changed.
        known = old, old | found["outline"], old | (left.outline if left else {})
        # Release 0.1.0 left some of a subclass's private attributes out.
        names = (k for k in old | new if k in old or ") _" not in k)
        return [k for k in names if not any(_agree(k, facts.get(k), new.get(k)) for facts in known)]

    def mismatch(self, found: dict[str, Any]) -> str | None:
        """Complete "The checkpoint ...", or else leave a source of batches where that run was."""
        if names := self.differences(found):
            lines = contrast(names, found["facts"], self._facts, "was {} and is now {}")
            return f"is from another run: {lines}."
        return self._to_progress(found) or self._to_origin(found["origin"]) or self._to_data(found)

    def _ends(self) -> dict[Path, _Left]:
        return _left.get(self._loop.model, {})

    def _to_progress(self, found: dict[str, Any]) -> str | None:
        for name in ("the optimizer", "the schedule"):
            if (later := found["outline"][name]) not in (self._facts[name], "None"):
                return (
                    f"cannot be resumed, as a callback changed {name} to {later}. Use a fit and a "
                    "folder for each."
                )
        begun = found["loop"]["epoch"] + (found["loop"]["current"] is not None)
        if begun > (epochs := self._loop.epochs.stop):
            return (
                f"has reached epoch {begun}, but epochs={epochs}. With a checkpoint, epochs is the "
                "total."
            )
        kept = 0, *(end.iterations for end in self._ends().values())
        if self._path in self._ends() and self._origin["iterations"] not in kept:
            return (
                "is older than the model, whose later training it would undo. To go back to it, "
                "build the model again."
            )
        return None

    def _to_origin(self, old: dict[str, Any]) -> str | None:
        """Object to another start, unless it is one that was left to chance."""
        new, took_part = self._origin, self._path in self._ends()
        if new["drawn"] == old["drawn"]:
            if not (took_part or np.allclose(new["weights"], old["weights"], 1e-3, 1e-4)):
                return "is from another run: the initial weights differ."
        elif new["seed"] not in (None, old["seed"]):
            before = "absent" if old["seed"] is None else old["seed"]
            return f"is from another run: xpnet.seed was {before} and is now {new['seed']}."
        return None

    def _to_data(self, found: dict[str, Any]) -> str | None:
        match = self._history.resume(found["passes"]) if self._history else Match.SAME
        if match is Match.DIFFERENT:
            return "is from another run: the batches of x differ."
        if match is Match.UNKNOWN and not self._trusting:
            return (
                "may be from another run: x does not repeat the batches that it gave. If only its "
                "shuffling or augmentation differs, pass trust_data=True to resume. A source that "
                "is seeded, or has a set_epoch(epoch) that seeds it, needs no such trust."
            )
        return None


def _agree(name: str, old: str | None, new: str | None) -> bool:
    """Compare two facts. Release 0.1.0 kept a setting as it was assigned, such as 0 or 'l2'."""
    if old is None or new is None:
        return (old or "None") == (new or "None")  # An older release lacked the setting.
    if name.startswith("the shape of"):  # That release dropped the last axis of (n, 1) labels.
        return _LAST_ONE.sub("]", old) == _LAST_ONE.sub("]", new)
    named = re.fullmatch(r"'(\w+)'", old)
    if named and new.lower().startswith(f"{named[1].replace('_', '').lower()}("):
        return True
    return _WHOLE.sub("", old) == _WHOLE.sub("", new)


def _iterations(model: Trainable) -> int:
    return sum(int(optimizer.iterations) for optimizer in model.training_optimizers())


def _outline(model: Trainable) -> dict[str, str]:
    optimizers = model.training_optimizers()
    schedules = [
        getattr(schedule, "__name__", type(schedule).__name__)
        for optimizer in optimizers
        if (schedule := optimizer.schedule)
    ]
    rates = ["scheduled" if x.schedule else repr(float(x.learning_rate)) for x in optimizers]
    return model.outline() | {
        "the schedule": ", ".join(schedules) or "None",
        "the learning rate": ", ".join(rates),
    }


def _sample(model: Trainable) -> np.ndarray[Any, Any]:
    """Return a few values of each weight. A checksum would not allow for rounding."""
    flat = (weight.numpy().reshape(-1) for weight in model.weights)
    return np.concatenate([[], *(w[:: len(w) // _SAMPLED + 1].astype(float) for w in flat)])
