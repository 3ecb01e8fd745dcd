"""Data parallelism: every rank has the whole model, and takes its share of each batch."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from xpnet._base import job
from xpnet._base.arguments import flag
from xpnet._base.tracebacks import warn
from xpnet.backends import Array, Backend, to_numpy
from xpnet.backends.gpu import CupyBackend
from xpnet.compiled import CompiledFunction, FunctionCache
from xpnet.data import arrays
from xpnet.distributed import agreement
from xpnet.distributed.loader import ShardedLoader, shares
from xpnet.distributed.mpi import MpiRanks, connect
from xpnet.errors import RankError
from xpnet.graph.primitives import Primitive
from xpnet.graph.program import Program
from xpnet.graph.tracing import Spec
from xpnet.training.batches import RowFunction
from xpnet.training.loaders import Loader
from xpnet.training.samples import Samples
from xpnet.training.strategy import LOCAL, Strategy, Trainable, Value

_ADVICE = (
    "Give every rank the same model, the same arguments of fit, and all of the data in the same "
    "order: each takes its own share. Seed whatever makes or splits the data."
)

_open_fits: list[Strategy] = []


@functools.cache
def world() -> Strategy:
    """Start MPI, and return the strategy for all ranks of the job. Every rank must call it."""
    ranks = connect()
    return DataParallel(ranks) if ranks else LOCAL


def strategy_for(distributed: bool | None) -> Strategy:
    """Read the argument of that name."""
    return world() if distributed is not None and flag(distributed, "distributed") else LOCAL


@contextlib.contextmanager
def fitting(strategy: Strategy, distributed: bool | None) -> Iterator[None]:
    """Take on this process's role for a `fit`, in which an error on one rank is one on all."""
    if not _open_fits:  # A callback may fit another model.
        job.role.distributed, job.role.silent = strategy.size > 1, strategy.rank > 0
        if distributed is None and (place := job.place()).size > 1 and not place.rank:
            warn(
                f"{place.size} ranks were started, and each trains a model of its own. Pass "
                "distributed=True (--distributed) to train one together. In Python, "
                "distributed=False says that this is meant."
            )
    _open_fits.append(strategy)
    try:
        with strategy.together():
            strategy.gather(None, "starting fit")
            yield
            strategy.gather(None, "finishing fit")
    finally:
        _open_fits.pop()
        job.role.silent &= bool(_open_fits)


