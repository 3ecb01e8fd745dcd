"""What the layers with a vocabulary share: learning it, keeping it, and looking tokens up."""

import collections
import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Unpack

import numpy as np
from numpy.typing import NDArray

from xpnet import ops
from xpnet._base.arguments import choose, flag, integer
from xpnet._base.tracebacks import entry_point
from xpnet.backends import Array, to_numpy
from xpnet.data.streams import BatchSource, is_source
from xpnet.errors import DataError, ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.layers.base import Layer, LayerOptions
from xpnet.layers.internals import internals
from xpnet.storage import rebuilding
from xpnet.storage.checked import Check, Checks, OwnerCheck, optional, run_check, setting_name
from xpnet.storage.configs import given_arguments
from xpnet.storage.recorded import amend_record

MASKED = -1
"""The id of the mask token in a mode that has no place for it, so that it counts for nothing."""
_FEW_TOKENS = 3
MODES = {mode: mode for mode in ("int", "one_hot", "multi_hot", "count", "tf_idf")}
MODES |= {"binary": "multi_hot", "tf-idf": "tf_idf"}


def fixed(check: Check | OwnerCheck) -> OwnerCheck:
    """Make a check for a setting that the vocabulary depends on, so that it cannot change."""

    def unless_set(layer: Layer, name: str, value: Any) -> Any:
        value = run_check(check, layer, name, value)
        if value != (old := vars(layer).get(name, value)):
            raise ValueError(
                f"{layer!r} was made with {name}={old!r}, so that cannot change to {value!r}. Make "
                "a new layer."
            )
        return value

    return OwnerCheck(unless_set)


def dense_only(value: Any, what: str) -> bool:
    """Refuse `sparse=True` and `ragged=True`."""
    if flag(value, what):
        raise ValueError(f"{what} must be False, as xpnet's arrays are dense. Leave it out.")
    return False


def encoded(ids: Array, mode: str, depth: int, weights: Array | None = None) -> Array:
    """Turn ids into one-hot rows, or count those along the last axis. Others count for nothing."""
    xp = array_namespace(ids)
    if mode == "one_hot":
        ids = ids[..., 0] if ids.ndim > 1 and ids.shape[-1] == 1 else ids
        return ops.one_hot(ids if ids.ndim else ids[None], depth)
    if ids.ndim > 2:
        raise ShapeError(f"{mode!r} takes shape (batch, tokens). Put layers.Flatten before it.")
    ids = ids if ids.ndim else ids[None]
    if ids.shape[-1] <= _FEW_TOKENS and weights is None:  # Every export can do this.
        counts = xp.sum(ops.one_hot(ids, depth), axis=-2)
    else:
        weights = xp.ones_like(ids, dtype=xp.float32) if weights is None else weights
        counts = ops.bincount(xp.where(ids < depth, ids, xp.full_like(ids, MASKED)), weights, depth)
    return xp.astype(counts > 0, xp.float32) if mode == "multi_hot" else counts


