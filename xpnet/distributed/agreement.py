"""Checking that the ranks have one model and one set of data."""

import itertools
from typing import Any

import xxhash

from xpnet._base.text import first_few
from xpnet.distributed.mpi import MpiRanks
from xpnet.errors import RankError
from xpnet.training.checksums import checksum, contrast
from xpnet.training.strategy import Trainable


def require_same(ranks: MpiRanks, facts: dict[str, Any], doing: str, advice: str) -> None:
    """Raise on every rank unless all have these `facts`."""
    texts = {name: str(fact) for name, fact in facts.items()}
    if len({*ranks.gather(xxhash.xxh3_64_intdigest(ascii(texts).encode()), doing)}) == 1:
        return
    first, *others = ranks.gather(texts, doing)
    for rank, theirs in enumerate(others, 1):
        if names := [name for name in first | theirs if first.get(name) != theirs.get(name)]:
            lines = contrast(names, first, theirs, "is {} and {}")
            raise RankError(f"Ranks 0 and {rank} disagree: {lines}. {advice}")


def adopt_state(ranks: MpiRanks, model: Trainable) -> None:
    """Give every rank the weights, the optimizer's state and the random streams of rank 0."""
    state = model.get_state(copy=False)
    marks = ranks.gather((checksum(state.arrays.values()), ascii(state.values)), "comparing models")
    if len({*marks}) > 1:
        state = ranks.broadcast(state, "copying the model")
        if marks[ranks.rank] != marks[0]:
            model.set_state(state)


def require_same_weights(ranks: MpiRanks, model: Trainable) -> None:
    """Notice that the ranks have drifted apart."""
    variables = [*model.weights, *model.optimizer.variables]
    sums = ranks.gather([checksum([v.storage]) for v in variables], "comparing weights")
    for rank, theirs in enumerate(sums):
        # By position, since automatic names depend on the models that a rank has made before.
        pairs = itertools.zip_longest((v.name for v in variables), sums[0], theirs)
        if names := [name for name, first, other in pairs if first != other]:
            raise RankError(
                f"Ranks 0 and {rank} disagree: the values of {first_few(names, 4)} differ. A "
                "callback that changes the model or its optimizer must do so alike on every rank. "
                "On processors of different kinds, set XPNET_CPU=avx2 so that all round alike."
            )
