"""The part of a model that turns the data of fit and evaluate into checked tables."""

import contextlib
import operator
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from xpnet.backends.gpu import CupyBackend
from xpnet.callbacks import Logs
from xpnet.data import arrays, split_rows
from xpnet.data.lazy import Labelled, LazyRows
from xpnet.data.streams import BatchSource, is_source
from xpnet.errors import DataError
from xpnet.graph.program import Rows
from xpnet.graph.recording import Assumptions
from xpnet.graph.tracing import leaves
from xpnet.models import advice
from xpnet.models.ports import Ports
from xpnet.models.receiver import placed
from xpnet.models.reporter import Reporter
from xpnet.training import targets
from xpnet.training.feeds import Feed, SourceFeed, TableFeed, parts_of
from xpnet.training.guard import Guard, Rule
from xpnet.training.objective import Objective
from xpnet.training.sweeps import Table
from xpnet.training.trainer import Trainer
from xpnet.training.weighting import Weighing, by_output


class Examples(NamedTuple):
    """Data as the user gave it. `x` may instead be a `Labelled` or a source of batches."""

    x: Any
    y: Any = None
    sample_weight: Any = None
    class_weight: Any = None

    @property
    def batched(self) -> bool:
        return self.y is None and is_source(self.x, lists=True)


class Checked(NamedTuple):
    """The x and the table of all rows, or of a source's first batch, and each output's classes."""

    x: Any
    table: Table
    classes: list[Any]
    feed: SourceFeed | None = None


