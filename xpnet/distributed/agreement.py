"""Checking that the ranks have one model and one set of data."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import xxhash

from xpnet._base.text import first_few
from xpnet.distributed.mpi import MpiRanks
from xpnet.errors import RankError
from xpnet.graph.program import Program
from xpnet.graph.variable import Variable, Versions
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
    """Give every rank the weights, the optimizers' state and the random streams of rank 0."""
    state = model.get_state(copy=False)
    marks = ranks.gather((checksum(state.arrays.values()), ascii(state.values)), "comparing models")
    if len({*marks}) > 1:
        state = ranks.broadcast(state, "copying the model")
        if marks[ranks.rank] != marks[0]:
            model.set_state(state)


def _trained(model: Trainable) -> list[Variable]:
    """List the weights and the state of every optimizer."""
    return [*model.weights, *(v for each in model.training_optimizers() for v in each.variables)]


class OtherVariables:
    """Keeps what steps read beside a model, such as a teacher or a random stream, as on rank 0.

    A callback on one rank may well draw numbers, so they are compared before every run of steps.
    """

    def __init__(self, ranks: MpiRanks, model: Trainable) -> None:
        self._ranks, self._model = ranks, model
        self._hashed: dict[Variable, tuple[list[list[int]], int]] = {}

    def checksums(self, program: Program) -> dict[Variable, int]:
        """Hash those of a program, unless they have stayed as they were."""
        from xpnet.distributed.partition import rank_variable  # One process never needs it.

        skipped = {*_trained(self._model), rank_variable(self._ranks, program.backend)}
        found = {}
        for variable in (v for v in program.variables if v not in skipped):
            version = Versions([variable]).snapshot()
            if variable not in self._hashed or self._hashed[variable][0] != version:
                self._hashed[variable] = version, checksum([variable.storage])
            found[variable] = self._hashed[variable][1]
        return found

    def adopt(self, variables: Iterable[Variable], checksums: Sequence[Sequence[int]]) -> None:
        """Copy from rank 0 those whose checksums differ between the ranks."""
        if odd := [v for v, *each in zip(variables, *checksums, strict=True) if len({*each}) > 1]:
            mine = [] if self._ranks.rank else [variable.numpy() for variable in odd]
            values = self._ranks.broadcast(mine, "copying Variables")
            for variable, value in zip(odd, values, strict=True):
                variable.assign(value)


def require_same_weights(ranks: MpiRanks, model: Trainable) -> None:
    """Notice that the ranks have drifted apart."""
    variables = _trained(model)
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
