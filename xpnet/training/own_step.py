"""A step that the model's own methods define, as `train_step` and `test_step` do in Keras."""

import collections
import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from xpnet._base.tracebacks import warn
from xpnet.backends import Array
from xpnet.compiled import CompiledFunction
from xpnet.errors import TraceError
from xpnet.graph import recording
from xpnet.graph.nodes import ancestors
from xpnet.graph.primitives import Primitive
from xpnet.graph.tracer import Tracer, array_namespace
from xpnet.graph.tracing import Spec, Trace, trace
from xpnet.graph.variable import Variable
from xpnet.measures import deferred
from xpnet.measures.base import Direction, Measure, state_of
from xpnet.objectives.step_logs import Report, StepLogs, flattened
from xpnet.optimizers import Optimizer
from xpnet.schedules import FiniteSchedule, Span
from xpnet.training.samples import Layout, Samples
from xpnet.training.step import ScoredNetwork, Step
from xpnet.training.strategy import Strategy

_POOLED = (deferred.Update, deferred.DeferredResult)


class Methods(Protocol):
    """What the step needs of the model that defines it."""

    def call(self, method: str, batch: Sequence[Array], layout: Layout | None) -> Any: ...

    def metrics(self) -> Sequence[Measure]: ...

    def optimizers(self) -> Sequence[Optimizer]: ...

    def directions(self) -> dict[str, Direction]: ...

    def unused_tracker(self, changed: Collection[Variable]) -> set[Variable]: ...

    def check_holds(
        self, optimizers: Collection[Optimizer], changed: Sequence[Variable]
    ) -> None: ...


class _Findings(NamedTuple):
    """What tracing a step shows."""

    report: Report
    metrics: Sequence[Measure]
    """Those that it uses, also if the model does not hold them."""
    optimizers: Mapping[Optimizer, int]
    """How often it applies each."""
    changed: Sequence[Variable]