def _as_vocabulary(layer: "Lookup", name: str, given: Any) -> NDArray[Any] | None:
    """Return all tokens in the order of their ids, the special ones first."""
    if given is None:
        return None
    what, special = setting_name(layer, name), layer.__xpnet_special__()
    if isinstance(given, str | os.PathLike):
        tokens = layer.__xpnet_tokens__(_lines(given), what)
    else:
        values = given if isinstance(given, list | tuple) else to_numpy(given)
        if np.ndim(values := np.asarray(values, object)) != 1:
            raise ValueError(f"{what} must be a flat list of tokens, or the path of a file.")
        has_special = values[: len(special)].tolist() == special
        tokens = layer.__xpnet_tokens__(values[len(special) * has_special :], what)
    if len(set(tokens)) < len(tokens):
        twice, _ = collections.Counter(tokens).most_common(1)[0]
        raise ValueError(f"{what} has {twice!r} more than once. List each token once.")
    if layer.mask_token in tokens:
        raise ValueError(
            f"{what} has the mask token {layer.mask_token!r} among its tokens. Leave it out, or "
            f"begin with the special tokens, {special}."
        )
    size = len(special) + len(tokens)
    if not tokens:
        raise DataError(f"{what} would have no tokens but the special ones, {special}.")
    if size > (layer.max_tokens or size):
        raise ValueError(
            f"{what} has {size} tokens with the special ones, but max_tokens={layer.max_tokens}."
        )
    old = vars(layer).get(name)
    sets_width = layer.output_mode != "int" and not layer.pad_to_max_tokens
    if sets_width and internals(layer).first_call and old is not None and len(old) != size:
        raise ValueError(
            f"{layer!r} is in a model that takes {len(old)} columns from it, so it cannot now have "
            f"{size} tokens. Make it with max_tokens and pad_to_max_tokens=True."
        )
    vocabulary = np.array([*special, *tokens], object)
    vocabulary.flags.writeable = False
    return vocabulary


def _lines(path: str | os.PathLike[str]) -> list[Any]:
    if rebuilding.current():  # A model's file must not be able to read other files.
        raise ValueError(
            f"A saved model cannot read its vocabulary from {os.fspath(path)!r}. Pass the tokens "
            "as a list, or call set_vocabulary after the model is made."
        )
    with open(path, "rb") as file:
        return file.read().removeprefix(b"\xef\xbb\xbf").splitlines()


def _as_idf(layer: "Lookup", name: str, given: Any) -> NDArray[Any] | None:
    if given is None:
        return None
    weights = np.array(to_numpy(given), np.float32)
    if weights.ndim != 1 or not np.isfinite(weights).all():
        raise ValueError(f"{setting_name(layer, name)} must be a flat list of finite numbers.")
    return weights


