"""Layers that read strings. They run on the host, and `layers/strings.py` tells how in a model."""

import array
import codecs
import itertools
import re
import string
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Unpack

import numpy as np
import xxhash
from numpy.typing import NDArray

from xpnet._base.arguments import integer
from xpnet._base.tracebacks import entry_point
from xpnet.backends import Array, to_numpy, use_backend
from xpnet.data.eager_array import EagerArray
from xpnet.data.lazy import ComputedRows, LazyRows
from xpnet.errors import DataError, ShapeError, TraceError
from xpnet.graph import recording, tf_graphs
from xpnet.graph.creation import asarray
from xpnet.graph.program import Rows
from xpnet.graph.tracer import Tracer
from xpnet.layers.arguments import take_first_argument
from xpnet.layers.base import LayerOptions
from xpnet.layers.checks import one_array
from xpnet.layers.strings import Strings, as_strings, names_strings
from xpnet.layers.symbols import OpenShape, symbols_in
from xpnet.layers.vocabulary import MASKED, Lookup, dense_only, fixed
from xpnet.ops.dispatch import home
from xpnet.storage.checked import Check, Checks, one_of, optional

Result = tuple[OpenShape, np.dtype[Any]]

# As in TensorFlow, only ASCII counts as a capital, as punctuation or as a space.
_LOWER = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_MARKS = string.punctuation.encode()
_STANDARDS = {
    "lower_and_strip_punctuation": (_LOWER, _MARKS),
    "lower": (_LOWER, b""),
    "strip_punctuation": (None, _MARKS),
}
_SPLITS: dict[str, Callable[[str], list[str]]] = {
    "whitespace": re.compile(r"\S+", re.ASCII).findall,
    "character": list,
}
_CHARACTERS = 2**22  # In the array of fixed width that a user's function gets at a time.


def _as_encoding(name: Any, what: str) -> Any:
    try:
        codecs.lookup(name)
    except (LookupError, TypeError):
        raise ValueError(f"{what} must be an encoding such as 'utf-8', not {name!r}.") from None
    return name


