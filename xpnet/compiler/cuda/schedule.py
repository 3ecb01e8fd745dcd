"""Packing tasks into as few launches as possible, since a small step is mostly their latency.

- A wave is the tasks whose operands are all ready. They share a launch, each on its own blocks.
- A chain is short tasks that do depend on each other, but only within a row, as those of a softmax
  do. A block takes its rows through all of them, so a chain fits in one wave. Tasks that one
  block can do alone form a chain whatever their dependencies.
"""

import collections
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from xpnet.compiler.cuda.loops import LoopTask
from xpnet.compiler.cuda.tasks import Task, Use
from xpnet.compiler.kernels import Buffer

_SHORT = 5.0  # Waits for memory that cost about as much as a launch.
_LONGEST_CHAIN = 48


def is_short(task: LoopTask, rows: int) -> bool:
    """Tell whether one block can soon finish one of so many equal parts of a task."""
    return task.splits == 1 and task.delay(task.outputs // rows) <= _SHORT


@dataclass(eq=False)
class Group:
    """One task, or a chain: `stages` numbers its tasks so that equal ones are independent.

    `cuts` holds the numbers of rows that all its tasks can be cut into.
    """

    wave: int
    cuts: set[int]
    stages: dict[Task, int] = field(default_factory=dict)


def schedule(tasks: Iterable[Task]) -> list[list[Group]]:
    """Return the waves for tasks that are given in an order in which they can run."""
    groups: dict[Task, Group] = {}
    history = _History()
    for task in tasks:
        needs = history.add(task)
        wave = max((groups[earlier].wave for earlier in needs), default=0)
        latest = {
            earlier: local for earlier, local in needs.items() if groups[earlier].wave == wave
        }
        joined = list(dict.fromkeys(groups[earlier] for earlier in latest))
        cuts = _cuts(task).intersection(*(group.cuts for group in joined))
        if not all(latest.values()):
            cuts &= {1}
        stages = {each: stage for group in joined for each, stage in group.stages.items()}
        if joined and (not cuts or len(stages) >= _LONGEST_CHAIN):
            group = Group(wave + 1, _cuts(task), {task: 0})
        else:
            stages[task] = max((stages[earlier] + 1 for earlier in latest), default=0)
            group = Group(wave, cuts, stages)
        groups.update(dict.fromkeys(group.stages, group))
    waves = collections.defaultdict(list)
    for group in dict.fromkeys(groups.values()):
        waves[group.wave].append(group)
    return [waves[number] for number in sorted(waves)]


def _cuts(task: Task) -> set[int]:
    if not isinstance(task, LoopTask):
        return set()
    return {rows for rows in (1, task.rows) if is_short(task, rows)}


class _History:
    def __init__(self) -> None:
        self._reads: dict[Buffer, list[tuple[Task, Use]]] = collections.defaultdict(list)
        self._writes: dict[Buffer, list[tuple[Task, Use]]] = collections.defaultdict(list)

    def add(self, task: Task) -> dict[Task, bool]:
        """Return the tasks that `task` must follow, and whether it may do so row by row."""
        needs: dict[Task, bool] = {}

        def follow(use: Use, earlier: Sequence[tuple[Task, Use]]) -> None:
            for other, theirs in earlier:
                needs[other] = needs.get(other, True) and use.by_row and theirs.by_row

        for use in task.reads:
            follow(use, self._writes[use.buffer])
        for use in task.writes:
            follow(use, self._reads[use.buffer])
            follow(use, [write for write in self._writes[use.buffer] if not write[1].partial])
        for uses, record in ((task.reads, self._reads), (task.writes, self._writes)):
            for use in uses:
                record[use.buffer].append((task, use))
        return needs