class _Index:
    """The id of each token. It is no dict, as every walk over a model would go through that."""

    def __init__(self) -> None:
        self.__known: tuple[Any, dict[Any, int]] = None, {}

    def of(self, vocabulary: NDArray[Any], first: int) -> dict[Any, int]:
        if (known := self.__known)[0] is not vocabulary:
            ids = dict(zip(vocabulary[first:].tolist(), itertools.count(first)))
            self.__known = known = vocabulary, ids
        return known[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Index, ()


class Lookup(Layer):
    """The base of the layers that have a vocabulary.

    Id 0 is the mask token's, if there is one and the mode is "int". Then come the ids for unknown
    tokens, and then the tokens. The vocabulary is a setting, which is replaced and never changed,
    so files, clones and traces follow it as they follow any other.
    """

    checks: ClassVar[Checks] = {
        "max_tokens": fixed(optional(lambda value, what: integer(value, what, 2))),
        "num_oov_indices": fixed(lambda value, what: _counted(integer(value, what, 0))),
        "mask_token": fixed(OwnerCheck(lambda *args: _as_token(*args))),
        "oov_token": fixed(OwnerCheck(lambda *args: _as_token(*args))),
        "invert": fixed(flag),
        "output_mode": fixed(lambda value, _: choose(value, MODES, "output_mode")),
        "pad_to_max_tokens": fixed(flag),
        "sparse": dense_only,
        "vocabulary": OwnerCheck(_as_vocabulary),
        "idf_weights": OwnerCheck(_as_idf),
    }

    def __init__(
        self,
        max_tokens: int | None,
        num_oov_indices: int,
        mask_token: Any,
        oov_token: Any,
        vocabulary: Any,
        idf_weights: Any,
        invert: bool,
        output_mode: str,
        pad_to_max_tokens: bool,
        sparse: bool,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        self.max_tokens, self.num_oov_indices = max_tokens, num_oov_indices
        self.mask_token, self.oov_token = mask_token, oov_token
        self.invert, self.output_mode = invert, output_mode
        self.pad_to_max_tokens, self.sparse = pad_to_max_tokens, sparse
        self.vocabulary: Any = None
        self.idf_weights: Any = None
        self.__index = _Index()
        if pad_to_max_tokens and max_tokens is None:
            raise ValueError("pad_to_max_tokens=True needs max_tokens.")
        if invert and self.output_mode != "int":
            raise ValueError(f"invert=True needs output_mode='int', not {output_mode!r}.")
        if vocabulary is not None or idf_weights is not None:
            self.set_vocabulary(vocabulary, idf_weights)
        if isinstance(vocabulary, str | os.PathLike):  # A saved model holds the tokens instead.
            given = given_arguments(self)
            if "vocabulary" in given:
                amend_record(self, args=(), kwargs=given | {"vocabulary": self.get_vocabulary()})

    @entry_point
    def adapt(self, data: Any, steps: int | None = None) -> None:
        """Learn the vocabulary from `data`, which should hold training rows only.

        The most frequent token comes first. Of equally frequent ones, the greatest does.

        Args:
            data: A list, an array or a column, or else a source of batches or of single examples.
            steps: How many of a source's elements to read. By default all.
        """
        counts: collections.Counter[Any] = collections.Counter()
        spread: collections.Counter[Any] = collections.Counter()
        documents = 0
        for batch in _batches(data, steps):
            for tokens in self.__xpnet_documents__(batch, "data"):
                counts.update(tokens)
                spread.update(set(tokens) if self.output_mode == "tf_idf" else ())
                documents += 1
        special = self.__xpnet_special__()
        found = counts.keys() - {self.mask_token, self.oov_token}
        ranked = sorted(found, key=lambda token: (counts[token], token), reverse=True)
        if not (tokens := ranked[: self.max_tokens and max(0, self.max_tokens - len(special))]):
            raise DataError(f"The data gives {self!r} no tokens but the special ones, {special}.")
        idf = np.log1p(documents / (1 + np.array([spread[token] for token in tokens])))
        self.set_vocabulary(tokens, idf if self.output_mode == "tf_idf" else None)

    @entry_point
    def set_vocabulary(self, vocabulary: Any, idf_weights: Any = None) -> None:
        """Replace the vocabulary.

        Args:
            vocabulary: The tokens, with or without the special ones before them. Or else the path
                of a file with one token in each line, and no special ones.
            idf_weights: For the mode "tf_idf", a weight for each of those. If the special tokens
                are left out, they get the mean.
        """
        if (idf_weights is None) == (self.output_mode == "tf_idf") or vocabulary is None:
            raise ValueError("Pass idf_weights with a vocabulary for output_mode='tf_idf' only.")
        tokens: Any = _as_vocabulary(self, "vocabulary", vocabulary)
        if (weights := _as_idf(self, "idf_weights", idf_weights)) is not None:
            if (lacking := len(tokens) - len(weights)) not in (0, len(self.__xpnet_special__())):
                raise ValueError(f"There are {len(weights)} idf_weights for {len(tokens)} tokens.")
            weights = np.pad(weights, (lacking, 0), constant_values=weights.mean())
        self.vocabulary, self.idf_weights = tokens, weights

    def get_vocabulary(self, include_special_tokens: bool = True) -> list[Any]:
        """Return the tokens in the order of their ids.

        Args:
            include_special_tokens: Whether to begin with those for the mask and for unknown tokens.
        """
        special = self.__xpnet_special__()
        tokens: list[Any] = special if self.vocabulary is None else self.vocabulary.tolist()
        return tokens if include_special_tokens else tokens[len(special) :]

    def vocabulary_size(self) -> int:
        """Count the ids, the special ones included."""
        return len(self.__xpnet_special__() if self.vocabulary is None else self.vocabulary)

    def get_config(self) -> dict[str, Any]:
        tables = {"vocabulary": self.vocabulary, "idf_weights": self.idf_weights}
        lists = {name: None if x is None else x.tolist() for name, x in tables.items()}
        config = super().get_config()
        return config | {name: lists[name] for name in lists.keys() & config.keys()}

    # For xpnet's own subclasses

    def __xpnet_tokens__(self, values: Iterable[Any], what: str) -> list[Any]:
        """Return values as a flat list of Python strings or integers."""
        raise NotImplementedError

    def __xpnet_documents__(self, batch: Any, what: str) -> Iterable[Sequence[Any]]:
        """Return the tokens of each row of a batch. Rows may differ in length."""
        rows = np.atleast_1d(np.asarray(batch, object))
        if rows.ndim == 1 and rows.size and np.ndim(rows[0]):
            return (self.__xpnet_tokens__(row, f"row {n} of {what}") for n, row in enumerate(rows))
        tokens, size = self.__xpnet_tokens__(rows, what), max(1, rows[:1].size)
        if self.output_mode != "tf_idf":
            return [tokens]
        return (tokens[start : start + size] for start in range(0, len(tokens), size))

    def __xpnet_special__(self) -> list[Any]:
        """List the tokens that come before the vocabulary's own."""
        masks = self.mask_token is not None and self.output_mode == "int"
        return [self.mask_token] * masks + [self.oov_token] * self.num_oov_indices

    def __xpnet_check_ready__(self) -> None:
        if self.vocabulary is None:
            raise DataError(
                f"{self!r} has no vocabulary yet. Call its adapt(x_train) first, or give it "
                "vocabulary=."
            )

    def __xpnet_ids__(self) -> dict[Any, int]:
        """Return the id of each known token."""
        self.__xpnet_check_ready__()
        return self.__index.of(self.vocabulary, len(self.__xpnet_special__()))

    def __xpnet_depth__(self) -> int:
        """Return the length of a row in the modes other than "int"."""
        if self.pad_to_max_tokens:
            return self.max_tokens or 0
        self.__xpnet_check_ready__()
        return len(self.vocabulary)

    def __xpnet_encode__(self, ids: Array) -> Array:
        """Give ids the form of the `output_mode`."""
        if self.output_mode == "int":
            return ids
        return self.__xpnet_weigh__(encoded(ids, self.output_mode, self.__xpnet_depth__()))

    def __xpnet_weigh__(self, counts: Array) -> Array:
        """Multiply counts by the `idf_weights`, if there are any."""
        if (weights := self.idf_weights) is None:
            return counts
        if len(weights) != len(self.vocabulary):
            raise ShapeError("its idf_weights do not fit its vocabulary. Call set_vocabulary.")
        return ops.multiply(counts, np.pad(weights, (0, _counted(counts.shape[-1] - len(weights)))))

    def __xpnet_inverse__(self) -> list[Any]:
        """List the token of each id, and last that of any other number."""
        self.__xpnet_check_ready__()
        return [*self.vocabulary.tolist(), self.oov_token]


def _counted(ids: int) -> int:
    """Charge a file that is being loaded for a table of ids that it holds no tokens for."""
    if allowance := rebuilding.current():
        allowance.take(8 * ids, f"a table of {ids:,} ids")
    return ids


def _as_token(layer: Lookup, name: str, value: Any) -> Any:
    return None if value is None else layer.__xpnet_tokens__([value], setting_name(layer, name))[0]


def _batches(data: Any, steps: int | None) -> Iterator[Any]:
    """Yield the inputs of each element of a source, or else the data itself."""
    data = data.to_list() if hasattr(data, "row_splits") else data  # A tf.RaggedTensor.
    if not is_source(data):
        yield data
        return
    if steps is None:
        BatchSource(data, "data")  # This refuses one that never ends.
    elements: Callable[[], Any] = getattr(data, "as_numpy_iterator", lambda: data)
    with contextlib.closing(BatchSource(elements(), "data").read()) as batches:
        for batch in itertools.islice(batches, steps and integer(steps, "steps")):
            yield batch[0] if isinstance(batch, tuple) else batch
