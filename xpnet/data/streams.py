"""Sources of batches, and reading ahead of the model."""

import collections
import contextlib
import inspect
import itertools
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence, Set, Sized
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xpnet._base.arguments import integer
from xpnet.backends import backend_of, is_array
from xpnet.backends.gpu import gpu_inheritance
from xpnet.data import random_state, tf_data
from xpnet.data.pydataset import PyDataset, ShuffledBatches
from xpnet.data.row_dataset import RowDataset
from xpnet.data.tables import Table
from xpnet.errors import DataError
from xpnet.graph.tracing import map_leaves

_Item = TypeVar("_Item")
_END: Any = object()
_AHEAD = 2
_DATA_MARKS = ("__array__", "__dlpack__", "toarray", "columns", "ndim")


def prefetched(items: Iterator[_Item]) -> Generator[_Item, None, None]:
    """Yield `items`, which another thread makes a little ahead. Its errors are raised here."""
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(1, "xpnet-prefetch", gpu_inheritance())
    try:
        ahead = collections.deque(pool.submit(next, items, _END) for _ in range(_AHEAD))
        while (item := ahead.popleft().result()) is not _END:
            ahead.append(pool.submit(next, items, _END))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)


def is_source(value: Any, lists: bool = False) -> bool:
    """Tell a source of batches from rows of data. With `lists`, a list of tuples is one."""
    if isinstance(value, np.ndarray | Sequence | Mapping | Set | Table):
        return lists and isinstance(value, list) and {*map(type, value)} == {tuple}
    if any(hasattr(value, mark) for mark in _DATA_MARKS):
        return False
    return isinstance(value, Iterable) or _is_indexed(value) or callable(value)


def _is_indexed(value: Any) -> bool:
    return isinstance(value, Sized) and hasattr(value, "__getitem__")


def _is_read_once(value: Any) -> bool:
    return isinstance(value, Iterator) and not isinstance(value, PyDataset)


class _Pass(NamedTuple):
    """A pass over a source, of which only the first batch has been taken."""

    epoch: int | None
    first: Any
    rest: Generator[Any, None, None]


class BatchSource:
    """Something to iterate over or index, or a function that returns an iterable of batches."""

    def __init__(self, given: Any, what: str, *, repeated: bool = False) -> None:
        if repeated and _is_read_once(given):
            raise DataError(
                f"{what} must be arrays, or batches that can be read again in each epoch, not a "
                f"{type(given).__name__}. Pass the function that makes it, without calling it, "
                "or, if it never ends, give fit steps_per_epoch and validation_steps."
            )
        if _is_endless(given):
            raise DataError(
                f"{what} never ends. Say how many batches to take, with steps_per_epoch and "
                "validation_steps in fit, or steps in evaluate and predict."
            )
        self._given, self.what = given, what
        self._holder = given.dataset if isinstance(given, ShuffledBatches) else given
        self._epoch: int | None = None  # The one that `on_epoch_end` has brought the source to.
        self._begun: _Pass | None = None
        self.turns_over = hasattr(given, "on_epoch_end")
        """Whether the source has an `on_epoch_end`, as a Keras Sequence has."""
        self.reshuffles = tf_data.is_dataset(given)
        """Whether it may give the same rows in a new order in each pass, by a hidden generator."""
        self.onward = self.reshuffles or (isinstance(given, _Steps | _Once) and given.onward)
        """Whether each pass depends on those before it, so that none can be read again."""
        self.before: dict[str, Any] = {}
        """The `snapshot` from when the last pass of an epoch began."""
        self.after: dict[str, Any] = {}
        """The one from when such a pass last reached its end."""
        self.length = _length(given)

    def peek(self, epoch: int | None = None) -> Any:
        """Begin a pass, and return its first batch. `read` goes on with that pass."""
        self.close()
        self._reach(epoch)
        if epoch is not None:
            self.before = self.snapshot()
        rest = prefetched(self._batches(epoch))
        self._begun = _Pass(epoch, next(rest), rest)
        return self._begun.first

    def read(self, epoch: int | None = None) -> Generator[Any, None, None]:
        """Yield the batches of one pass."""
        if self._begun is None or self._begun.epoch != epoch:
            self.peek(epoch)
        assert self._begun is not None
        (_, first, rest), self._begun = self._begun, None
        with contextlib.closing(rest):
            yield from itertools.chain([first], rest)
        if epoch is not None:
            self._reach(epoch + 1)
            self.after = self.snapshot()

    def snapshot(self) -> dict[str, Any]:
        """Return the state of what the source may shuffle and augment with."""
        return random_state.snapshot(self._holder)

    def rewind(self, epoch: int | None, states: dict[str, Any]) -> None:
        """Go to the start of an epoch, which had this `snapshot`."""
        self.close()
        self._reach(epoch)
        random_state.restore(self._holder, states)

    def close(self) -> None:
        """End a pass that was only peeked at."""
        if self._begun is not None:
            self._begun.rest.close()
            self._begun = None

    def make_way_for(self, other: Any) -> None:
        """End a pass that was only peeked at, if reading `other` could shuffle or move its rows."""
        mine, theirs = _origin(self._given), _origin(other)
        same = mine == theirs if inspect.ismethod(mine) else mine is theirs
        if same and not (self.onward or _is_read_once(mine)):
            self.close()

    def _reach(self, epoch: int | None) -> None:
        """Call the source's `on_epoch_end` for each epoch up to this one, skipped ones too."""
        if epoch is not None and self.turns_over:
            for _ in range(epoch if self._epoch is None else self._epoch, epoch):
                self._given.on_epoch_end()
            self._epoch = epoch

    def _batches(self, epoch: int | None) -> Iterator[Any]:
        given, count = self._given, 0
        if epoch is not None and hasattr(given, "set_epoch"):
            given.set_epoch(epoch)
        for batch in _iterable(given):
            count += 1
            yield map_leaves(_copied, batch)  # The source may fill the same arrays again.
        if not count:
            raise DataError(
                f"{self.what} gave no batches. It must start afresh each time that it is read."
            )