class TextReader(Lookup):
    """The base of the lookups whose tokens are strings."""

    checks: ClassVar[Checks] = {"encoding": _as_encoding}
    encoding: str

    def __init__(self, *args: Any, dtype: Any = None, **options: Any) -> None:
        options |= {} if names_strings(dtype) else {"dtype": dtype}
        super().__init__(*args, **options)

    @entry_point
    def __call__(self, inputs: Any = ..., *args: Any, **kwargs: Any) -> Any:
        given = inputs = take_first_argument(self, kwargs) if inputs is ... else inputs
        if not (self.invert or symbols_in(inputs) or tf_graphs.is_symbolic(inputs)):
            if isinstance(inputs, Tracer):
                raise TraceError(
                    f"{self!r} reads text, but gets {inputs.dtype} numbers. Call it on an "
                    "xpnet.Input with dtype='string', with no other layer between."
                )
            inputs = Strings.of(inputs)
        result = super().__call__(inputs, *args, **kwargs)
        if inputs is not given and isinstance(result, np.ndarray):
            return result.view(EagerArray)  # For text, Keras gives TensorFlow's tensors.
        return result

    def compute_output_shape(self, input_shape: Any) -> Any:
        row = tuple(input_shape[1:])
        return (input_shape[0], *(row if self.invert else self.__xpnet_result__(row)[0]))

    def call(self, x: Any) -> Array:
        if x.values is None:
            x.readers[self] = None
            return x.result_of(self)
        with recording.recording(None), use_backend("numpy"):
            result = self.__xpnet_read__(x.values)
        if recording.current() is None:
            return home.get().asarray(result)
        return asarray(result)

    def __xpnet_read__(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the layer's result for strings of any shape."""
        raise NotImplementedError

    def __xpnet_rows__(self, values: NDArray[Any], what: str) -> LazyRows:
        """Look a batch of strings up, and leave the rest of the result until rows are taken."""
        raise NotImplementedError

    def __xpnet_result__(self, row: OpenShape) -> Result:
        """Describe one row of the result, given the shape of one row of strings."""
        raise NotImplementedError

    def __xpnet_tokens__(self, values: Iterable[Any], what: str) -> list[Any]:
        texts = as_strings(values, what).reshape(-1).tolist()
        try:
            return [x.decode(self.encoding) if isinstance(x, bytes) else str(x) for x in texts]
        except UnicodeDecodeError as error:
            raise DataError(f"{what} is not {self.encoding}: {error}. Pass encoding=.") from None

    def __xpnet_look_up__(self, tokens: Sequence[str], what: str) -> list[int]:
        """Return the id of each token."""
        ids = list(map(self.__xpnet_ids__().get, tokens))
        if None in ids:
            first, count = len(self.__xpnet_special__()), self.num_oov_indices
            masked = 0 if self.output_mode == "int" else MASKED
            for place in (place for place, found in enumerate(ids) if found is None):
                if (token := tokens[place]) == self.mask_token:
                    ids[place] = masked
                elif not (count or tf_graphs.made_up.get()):
                    raise DataError(
                        f"{what} has {token!r}, which is not in the vocabulary of {self!r}. Make "
                        "it with num_oov_indices=1."
                    )
                else:
                    spread = xxhash.xxh64_intdigest(_utf8(token)) % count if count > 1 else 0
                    ids[place] = first - count + spread
        return ids  # type: ignore[return-value]


class StringLookup(TextReader):
    """Replace each string with its id in a vocabulary, which is given or found by `adapt`.

    In a model, it takes an `Input` with `dtype="string"`.

    Args:
        max_tokens: The most ids, the special ones included. `adapt` keeps the most frequent.
        num_oov_indices: How many ids stand for unknown strings, which are shared out by a hash.
            With 0, an unknown one is refused.
        mask_token: A string that gets id 0, or that counts for nothing if the mode is not "int".
        oov_token: What an unknown id stands for, in `get_vocabulary` and with `invert`.
        vocabulary: The strings, or the path of a file with one in each line.
        idf_weights: For "tf_idf" with a given vocabulary, the weight of each string.
        invert: Whether to turn ids back into strings, which works outside a model only.
        output_mode: "int" gives ids, and "one_hot" a row for each. "multi_hot", "count" and
            "tf_idf" give one row for all along the last axis.
        pad_to_max_tokens: Whether such a row has `max_tokens` columns, whatever the vocabulary.
        sparse: Must be false.
        encoding: How to read strings that come as bytes, and a file.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.

    Examples:
        >>> xpnet.layers.StringLookup(vocabulary=["red", "blue"])(["blue", "green"]).tolist()
        [2, 0]
    """

    def __init__(
        self,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        mask_token: str | None = None,
        oov_token: str = "[UNK]",
        vocabulary: Any = None,
        idf_weights: Any = None,
        invert: bool = False,
        output_mode: str = "int",
        pad_to_max_tokens: bool = False,
        sparse: bool = False,
        encoding: str = "utf-8",
        **options: Unpack[LayerOptions],
    ) -> None:
        self.encoding = encoding
        special = max_tokens, num_oov_indices, mask_token, oov_token
        output = invert, output_mode, pad_to_max_tokens, sparse
        super().__init__(*special, vocabulary, idf_weights, *output, **options)

    def call(self, x: Any) -> Array:
        if not self.invert:
            return super().call(x)
        if recording.current() is not None:
            raise TraceError(
                "it gives strings, which a model cannot return. Call it on what the model "
                "predicts, or set model.classes and use predict_classes."
            )
        ids, tokens = to_numpy(one_array(x)), np.array(self.__xpnet_inverse__(), object)
        known = (ids >= 0) & (ids < len(tokens)) & (ids % 1 == 0)
        return np.asarray(tokens[np.where(known, ids.astype(np.int64), -1)], object)

    def __xpnet_read__(self, values: NDArray[Any]) -> NDArray[Any]:
        return to_numpy(self.__xpnet_encode__(self.__ids(values, "x")))

    def __xpnet_rows__(self, values: NDArray[Any], what: str) -> LazyRows:
        ids, (row, dtype) = self.__ids(values, what), self.__xpnet_result__(values.shape[1:])
        return ComputedRows((len(ids), *row), dtype, lambda rows: self.__xpnet_encode__(ids[rows]))

    def __xpnet_result__(self, row: OpenShape) -> Result:
        if self.output_mode == "int":
            return row, np.dtype("int64")
        if self.output_mode != "one_hot" and len(row) != 1:
            raise ShapeError(
                f"{self.output_mode!r} takes shape (batch, tokens). For one, use Input((1,))."
            )
        kept = row if self.output_mode == "one_hot" and row[-1:] != (1,) else row[:-1]
        return (*kept, self.__xpnet_depth__()), np.dtype("float32")

    def __ids(self, values: NDArray[Any], what: str) -> NDArray[Any]:
        ids = self.__xpnet_look_up__(self.__xpnet_tokens__(values, what), what)
        return np.array(ids, np.int64).reshape(values.shape)


def _word_or_function(words: Iterable[str]) -> Check:
    check = optional(one_of(words))
    return lambda value, what: value if callable(value) else check(value, what)


def _as_ngrams(value: Any, what: str) -> int | tuple[int, ...]:
    several = isinstance(value, list | tuple) and value
    return tuple(integer(n, what) for n in value) if several else integer(value, what)


class TextVectorization(TextReader):
    """Split each text into tokens, and look those up in a vocabulary that `adapt` finds.

    In the mode "int", id 0 is padding and id 1 is any unknown token. A model that begins with this
    layer takes raw text. Only ASCII letters are lowered, and only ASCII marks are stripped.

    Args:
        max_tokens: The most ids, the special ones included. `adapt` keeps the most frequent.
        standardize: "lower_and_strip_punctuation", "lower", "strip_punctuation", `None`, or a
            function from a NumPy array of strings to as many strings.
        split: "whitespace", "character", `None` for tokens that come split, or a function from a
            NumPy array of strings to a list of tokens for each.
        ngrams: Runs of up to so many tokens count as tokens, or runs of the lengths in a tuple.
        output_mode: "int" gives ids, and "one_hot" a row for each. "multi_hot", "count" and
            "tf_idf" give one row for each text.
        output_sequence_length: How many ids each text is cut or padded to. By default all are
            padded to the longest.
        pad_to_max_tokens: Whether a row has `max_tokens` columns, whatever the vocabulary.
        vocabulary: The tokens, or the path of a file with one in each line.
        idf_weights: For "tf_idf" with a given vocabulary, the weight of each token.
        sparse: Must be false.
        ragged: Must be false.
        encoding: How to read texts that come as bytes, and a file.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.

    Examples:
        >>> layer = xpnet.layers.TextVectorization()
        >>> layer.adapt(["The cat sat.", "The end"])
        >>> layer.get_vocabulary()
        ['', '[UNK]', 'the', 'sat', 'end', 'cat']
        >>> layer(["The dog sat", "Cat!"]).tolist()
        [[2, 1, 3], [5, 0, 0]]
    """

    checks: ClassVar[Checks] = {
        "standardize": _word_or_function(_STANDARDS),
        "split": _word_or_function(_SPLITS),
        "ngrams": optional(_as_ngrams),
        "output_sequence_length": fixed(optional(integer)),
        "ragged": dense_only,
    }

    def __init__(
        self,
        max_tokens: int | None = None,
        standardize: str | Callable[..., Any] | None = "lower_and_strip_punctuation",
        split: str | Callable[..., Any] | None = "whitespace",
        ngrams: int | Sequence[int] | None = None,
        output_mode: str = "int",
        output_sequence_length: int | None = None,
        pad_to_max_tokens: bool = False,
        vocabulary: Any = None,
        idf_weights: Any = None,
        sparse: bool = False,
        ragged: bool = False,
        encoding: str = "utf-8",
        **options: Unpack[LayerOptions],
    ) -> None:
        self.encoding, self.ragged = encoding, ragged
        self.standardize, self.split, self.ngrams = standardize, split, ngrams
        self.output_sequence_length = output_sequence_length
        output = False, output_mode, pad_to_max_tokens, sparse
        super().__init__(max_tokens, 1, "", "[UNK]", vocabulary, idf_weights, *output, **options)
        if output_sequence_length and self.output_mode != "int":
            raise ValueError(f"output_sequence_length is for the mode 'int', not {output_mode!r}.")

    def adapt(self, data: Any, batch_size: int | None = None, steps: int | None = None) -> None:  # type: ignore[override]
        """Learn the vocabulary from `data`, which should hold training rows only.

        The most frequent token comes first. Of equally frequent ones, the greatest does.

        Args:
            data: A list, an array or a column of texts, or else a source of batches or of texts.
            batch_size: Changes nothing.
            steps: How many of a source's elements to read. By default all.
        """
        super().adapt(data, steps)

    def __xpnet_documents__(self, batch: Any, what: str) -> Iterator[Sequence[Any]]:
        values = np.atleast_1d(as_strings(batch, what))
        self.__check_row(values.shape[1:])
        texts: Any = self.__xpnet_tokens__(values, what)
        if callable(self.standardize):
            texts = self.__xpnet_tokens__(_applied(self.standardize, texts), "standardize's result")
        elif self.standardize:
            rule = _STANDARDS[self.standardize]
            texts = (_utf8(x).translate(*rule).decode(errors="surrogatepass") for x in texts)
        documents: Iterable[Any]
        if callable(self.split):
            found = _applied(self.split, list(texts))
            documents = (self.__xpnet_tokens__(tokens, "split's result") for tokens in found)
        elif self.split:
            documents = map(_SPLITS[self.split], texts)
        else:
            texts = iter(texts)
            documents = (list(itertools.islice(texts, values[:1].size)) for _ in values)
        for tokens in documents:
            sizes = self.ngrams
            sizes = range(1, min(sizes, len(tokens)) + 1) if isinstance(sizes, int) else sizes
            yield [gram for n in sizes for gram in _runs(tokens, n)] if sizes else tokens

    def __xpnet_read__(self, values: NDArray[Any]) -> NDArray[Any]:
        rows = self.__xpnet_rows__(np.atleast_1d(values), "x")
        result = rows.take(np.arange(len(rows)))
        return result if values.ndim else result[0]

    def __xpnet_rows__(self, values: NDArray[Any], what: str) -> LazyRows:
        self.__xpnet_check_ready__()
        found, ends = array.array("i"), [0]
        for tokens in self.__xpnet_documents__(values, what):
            found.extend(self.__xpnet_look_up__(tokens[: self.output_sequence_length], what))
            ends.append(len(found))
        ids, starts, lengths = np.array(found), np.array(ends[:-1], np.int64), np.diff(ends)
        row, dtype = self.__xpnet_result__(values.shape[1:])
        row = tuple(n or int(lengths.max(initial=1)) for n in row)

        def take(rows: Rows) -> NDArray[Any]:
            counts = lengths[rows]
            owners = np.repeat(np.arange(len(rows)), counts)
            places = np.arange(len(owners)) - np.repeat(np.cumsum(counts) - counts, counts)
            tokens = ids[starts[rows][owners] + places]
            result, kept = np.zeros((len(rows), *row), dtype), tokens != MASKED
            if self.output_mode == "int":
                np.atleast_2d(result.T).T[owners, places] = tokens
                return result
            index = (owners, places, tokens) if len(row) == 2 else (owners, tokens)
            np.add.at(result, tuple(axis[kept] for axis in index), np.float32(1))
            if self.output_mode == "multi_hot":
                return np.minimum(result, 1, out=result)
            return to_numpy(self.__xpnet_weigh__(result))

        return ComputedRows((len(values), *row), dtype, take)

    def __xpnet_result__(self, row: OpenShape) -> Result:
        self.__check_row(row)
        steps: OpenShape = (self.output_sequence_length,)
        if not (self.split or self.ngrams or self.output_sequence_length):
            steps = row
        if self.output_mode == "int":
            return steps, np.dtype("int64")
        kept = steps if self.output_mode == "one_hot" and steps != (1,) else ()
        return (*kept, self.__xpnet_depth__()), np.dtype("float32")

    def __check_row(self, row: OpenShape) -> None:
        if row[1:] or (self.split and row not in ((), (1,))):
            raise ShapeError(
                f"{self!r} takes one text in each row, not shape {row}. For rows of tokens, make "
                "it with split=None."
            )


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _runs(tokens: Sequence[str], length: int) -> Iterator[str]:
    return (" ".join(tokens[n : n + length]) for n in range(len(tokens) - length + 1))


def _applied(function: Callable[..., Any], texts: list[str]) -> list[Any]:
    """Give texts to a user's function, in arrays that one long text cannot make huge."""
    if texts[1:] and len(texts) * max(map(len, texts)) > _CHARACTERS:
        half = len(texts) // 2
        return _applied(function, texts[:half]) + _applied(function, texts[half:])
    result = function(np.array(texts, str))
    result = result.to_list() if hasattr(result, "to_list") else result
    found = list(np.asarray(result) if hasattr(result, "__array__") else result)
    if len(found) != len(texts):
        raise DataError(
            f"{function!r} must give a result for each of {len(texts)} texts, not {len(found)}."
        )
    return found


def reads_text(layer: object) -> bool:
    """Tell whether a layer takes strings."""
    return isinstance(layer, TextReader) and not layer.invert
