"""Bringing the ranks' copies of a model together at the start of a distributed `fit`."""

from typing import Any

from xpnet.backends.gpu import CupyBackend
from xpnet.backends.mpi import MpiRanks
from xpnet.compiler import choose_engine
from xpnet.training.agreement import adopt_state, require_same
from xpnet.training.loop import Loop
from xpnet.training.shared_feed import SharedFeed
from xpnet.training.sweeps import Table

_ADVICE = (
    "Give every rank the same model, the same arguments of fit, and all of the data in the same "
    "order: each takes its own share. Seed whatever makes or splits the data."
)


def join(loop: Loop, sample: Table, facts: dict[str, Any], ranks: MpiRanks) -> None:
    """Refuse ranks that disagree, and make `loop` one rank's part. `facts` are fit's arguments."""
    model = loop.model
    backend = model.backend
    loop.ranks, loop.verbose = ranks, 0 if ranks.rank else loop.verbose
    loop.training = training = SharedFeed(loop.training, ranks, backend)
    facts = model.outline() | facts | training.outline(model._titles())
    if loop.validation is not None:
        loop.validation = validation = SharedFeed(loop.validation, ranks, backend)
        facts |= validation.outline(model._titles("validation "))
    facts["the backend"] = backend.name
    facts["the engine"] = choose_engine(backend, model._programs.jit).__name__
    schedule = model.optimizer.schedule
    facts["the learning rate"] = type(schedule) if schedule else model.optimizer.learning_rate
    require_same(ranks, facts, "comparing models and data", _ADVICE)
    if isinstance(backend, CupyBackend):
        ranks.gpus(backend)
    loop.trainer.check_sharing(sample)
    adopt_state(ranks, model)
