"""Showing progress: a bar in a terminal or a notebook, and plain lines anywhere else."""

import math
import shutil
import sys
import time
from typing import Any, Self

from xpnet.callbacks import Logs

_BAR_SECONDS = 0.1
_LINE_SECONDS = 30.0
_LOG_WIDTH = 100


def verbosity(verbose: Any) -> int:
    """Return 0, 1 or 2."""
    if verbose not in ("auto", 0, 1, 2):
        raise ValueError(f"verbose must be 'auto', 0, 1 or 2, not {verbose!r}.")
    return 1 if verbose == "auto" else int(verbose)


def in_notebook() -> bool:
    """Tell whether printed text goes to a Jupyter cell."""
    return any(kind.__module__.startswith("ipykernel.") for kind in type(sys.stdout).__mro__)


def describe(logs: Logs) -> str:
    """Spell scores as `loss: 0.1234 - accuracy: 0.9876`."""
    return " - ".join(f"{name}: {_spelt(value)}" for name, value in logs.items())


def _spelt(value: float) -> str:
    """Use four decimals, or as many as three digits need. Only extremes get an exponent."""
    if value == 0 or not math.isfinite(value):
        return f"{value:.4f}"
    power = math.floor(math.log10(abs(value)))
    return f"{value:.{max(4, 2 - power)}f}" if -7 <= power < 9 else f"{value:.2e}"


def _wrapped(head: str, logs: Logs, width: int) -> str:
    """Fit scores into `width`: on one line, or else with validation starting a line of its own."""
    if len(whole := f"{head} - {describe(logs)}") <= width:
        return whole
    lines = [head]
    for name, value in logs.items():
        score = describe({name: value})
        if name == "val_loss" or len(f"{lines[-1]} - {score}") > width:
            lines.append(f"  {score}")
        else:
            lines[-1] += f" - {score}"
    return "\n".join(lines)


class Progress:
    """One epoch's report. `verbose` is 0 for none, 1 for all, and 2 for the last line alone."""

    def __init__(self, title: str, steps: int | None, verbose: int) -> None:
        self._title, self._steps, self._verbose = title, steps, verbose
        self._start = self._shown = time.perf_counter()
        self._bar: Any = None
        self._written = 0  # The length of a notebook's unfinished line.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.stop()
        if self._written:
            print(f"\r{' ' * self._written}\r", end="", flush=True)

    def update(self, steps: int, logs: Logs) -> None:
        """Show the state of an unfinished epoch, if the last showing is long enough ago."""
        if self._verbose != 1:
            return
        now, terminal = time.perf_counter(), sys.stdout.isatty()
        if now - self._shown < (_BAR_SECONDS if terminal or in_notebook() else _LINE_SECONDS):
            return
        self._shown = now
        if terminal:
            self._draw(steps, logs)
            return
        count = f"{steps}/{self._steps}" if self._steps else str(steps)
        if in_notebook():  # It obeys a carriage return, but cannot move the cursor.
            bar = f"{'█' * (15 * steps // self._steps):░<15} " if self._steps else ""
            line = f"{self._title} {bar}{count} {describe(logs)}"[:_LOG_WIDTH].ljust(self._written)
            self._written = len(line)
            print(f"\r{line}", end="", flush=True)
        else:
            print(f"{self._title} - step {count} - {describe(logs)}", flush=True)

    def finish(self, logs: Logs) -> None:
        """Print the epoch's scores."""
        if self._verbose:
            seconds = time.perf_counter() - self._start
            took = f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"
            width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _LOG_WIDTH
            print(_wrapped(f"{self._title} - {took}", logs, width), flush=True)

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
