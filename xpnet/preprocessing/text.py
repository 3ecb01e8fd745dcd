"""The `Tokenizer` of Keras 2. Unlike `layers.TextVectorization`, it is no part of a model."""

import collections
import json
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from xpnet._base.arguments import choose, integer
from xpnet._base.porting import missing_from
from xpnet.errors import DataError

__all__ = ["Tokenizer", "text_to_word_sequence", "tokenizer_from_json"]

_FILTERS = '!"#$%&()*+,-./:;<=>?@[\\]^_`{|}~\t\n'
_SETTINGS = "num_words", "filters", "lower", "split", "char_level", "oov_token"
_TABLES = "word_counts", "word_docs", "index_docs", "index_word", "word_index"


def text_to_word_sequence(
    input_text: str, filters: str = _FILTERS, lower: bool = True, split: str = " "
) -> list[str]:
    """Split a text into words.

    Args:
        input_text: The text.
        filters: Characters that separate words, as `split` does.
        lower: Whether to make the words lower case.
        split: What separates words.
    """
    text = input_text.lower() if lower else input_text
    return list(filter(None, text.translate(dict.fromkeys(map(ord, filters), split)).split(split)))


class Tokenizer:
    """Number words from 1, the most frequent first. Of equally frequent ones, the earliest is.

    Args:
        num_words: Only ids below this are given out, although `word_index` has all words.
        filters: Characters that separate words, as `split` does.
        lower: Whether to make the words lower case.
        split: What separates words.
        char_level: Whether each character is a word.
        oov_token: The word with id 1, which stands for any unknown one. By default those are left
            out.
        analyzer: A function from a text to its words, in place of the rules above.

    Examples:
        >>> tokenizer = xpnet.preprocessing.text.Tokenizer(oov_token="?")
        >>> tokenizer.fit_on_texts(["The cat and the dog."])
        >>> tokenizer.texts_to_sequences(["the bird and the cat"])
        [[2, 1, 4, 2, 3]]
    """

    def __init__(
        self,
        num_words: int | None = None,
        filters: str = _FILTERS,
        lower: bool = True,
        split: str = " ",
        char_level: bool = False,
        oov_token: Any = None,
        analyzer: Callable[[str], Sequence[str]] | None = None,
    ) -> None:
        self.num_words = num_words and integer(num_words, "num_words")
        self.filters, self.lower, self.split = filters, lower, split
        self.char_level, self.oov_token, self.analyzer = char_level, oov_token, analyzer
        self.document_count = 0
        self.word_counts: collections.Counter[str] = collections.Counter()
        self.word_docs: collections.Counter[str] = collections.Counter()
        self.index_docs: dict[int, int] = {}
        self.word_index: dict[Any, int] = {}
        self.index_word: dict[int, Any] = {}

    def fit_on_texts(self, texts: Iterable[Any]) -> None:
        """Count the words of more texts, and number all words anew.

        Args:
            texts: Strings, or lists of words.
        """
        for words in self.__documents(texts):
            self.word_counts.update(words)
            self.word_docs.update(set(words))
            self.document_count += 1
        first = [] if self.oov_token is None else [self.oov_token]
        ranked = [*first, *(word for word, _ in self.word_counts.most_common())]
        self.word_index = {word: index for index, word in enumerate(ranked, 1)}
        self.index_word = {index: word for word, index in self.word_index.items()}
        self.index_docs = {self.word_index[word]: n for word, n in self.word_docs.items()}

    def texts_to_sequences(self, texts: Iterable[Any]) -> list[list[int]]:
        """Return a list of ids for each text.

        Args:
            texts: Strings, or lists of words.
        """
        return [self.__known(map(self.word_index.get, words)) for words in self.__documents(texts)]

    def sequences_to_texts(self, sequences: Iterable[Iterable[int]]) -> list[str]:
        """Return the words of each sequence, joined by spaces.

        Args:
            sequences: Lists of ids.
        """
        words = self.index_word
        rows = (self.__known(n if n in words else None for n in ids) for ids in sequences)
        return [" ".join(words[n] for n in ids) for ids in rows]

    def texts_to_matrix(self, texts: Iterable[Any], mode: str = "binary") -> NDArray[Any]:
        """Return a row for each text, with a column for each id.

        Args:
            texts: Strings, or lists of words.
            mode: As for `sequences_to_matrix`.
        """
        return self.sequences_to_matrix(self.texts_to_sequences(texts), mode)

    def sequences_to_matrix(self, sequences: Sequence[Any], mode: str = "binary") -> NDArray[Any]:
        """Return a row for each sequence, with a column for each id.

        Args:
            sequences: Lists of ids.
            mode: "binary", "count", "freq" for the share of the sequence, or "tfidf".
        """
        choose(mode, dict.fromkeys(["binary", "count", "freq", "tfidf"]), "mode")
        if not (self.document_count or (self.num_words and mode != "tfidf")):
            raise ValueError("The Tokenizer knows no words yet. Call fit_on_texts first.")
        width = self.num_words or len(self.word_index) + 1
        matrix = np.zeros((len(sequences), width))
        spread = np.array([self.index_docs.get(index, 0) for index in range(width)])
        idf = np.log1p(self.document_count / (1 + spread))
        for row, given in zip(matrix, sequences, strict=True):
            ids, counts = np.unique([n for n in given if n < width], return_counts=True)
            if ids.size and mode == "tfidf":
                row[ids] = (1 + np.log(counts)) * idf[ids]
            elif ids.size:
                row[ids] = 1 if mode == "binary" else counts / (len(given) if mode == "freq" else 1)
        return matrix

    def to_json(self, **options: Any) -> str:
        """Describe the tokenizer as Keras does, for `tokenizer_from_json`.

        Args:
            **options: Passed on to `json.dumps`.
        """
        if self.analyzer is not None:
            raise ValueError("JSON cannot hold the analyzer. Pickle the Tokenizer instead.")
        config = {name: getattr(self, name) for name in (*_SETTINGS, "document_count")}
        config |= {name: json.dumps(getattr(self, name)) for name in _TABLES}
        return json.dumps({"class_name": "Tokenizer", "config": config}, **options)

    def __documents(self, texts: Iterable[Any]) -> list[Sequence[str]]:
        if isinstance(texts, str) and not self.char_level:
            raise DataError("texts is one text, whose letters would each count. Put it in a list.")
        return [self.__words(text, row) for row, text in enumerate(texts)]

    def __words(self, text: Any, row: int) -> Sequence[str]:
        if isinstance(text, list):
            return [word.lower() for word in text] if self.lower else text
        if not isinstance(text, str):
            raise DataError(f"Text {row} is {text!r}, and no string. Write '' for missing text.")
        if self.char_level:
            return list(text.lower() if self.lower else text)
        if self.analyzer is not None:
            return self.analyzer(text)
        return text_to_word_sequence(text, self.filters, self.lower, self.split)

    def __known(self, ids: Iterable[Any]) -> list[int]:
        """Replace unknown ids and those beyond `num_words`, or else drop them."""
        other, limit = self.word_index.get(self.oov_token), self.num_words or np.inf
        found = (n if n is not None and n < limit else other for n in ids)
        return [n for n in found if n is not None]


def tokenizer_from_json(json_string: str) -> Tokenizer:
    """Make a `Tokenizer` again.

    Args:
        json_string: What `to_json` returned, here or in Keras.
    """
    config = json.loads(json_string)["config"]
    tokenizer = Tokenizer(**{name: config[name] for name in _SETTINGS})
    tokenizer.document_count = config["document_count"]
    for name in _TABLES:
        table, key = getattr(tokenizer, name), int if name.startswith("index") else str
        table.update({key(k): value for k, value in json.loads(config[name]).items()})
    return tokenizer


if not TYPE_CHECKING:
    __getattr__ = missing_from(globals())
