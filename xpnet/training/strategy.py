"""How training is divided among processes. This is all that the trainer knows of MPI."""

import contextlib
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from xpnet.backends import Array, Backend, to_numpy
from xpnet.callbacks import History
from xpnet.compiled import CompiledFunction, FunctionCache
from xpnet.graph.program import Program
from xpnet.graph.tracing import Spec, Trace
from xpnet.graph.variable import Variable
from xpnet.optimizers import Optimizer
from xpnet.storage.state import State
from xpnet.training.batches import Pace, RowFunction
from xpnet.training.loaders import Loader
from xpnet.training.samples import Samples

Value = TypeVar("Value")


class Trainable(Protocol):
    """What the epoch loop, a checkpoint and a strategy need of a model."""

    stop_training: bool
    history: History | None

    @property
    def optimizer(self) -> Optimizer: ...

    @property
    def backend(self) -> Backend: ...

    @property
    def weights(self) -> list[Variable]: ...

    @property
    def trainable_weights(self) -> list[Variable]: ...

    @property
    def metrics_names(self) -> list[str]: ...

    def training_optimizers(self) -> list[Optimizer]: ...

    def outline(self) -> dict[str, str]: ...

    def get_state(self, *, copy: bool = True) -> State: ...

    def set_state(self, state: State) -> None: ...


class Strategy:
    """One process that does all of the work. `xpnet.distributed` has the strategy for several.

    With several, each must call the same methods in the same order. `doing` completes "rank 1 is
    ...", for the error that follows if they do not.
    """

    rank, size = 0, 1

    # Exchanging Python values

    def gather(self, value: Value, doing: str) -> list[Value]:
        """Return each process's value."""
        return [value]

    def broadcast(self, value: Value, doing: str) -> Value:
        """Return the first process's value."""
        return value

    def any(self, flag: bool, doing: str) -> bool:
        """Tell whether some process's flag is set."""
        return any(self.gather(flag, doing))

    def taken_by_others(self, names: set[str], doing: str) -> set[str]:
        """Return the names that a process before this one has."""
        return set().union(*self.gather(names, doing)[: self.rank])

    # Around a fit

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Make an error in the block on one process an error on all."""
        yield

    def shared(self, loader: Loader) -> Loader:
        """Return a loader that gives this process its share of each training batch."""
        return loader

    def join(self, model: Trainable, loaders: Sequence[Loader], arguments: dict[str, Any]) -> None:
        """Check that all processes have one model, one set of data and the same `arguments`."""

    def check_weights_agree(self, model: Trainable) -> None:
        """Notice that the processes have drifted apart."""

    # Dividing a step

    def share_of(self, rows: int) -> int:
        """Count this process's rows in a batch of so many."""
        return rows

    def compile(
        self,
        cache: FunctionCache,
        key: Hashable,
        function: Callable[..., Any],
        specs: Sequence[Spec],
        backend: Backend,
    ) -> CompiledFunction:
        """Compile a function of a whole batch, whose columns `specs` describe.

        The program takes this process's share of the rows. Its outputs and the Variables that it
        updates are whole, and the same on every process.
        """
        return cache.compile(key, function, specs, backend)

    # Running steps

    def agree_on_run(
        self, program: Program, step: int, rows: int, count: int, copy_due: bool
    ) -> tuple[int, bool]:
        """Settle what the processes' clocks suggest: how many steps, and whether to copy."""
        return count, copy_due

    def sweeps(
        self, compiled: Callable[[int], CompiledFunction], samples: Samples, batch_size: int
    ) -> Iterator[tuple[Trace, list[Array], int]]:
        """Run each batch through what `compiled` gives for its number of rows, a few at a time.

        Yield the trace, the outputs stacked by batch, and that number.
        """
        with contextlib.closing(self._runs(samples, batch_size)) as blocks:
            for block in blocks:
                rows = block.whole_batch or min(batch_size, len(block.rows))
                (traced, program), done = compiled(rows), 0
                batches = block.rows.reshape(-1, self.share_of(rows))
                while done < len(batches):
                    pace = Pace(program)
                    count, _ = self.agree_on_run(program, done, rows, pace.steps, False)
                    with pace.sweep(block.columns, batches[done : done + count]) as stacked:
                        outputs = [*map(to_numpy, stacked)]
                    yield traced, outputs, rows
                    done += count

    def _runs(self, samples: Samples, batch_size: int) -> Generator[Samples, None, None]:
        """Yield this process's share of the batches, in blocks whose batches have one size."""
        yield from samples.runs(batch_size)

    def whole_batch(self, share: Samples) -> Samples:
        """Return one batch, given this process's share of it."""
        return share

    def map_rows(
        self, function: RowFunction, samples: Samples, batch_size: int | None
    ) -> Iterator[list[Array]]:
        """Yield on every process what `function.map` would."""
        return function.map(samples, batch_size)


LOCAL = Strategy()