def _origin(given: Any) -> Any:
    """Return the source that the user gave to `for_fit`."""
    given = given.source if isinstance(given, _Steps) else given
    return given.dataset if isinstance(given, ShuffledBatches) else given


def _length(given: Any) -> int | None:
    if isinstance(given, PyDataset):
        return given.num_batches
    with contextlib.suppress(TypeError):  # The __len__ of a DataLoader or a Dataset may raise it.
        return len(given)
    return None


def _is_endless(given: Any) -> bool:
    if callable(getattr(given, "cardinality", None)):
        return int(given.cardinality()) == tf_data.INFINITE
    return isinstance(given, PyDataset) and given.num_batches is None


def _iterable(given: Any) -> Any:
    """Begin a pass over any kind of source."""
    if tf_data.is_dataset(given):
        return tf_data.batches_of(given)
    if isinstance(given, RowDataset):
        return given.batches()
    if hasattr(given, "on_epoch_begin"):
        given.on_epoch_begin()
    if isinstance(given, PyDataset) and isinstance(given, Iterator):  # Its `next` may never end.
        return PyDataset.__iter__(given)
    if isinstance(given, Iterable):
        return given
    return map(given.__getitem__, range(len(given))) if _is_indexed(given) else given()


class _Steps:
    """So many batches in each pass. With `onward`, a pass goes on where the last one ended."""

    def __init__(self, given: Any, steps: int, option: str, onward: bool) -> None:
        self.source, self._steps, self._option, self.onward = given, steps, option, onward
        self._stream: Iterator[Any] | None = None

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[Any]:
        if self._stream is None or not self.onward:
            self._stream = self._endless()
        return itertools.islice(self._stream, self._steps)

    def _endless(self) -> Iterator[Any]:
        for turn in itertools.count():
            if self.onward and hasattr(self.source, "set_epoch"):
                self.source.set_epoch(turn)
            batch = _END
            for batch in _iterable(self.source):  # `yield from` would close the user's generator.
                yield batch
            if batch is _END:
                raise DataError(
                    f"The batches ran out before {self._option}={self._steps} in each epoch. Make "
                    "the generator endless, or pass the function that makes it, without calling it."
                )
            if self.onward and hasattr(self.source, "on_epoch_end"):
                self.source.on_epoch_end()


class _Once:
    """The rest of a generator, for a `fit` of one epoch."""

    onward = True

    def __init__(self, given: Iterator[Any]) -> None:
        self._unread = [given]

    def __iter__(self) -> Iterator[Any]:
        if not self._unread:
            raise DataError(
                "This fit has to read its batches twice, which a generator does not allow. Pass "
                "the function that makes it, without calling it, or give fit steps_per_epoch."
            )
        return self._unread.pop()


def for_fit(given: Any, steps: int | None, option: str, epochs: int, shuffle: bool = False) -> Any:
    """Apply the arguments of `fit` that say how a source is read. `option` names the `steps`."""
    if not is_source(given, lists=True):
        return given
    if option == "validation_steps" and hasattr(given, "__xpnet_repeating__"):
        given = given.__xpnet_repeating__()
    if shuffle and isinstance(given, PyDataset) and given.num_batches is not None:
        given = ShuffledBatches(given)
    if steps is None and epochs <= 1 and _is_read_once(given):
        return _Once(given)
    return in_steps(given, steps, option)


def first_steps(given: Any, steps: int | None) -> Any:
    """Apply the `steps` of `evaluate` or `predict`: at most so many batches, each once."""
    if steps is None:
        return given
    if not is_source(given, lists=True):
        raise ValueError("steps is for a source of batches. With arrays, leave it out.")
    return itertools.islice(_iterable(given), integer(steps, "steps"))


def in_steps(given: Any, steps: int | None, option: str) -> Any:
    """Apply `steps_per_epoch` or `validation_steps`, whichever `option` names, to a source."""
    if steps is None or steps == _length(given):
        return given
    return _Steps(given, steps, option, onward=option == "steps_per_epoch")


def in_row_order(given: Any) -> Any:
    """Return the `x` of `predict` so that its rows keep their order. Raise if they would not."""
    if not is_source(given):
        return given
    loader = "Random" in type(getattr(given, "sampler", None)).__name__
    if loader or (hasattr(given, "index_array") and getattr(given, "shuffle", False)):
        raise DataError(
            "x shuffles its rows, so no prediction could be matched with its row. Make it with "
            "shuffle=False."
        )
    return given.in_order() if isinstance(given, RowDataset) else given


def inputs_of(given: Any, inputs: int, what: str = "x") -> Generator[Any, None, None]:
    """Yield the x of each batch, for a model with so many `inputs`. Errors call it `what`."""
    for batch in BatchSource(given, what).read():
        head = batch[0] if isinstance(batch, tuple | list) and 0 < len(batch) < 4 else None
        if inputs == 1:
            paired = hasattr(head, "shape") or (head is not None and isinstance(batch, tuple))
        else:
            paired = isinstance(head, tuple | list | Mapping)
        yield head if paired else batch


def _copied(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.copy()
    if hasattr(leaf, "columns"):
        return leaf
    if not is_array(leaf):  # Such as a tf.Tensor.
        return np.array(leaf) if hasattr(leaf, "__dlpack__") else leaf
    backend = backend_of(leaf)
    with backend.scope():
        return backend.xp.asarray(backend.asarray(leaf), copy=True)