class OwnStep(Step):
    """Traces the model's methods. Its metrics keep their own state."""

    keeps_state = True

    def __init__(self, network: ScoredNetwork, methods: Methods) -> None:
        super().__init__(network, 1)
        self._methods = methods
        # A trace's result names its entry, as an object there would rule out padding.
        self._traced: list[_Findings] = []
        self._latest: dict[bool, _Findings] = {}  # By whether it trains.
        self._batches: dict[bool, tuple[Layout | None, Sequence[Spec]]] = {}  # Those prepared for.

    # What the steps use

    def prepare(self, samples: Samples, rows: int, training: bool) -> None:
        self._latest[training] = self._findings(training, samples.layout, samples.specs(rows))
        self._batches[training] = samples.layout, samples.specs(rows)

    def _findings(self, training: bool, layout: Layout | None, specs: Sequence[Spec]) -> _Findings:
        """Trace the step on trial, which builds its layers and shows what it uses."""
        network = self._network
        key = self, "prepared", training, layout, *((x.shape[1:], x.dtype) for x in specs)
        findings: _Findings | None
        if (findings := network.cache.recall(key)) is None:
            step = functools.partial(self._run, layout, training)
            with _on_trial(self._methods.optimizers()):
                traced = self._with_layers_built(lambda: trace(step, specs, network.backend))
            findings = self._traced[int(traced.result[0])]
            self._methods.check_holds(findings.optimizers, findings.changed)
            if training and not findings.changed:
                warn(f"The train_step of {network.layer!r} changes nothing. Apply an optimizer.")
            network.cache.remember(key, findings, traced.assumptions)
        return findings

    def _with_layers_built(self, attempt: Callable[[], Trace]) -> Trace:
        """A step lists its weights before it calls the layers that make them, so try again."""
        while True:
            before = len(self._network.layer.weights)
            try:
                traced = attempt()
            except Exception:
                if len(self._network.layer.weights) == before:
                    raise
            else:
                if len(self._network.layer.weights) == before:
                    return traced

    @property
    def optimizers(self) -> Mapping[Optimizer, int]:
        if found := self._latest.get(True):
            return found.optimizers
        return dict.fromkeys(self._methods.optimizers(), 1)

    @property
    def changed(self) -> Sequence[Variable]:
        return [v for v in self._latest[True].changed if v not in self.bookkeeping]

    def directions(self, training: bool) -> dict[str, Direction]:
        found = self._latest.get(training)
        metrics = found.metrics if found else self._methods.metrics()
        known = {metric.name: metric.direction for metric in metrics} | self._methods.directions()
        entries = found.report.entries if found else dict.fromkeys(known)
        return {
            name: (kind.direction if isinstance(kind, Measure) else known.get(name))
            or ("min" if name.endswith("loss") else None)
            for name, kind in entries.items()
        }

    # Tracing

    def _run(
        self, layout: Layout | None, training: bool, *columns: Array
    ) -> tuple[int, list[Array]]:
        """Trace one step. Return the place of its findings, and its outputs."""
        methods, state = self._methods, recording.current()
        assert state is not None
        method = "train_step" if training else "test_step"
        recording.note_users_code()
        with deferred.collecting() as updates:
            logs = methods.call(method, columns, layout)
        if not isinstance(logs, Mapping):
            raise TraceError(
                f"{method} must return a dict of numbers to log, such as {{'loss': loss}}, not "
                f"{logs!r}."
            )
        read = (owner for owner, _ in state.assumptions.read() if isinstance(owner, Measure))
        changed = [v for v, node in state.values.items() if node is not state.reads[v]]
        updated = [each for each in read if not {*state_of(each)}.isdisjoint(changed)]
        logs = flattened(logs)
        pooled = [x for x in (*updates, *logs.values()) if isinstance(x, _POOLED)]
        metrics = [*methods.metrics(), *updated, *(each.metric for each in pooled)]
        metrics = list({id(metric): metric for metric in metrics}.values())
        idle = methods.unused_tracker(changed)
        logs = {k: v for k, v in logs.items() if not _is_result_of(v, idle)}
        report, outputs = Report.of(logs, updates, metrics)
        self.bookkeeping.update(v for metric in metrics for v in state_of(metric))
        findings = _Findings(report, metrics, collections.Counter(state.optimizers), changed)
        if findings not in self._traced:
            self._traced.append(findings)
        return self._traced.index(findings), outputs

    def _trace(self, layout: Layout | None, *columns: Array) -> Any:
        result, losses = self._run(layout, True, *columns), _differentiated()
        self._count([sum(losses, array_namespace().zeros(())) * columns[0].shape[0]])
        return result

    def _suspects(self, layout: Layout | None, columns: Sequence[Array]) -> list[Array]:
        self._run(layout, True, *columns)
        changed = (weight.value for weight in self._network.layer.trainable_weights)
        return [*_differentiated(), *changed]

    # Scores

    def new_scores(self, training: bool) -> StepLogs:
        # A callback may have made the step use other metrics or optimizers.
        self._latest[training] = self._findings(training, *self._batches[training])
        metrics = self._latest[training].metrics
        for metric in metrics:
            metric.reset_state()
        return StepLogs(metrics)

    def record(
        self, scores: Any, traced: Trace, outputs: list[Array], rows: int, sums: Sequence[float]
    ) -> None:
        scores.add(self._traced[traced.result[0]].report, outputs, rows)

    def score(
        self, scores: Any, samples: Samples, batch_size: int | None, strategy: Strategy
    ) -> Iterator[bool]:
        network, size = self._network, batch_size or samples.natural_batch
        key = self, "test", samples.layout
        step = functools.partial(self._run, samples.layout, False)

        def compiled(rows: int) -> CompiledFunction:
            return strategy.compile(network.cache, key, step, samples.specs(rows), network.backend)

        for traced, outputs, rows in strategy.sweeps(compiled, samples, size):
            self.record(scores, traced, outputs, rows, ())
            yield self.bookkeeping.issuperset(traced.graph.updates)

    def held_optimizers(self) -> Sequence[Optimizer]:
        return self._methods.optimizers()

    def held_metrics(self) -> Sequence[Measure]:
        return self._latest[True].metrics


@contextlib.contextmanager
def _on_trial(optimizers: Sequence[Optimizer]) -> Iterator[None]:
    """Give some length to each schedule that is waiting for `fit` to count its updates."""
    schedules = (optimizer.schedule for optimizer in optimizers)
    waiting = [x for x in schedules if isinstance(x, FiniteSchedule) and x.__xpnet_span__ is None]
    try:
        for schedule in waiting:
            schedule.__xpnet_span__ = Span(0, 2**30)
        yield
    finally:
        for schedule in waiting:
            schedule.__xpnet_span__ = None


def _differentiated() -> list[Array]:
    """Return each number whose gradient the trace has taken."""
    state, xp = recording.current(), array_namespace()
    assert state is not None
    return [xp.astype(Tracer(node, state), xp.float32) for node in state.differentiated]


def _is_result_of(value: Any, variables: set[Variable]) -> bool:
    """Tell whether a value comes from some of these Variables, and from nothing else."""
    if not (variables and isinstance(value, Tracer)):
        return False
    sources = [x for x in ancestors([value.node]) if x.op in (Primitive.READ, Primitive.INPUT)]
    return bool(sources) and all(x.op is Primitive.READ and x.param in variables for x in sources)
