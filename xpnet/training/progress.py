"""Showing progress: a bar in a terminal, and plain lines anywhere else."""

import sys
import time
from typing import Any, Self

from xpnet.callbacks import Logs

_BAR_SECONDS = 0.1
_LINE_SECONDS = 30.0


def describe(logs: Logs) -> str:
    """Spell scores as `loss: 0.1234 - accuracy: 0.9876`."""
    return " - ".join(
        f"{name}: {value:{'.4f' if value == 0 or 1e-3 <= abs(value) < 1e5 else '.3e'}}"
        for name, value in logs.items()
    )


class Progress:
    """One epoch's report. `verbose` is 0 for none, 1 for all, and 2 for the last line alone."""

    def __init__(self, title: str, steps: int, verbose: int) -> None:
        self._title, self._steps, self._verbose = title, steps, verbose
        self._start = self._shown = time.perf_counter()
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def update(self, steps: int, logs: Logs) -> None:
        """Show the state of an unfinished epoch, if the last showing is long enough ago."""
        if self._verbose != 1:
            return
        now, terminal = time.perf_counter(), sys.stdout.isatty()
        if now - self._shown < (_BAR_SECONDS if terminal else _LINE_SECONDS):
            return
        self._shown = now
        if terminal:
            self._draw(steps, logs)
        else:
            print(f"{self._title} - step {steps}/{self._steps} - {describe(logs)}", flush=True)

    def finish(self, logs: Logs) -> None:
        """Print the epoch's line."""
        if self._verbose:
            seconds = time.perf_counter() - self._start
            took = f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"
            print(f"{self._title} - {took} - {describe(logs)}", flush=True)

    def _draw(self, steps: int, logs: Logs) -> None:
        if self._bar is None:
            from rich import progress
            from rich.table import Column

            self._bar = progress.Progress(
                progress.TextColumn(self._title),
                progress.BarColumn(bar_width=15),
                progress.MofNCompleteColumn(table_column=Column(no_wrap=True)),
                progress.TimeRemainingColumn(compact=True, table_column=Column(no_wrap=True)),
                progress.TextColumn("{task.description}", markup=False, table_column=Column()),
                auto_refresh=False,
                transient=True,
            )
            self._bar.add_task("", total=self._steps)
            self._bar.start()
        (task,) = self._bar.task_ids
        self._bar.update(task, completed=steps, description=describe(logs), refresh=True)