class DataParallel(Strategy):
    """The ranks exchange sums inside the compiled step, so all take the same step."""

    def __init__(self, ranks: MpiRanks) -> None:
        self.ranks, self.rank, self.size = ranks, ranks.rank, ranks.size
        self._exchanges: weakref.WeakKeyDictionary[Program, list[int]] = weakref.WeakKeyDictionary()
        self._others: agreement.OtherVariables | None = None  # During a fit.

    def gather(self, value: Value, doing: str) -> list[Value]:
        return self.ranks.gather(value, doing)

    def broadcast(self, value: Value, doing: str) -> Value:
        return self.ranks.broadcast(value, doing)

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        outer = self._others  # A callback may fit another model.
        try:
            with self.ranks.together():
                yield
        finally:
            self._others = outer

    def shared(self, loader: Loader) -> Loader:
        return ShardedLoader(loader, self.ranks)

    def join(self, model: Trainable, loaders: Sequence[Loader], arguments: dict[str, Any]) -> None:
        backend, facts = model.backend, model.outline() | arguments
        for loader in loaders:
            assert isinstance(loader, ShardedLoader)
            facts |= loader.outline()
        facts["the backend"] = backend.name
        rates = (
            type(o.schedule) if o.schedule else o.learning_rate for o in model.training_optimizers()
        )
        facts["the learning rate"] = ", ".join(map(str, rates))
        agreement.require_same(self.ranks, facts, "comparing models and data", _ADVICE)
        if isinstance(backend, CupyBackend):
            self.ranks.gpus(backend)
        agreement.adopt_state(self.ranks, model)
        self._others = agreement.OtherVariables(self.ranks, model)

    def check_weights_agree(self, model: Trainable) -> None:
        agreement.require_same_weights(self.ranks, model)

    def share_of(self, rows: int) -> int:
        return -(-rows // self.size)

    def compile(
        self,
        cache: FunctionCache,
        key: Hashable,
        function: Callable[..., Any],
        specs: Sequence[Spec],
        backend: Backend,
    ) -> CompiledFunction:
        from xpnet.distributed.partition import partitioned  # One process never needs it.

        rewrite = functools.partial(partitioned, ranks=self.ranks, backend=backend)
        return cache.compile((key, self), function, specs, backend, rewrite=rewrite)

    def agree_on_run(
        self, program: Program, step: int, rows: int, count: int, copy_due: bool
    ) -> tuple[int, bool]:
        if program not in self._exchanges:
            nodes = program.graph.nodes()
            self._exchanges[program] = [n.size for n in nodes if n.op is Primitive.ALL_REDUCE]
        doing = f"at step {step + 1}, on {rows} rows"
        assert self._others is not None
        others = self._others.checksums(program)
        marks = list(others.values())
        every = self.gather((count, copy_due, (self._exchanges[program], len(marks)), marks), doing)
        counts, dues, sizes, theirs = zip(*every, strict=True)
        if sizes.count(sizes[0]) < len(sizes):
            raise RankError(
                f"The ranks would run different steps {doing}. A callback that changes the "
                "model must do so on every rank."
            )
        self._others.adopt(others, theirs)
        return min(counts), all(dues)

    def _runs(self, samples: Samples, batch_size: int) -> Generator[Samples, None, None]:
        yield from shares(samples, batch_size, self.ranks)

    def whole_batch(self, share: Samples) -> Samples:
        numbers = share.rows if share.origins is None else share.origins[share.rows]
        mine = [numbers, *(to_numpy(arrays.take(column, share.rows)) for column in share.columns)]
        every = zip(*self.gather(mine, "looking into a divergence"), strict=True)
        origins, *columns = (np.concatenate(parts)[: share.whole_batch] for parts in every)
        return Samples(columns, np.arange(len(origins)), origins, layout=share.layout)

    def map_rows(
        self, function: RowFunction, samples: Samples, batch_size: int | None
    ) -> Iterator[list[Array]]:
        compiled, mixes_rows = function.compile(samples, batch_size)
        if mixes_rows or compiled.trace.graph.updates:  # Random draws depend on the batches too.
            size = min(self.gather(compiled.trace.graph.inputs[0].shape[0], "validating"))
            yield from self._map_batches(function, samples, size, padded=not mixes_rows)
            return
        left = len(samples.rows)
        places = np.minimum(np.arange(0, left, self.size) + self.rank, left - 1)
        mine = Samples(samples.columns, samples.rows[places])
        for part in function.map(mine, batch_size):
            ready = list(map(to_numpy, part))
            while len(ready[0]):  # The ranks' parts have lengths that depend on their clocks.
                count = min(self.gather(len(ready[0]), "validating"))
                every = self.gather([array[:count] for array in ready], "validating")
                woven = (np.stack(each, axis=1) for each in zip(*every, strict=True))
                yield [array.reshape(-1, *array.shape[2:])[:left] for array in woven]
                ready, left = [array[count:] for array in ready], left - count * self.size

    def _map_batches(
        self, function: RowFunction, samples: Samples, size: int, padded: bool
    ) -> Iterator[list[Array]]:
        """Divide the very batches that one process would take."""

        def compiled(rows: int) -> CompiledFunction:
            cache, key, specs = function.cache, function.key, samples.specs(rows)
            return self.compile(cache, key, function.function, specs, function.backend)

        left = len(samples.rows)
        rows = np.resize(samples.rows, -(-left // size) * size) if padded else samples.rows
        for _, outputs, _ in self.sweeps(compiled, Samples(samples.columns, rows), size):
            yield (part := [np.concatenate(y)[:left] for y in outputs])
            left -= len(part[0])