class Intake(Reporter):
    """A model that checks data against its inputs, outputs and losses."""

    _epochs_shuffled = 0

    def _prepared(self) -> tuple[Ports, Objective, Trainer]:
        raise NotImplementedError

    @contextlib.contextmanager
    def _learning_from(self, x: Any) -> Iterator[None]:
        """Take on the preprocessing that `x` brings, and undo it and any build on an error."""
        brought = getattr(x, "preprocessing", None) if isinstance(x, Labelled) else None
        adopts = brought is not None and self.preprocessing is None
        with self._undone_on_error(adopts or self._ports is None):
            if adopts:
                self.preprocessing = brought
            yield

    def _feeds(
        self,
        given: Examples,
        held: Examples | tuple[float, bool] | None,
        sizes: tuple[int, int | None],
        shuffle: bool,
        first_epoch: int,
    ) -> tuple[Checked, Feed, Feed | None]:
        """Return data to train and validate on. `held` may be `(share, whether the tail)`."""
        order = self._shuffled if shuffle else None
        if held is not None and not isinstance(held, Examples):
            if given.batched:
                raise ValueError("validation_split cannot split batches. Pass validation_data.")
            seen = self._table(given.x, given.y, learn_classes=True)
            kept, rest = self._split(seen.table, *held)
            rest = self._weighted(rest, seen.classes, given.sample_weight)
            kept = self._weighted(kept, seen.classes, given.sample_weight, given.class_weight)
            return seen, self._feed(kept, sizes[0], order), self._feed(rest, sizes[1])
        seen = self._take_in(given, learn_classes=True, epoch=first_epoch, repeated=True)
        training = seen.feed or self._feed(seen.table, sizes[0], order)
        if held is None:
            return seen, training, None
        other = self._take_in(held, seen, repeated=True)
        return seen, training, other.feed or self._feed(other.table, sizes[1])

    def _feed(
        self, table: Table, size: int | None, order: Callable[[Rows, bool], Rows] | None = None
    ) -> Feed:
        return TableFeed(table.resident(self.backend), size, order)

    def _take_in(
        self,
        given: Examples,
        training: Checked | None = None,
        *,
        learn_classes: bool = False,
        epoch: int | None = None,
        repeated: bool = False,
    ) -> Checked:
        """Check and weigh data, which is for validation if there is `training` data."""
        prefix = "validation " if training else ""
        if not given.batched:
            seen = self._table(given.x, given.y, training, prefix, learn_classes=learn_classes)
            if given.sample_weight is None and given.class_weight is None:
                return seen
            weights = given.sample_weight, given.class_weight
            return seen._replace(table=self._weighted(seen.table, seen.classes, *weights, prefix))
        if given.sample_weight is not None or isinstance(given.class_weight, str):
            raise ValueError(
                "With batches, class_weight must be a dict, and sample weights come with each "
                "batch, as (x, y, sample_weight)."
            )
        source = BatchSource(given.x, "validation_data" if training else "x", repeated=repeated)
        batch = Examples(*parts_of(source.peek(epoch), source.what), given.class_weight)
        first = self._take_in(batch, training, learn_classes=learn_classes)

        def prepare(x: Any, y: Any, weights: Any) -> Table:
            seen = self._table(x, y, training or first, prefix)
            if learn_classes:
                self._remember(seen)  # Only a later batch may have a row with several labels.
            return self._weighted(seen.table, first.classes, weights, given.class_weight, prefix)

        return first._replace(feed=SourceFeed(source, prepare, first.table, epoch))

    def _train_once(self, x: Any, y: Any, by_sample: Any, by_class: Any) -> Logs:
        """Check a batch and take a step. On a GPU the step checks the values, to save a wait."""
        weighted = by_sample is not None or by_class is not None
        raw = None if type(x) is np.ndarray or weighted else self._on_the_gpu(x, y)
        if raw and (logs := self._try_guarded(raw)):
            return logs
        table = self._one_batch(x, y, by_sample, by_class)
        # The first batch of its kind is guarded too, so that only one step has to be compiled.
        if raw and self._learn_encoding(raw, table) and (logs := self._try_guarded(raw)):
            return logs
        return self._prepared()[2].step(table)

    def _on_the_gpu(self, x: Any, y: Any) -> Table | None:
        """Return the batch as it came, if all of it is on this model's GPU and may be read so."""
        backend = self.backend
        if not isinstance(backend, CupyBackend) or self._preprocessing is not None:
            return None
        if self._ports is None or not all(map(backend.owns, leaves((x, y)))):
            return None
        columns = [*self._ports[0].match(x, "x"), *self._ports[1].match(y, "y")]
        rows, *others = {len(c) if backend.owns(c) and c.ndim else 0 for c in columns}
        return Table(columns, np.arange(rows)) if rows and not others else None

    def _kind_of(self, raw: Table) -> Hashable:
        """Return all that decides whether a batch's shapes fit, and how its targets are encoded."""
        by_lookup = map(targets.are_numbers, self._classes_by_output())
        return self._prepared()[1], *raw.specs(len(raw.rows)), *by_lookup

    def _learn_encoding(self, raw: Table, checked: Table) -> bool:
        """Note how `raw` became `checked`, if that is news and a step can do the same."""
        count, known = len(self.inputs), self._shortcuts.encodings
        inputs, kind = raw.columns[:count], self._kind_of(raw)
        outputs = self._describe(inputs)
        triples = raw.columns[count:], checked.columns[count:], self._classes_by_output()
        if (
            (kind in known and known[kind][0] == outputs)
            or any(map(operator.is_not, inputs, checked.columns))
            or not all(map(targets.is_encodable_in_a_step, *triples))
        ):
            return False
        shapes = [
            None if y is encoded else encoded.shape for y, encoded, _ in zip(*triples, strict=True)
        ]
        self._shortcuts.add_encoding(kind, (outputs, shapes))
        return True

    def _try_guarded(self, raw: Table) -> Logs:
        """Train on a batch of a known kind, unless it is in doubt. Then there are no logs."""
        outputs, index_shapes = self._shortcuts.encodings.get(self._kind_of(raw), (None, ()))
        if outputs is None or outputs != self._describe(raw.columns[: len(self.inputs)]):
            return {}
        self._demands.check(self)
        _, objective, trainer = self._prepared()
        rules = [Rule(each.dtype if self._is_checked(each) else None) for each in self.inputs]
        for output, goal, shape in zip(outputs, objective.goals, index_shapes, strict=True):
            several = self._several_labels.get(goal.name, False)
            rules.append(targets.rule_for(output, goal, shape, several))
        return trainer.step(raw, Guard(tuple(rules)))

    def _one_batch(self, x: Any, y: Any, by_sample: Any, by_class: Any) -> Table:
        """Check the data of one step, and learn from it what `_remember` does."""
        plain = type(x) is type(y) is np.ndarray and by_sample is None and by_class is None
        like = plain and (x.shape, x.dtype, y.shape, y.dtype, Assumptions.assignments)
        known, rows, target = self._shortcuts.last_batch
        if like == known:  # Only the values can be at fault.
            arrays.check_fits(x, "x", self.inputs[0].dtype)
            output, goal, classes = target
            return Table([x, targets.encode(y, output, goal, classes, "y")], rows)
        with self._undone_on_error(self._ports is None):
            seen = self._table(x, y, learn_classes=True)
            table = self._weighted(seen.table, seen.classes, by_sample, by_class)
        self._remember(seen)
        if table.streamed:
            (table,) = table.blocks(len(table.rows))
        simple = self._preprocessing is None and self._is_checked(self.inputs[0])
        if like and simple and table.columns[0] is x and len(table.columns) == 2:
            target = self._describe([x])[0], self._prepared()[1].goals[0], seen.classes[0]
            if not (self._demands.takes_ids or self._several_labels or y.dtype.kind == "O"):
                self._shortcuts.last_batch = like, table.rows, target
        return table

    def _table(
        self,
        x: Any,
        y: Any,
        like: Checked | None = None,
        prefix: str = "",
        *,
        learn_classes: bool = False,
    ) -> Checked:
        """Check data and change nothing. Columns and classes are read as those of `like` are."""
        names = None
        if isinstance(x, Labelled):
            if y is not None:
                raise DataError(f"{prefix}x has its own labels, so leave {prefix}y out.")
            x, y, names = x.x, x.y, x.classes
        if y is None:
            raise DataError(f"{prefix}y must be an array of targets, not None. Pass x and y apart.")
        if like is not None:
            x = self._by_name(x, self._headers_in(like.x), f"{prefix}x")
        inputs, _ = self._input_columns(x, f"{prefix}x")
        ports, objective, _ = self._prepared()
        titles, outputs = ports.titles(f"{prefix}y"), self._describe(inputs)
        y = self._targets_by_name(y, f"{prefix}y")
        given = list(map(_targets, ports.match(y, f"{prefix}y"), titles))
        count = arrays.count_rows(
            {f"{prefix}x": inputs[0], **dict(zip(titles, given, strict=True))}
        )
        classes = like.classes if like else self._classes_by_output()
        if names is not None and len(given) == 1:
            given[0], known = targets.named(given[0], names, classes[0], outputs[0], titles[0])
            classes = [known]
        if learn_classes:
            classes = [
                known or targets.find_classes(column, output, goal, title)
                for known, column, output, goal, title in zip(
                    classes, given, outputs, objective.goals, titles, strict=True
                )
            ]
        encoded = map(targets.encode, given, outputs, objective.goals, classes, titles)
        columns = [placed(column, self.backend) for column in (*inputs, *encoded)]
        return Checked(x, Table(columns, np.arange(count)), classes)

    def _weighted(
        self,
        table: Table,
        classes: list[Any],
        by_sample: Any,
        by_class: Any = None,
        prefix: str = "",
    ) -> Table:
        """Return the table with a column of weights for each output, if there are any weights."""
        if by_sample is None and by_class is None:
            return table
        (ports, objective, _), count = self._prepared(), len(self.inputs)
        given = [
            ports.by_name(by_output(weights, ports.names, what), prefix + what, None)
            for weights, what in ((by_sample, "sample_weight"), (by_class, "class_weight"))
        ]
        outputs, losses = self._describe(table.columns[:count]), [g.loss for g in objective.goals]
        parts = map(Weighing, table.columns[count:], outputs, losses, classes)
        columns = [
            part.weights(samples, kinds, table.rows, title)
            for part, samples, kinds, title in zip(
                parts, *given, ports.titles(f"{prefix}sample_weight"), strict=True
            )
        ]
        return Table([*table.columns, *columns], table.rows)

    def _identity(self, seen: Checked, training: Feed, validation: Feed | None) -> dict[str, Any]:
        """Describe the data, for a checkpoint to know it by."""
        held = validation.identity(self._titles("validation ")) if validation else {}
        return {"classes": seen.classes, **training.identity(self._titles()), **held}

    def _titles(self, prefix: str = "") -> list[str]:
        """Name the columns of a table."""
        entries, exits = self._connected()
        return [
            f"{prefix}{what}{f'[{index}]' if len(ports.names) > 1 else ''}"
            for ports, what in ((entries, "x"), (exits, "y"), (exits, "sample and class weights"))
            for index in range(len(ports.names))
        ]

    def _advise(self, seen: Checked, validation_x: Any) -> None:
        """Warn of likely mistakes in the scale of x and in the last layer."""
        inputs = seen.table.columns[: len(self.inputs)]
        for output, goal in zip(self._describe(inputs), self._prepared()[1].goals, strict=True):
            advice.check_last_layer(output, goal)
        plain = len(inputs) == 1 and self._preprocessing is None
        if (scale := advice.pixel_scale(inputs[0]) if plain else None) != self._pixel_scale:
            self._pixel_scale = scale
        advice.check_first_layer(self, scale)
        advice.check_same_scale(scale, validation_x, "validation x")

    def _remember(self, seen: Checked) -> None:
        """Keep the names of the columns and classes, and the kind of labels, that training uses."""
        x, table, classes, _ = seen
        count, known = len(self.inputs), self._several_labels
        outputs, goals = self._describe(table.columns[:count]), self._prepared()[1].goals
        found = map(targets.has_several_labels, table.columns[count:], outputs, goals)
        kinds = {
            goal.name: several or known.get(goal.name, False)
            for goal, several in zip(goals, found, strict=True)
            if several is not None
        }
        if kinds != known:
            self._several_labels = kinds
        if not self._headers and any(headers := self._headers_in(x)):
            self._headers = headers
        if classes != self._classes_by_output():
            named = dict(zip(self._connected()[1].names, classes, strict=True))
            self.classes = classes[0] if len(named) == 1 else {k: v for k, v in named.items() if v}

    def _split(self, table: Table, fraction: float, tail: bool) -> tuple[Table, Table]:
        # No seed of the model's: one that reuses another's layers would validate on their rows.
        strata = None if tail else self._strata(table)
        kept, held = split_rows(len(table.rows), fraction, strata=strata, tail=tail)
        columns = table.resident(self.backend).columns
        return Table(columns, kept), Table(columns, held)

    def _strata(self, table: Table) -> Any:
        """Return each row's class in the first output that has classes."""
        count = len(self.inputs)
        outputs, goals = self._describe(table.columns[:count]), self._prepared()[1].goals
        found = map(targets.strata, table.columns[count:], outputs, goals)
        return next((each for each in found if each is not None), None)

    def _shuffled(self, rows: Rows, again: bool) -> Rows:
        # Assigning it would make every trace check its assumptions again.
        vars(self)["_epochs_shuffled"] = self._epochs_shuffled + (not again)
        return np.random.default_rng([self._seed, self._epochs_shuffled]).permutation(rows)


def held_out(given: Any) -> Examples:
    """Read `validation_data`."""
    if isinstance(given, Labelled) or is_source(given, lists=True):
        return Examples(given)
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        raise ValueError(
            "validation_data must be a pair, (x, y), or (x, y, sample_weight), or batches of those."
        )
    return Examples(*given)


def _targets(given: Any, what: str) -> Any:
    if isinstance(given, LazyRows):
        raise DataError(f"{what} must be an array, which may be memory-mapped, not a LazyRows.")
    return arrays.as_array(given, what)
