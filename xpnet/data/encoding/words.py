"""Free text as a bag of words: splitting it, choosing a vocabulary, and marking each row's words.

A row's words are kept as bits, `PER_NUMBER` of them to a number. So a long document takes no more
room than a short one and loses none of its words, and unpacking needs no scatter, which the Array
API lacks. How often a word occurs within one text is not kept.
"""

import collections
import functools
import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

PER_NUMBER = 24
"""The bits of a whole number that float32 holds exactly."""
MOST_WORDS = 200 * PER_NUMBER
STEM = 6
"""The letters of a word that count, so that "disappoints" and "disappointed" are one."""
NEGATIONS = (
    *("not", "no", "never", "cannot", "without", "nothing", "nicht", "kein", "keine", "pas"),
    *("jamais", "nunca", "não", "non", "niet", "nie", "не"),
)
NEGATED = 3
"""How many words after a negation are told from the plain ones, as "-good" is from "good"."""

UNSPACED = (
    *((0xE01, 0xEFF), (0xF40, 0xFBC), (0x1000, 0x109F), (0x1780, 0x17D3), (0x3005, 0x3005)),
    *((0x3041, 0x30FA), (0x30FC, 0x30FC), (0x3400, 0x9FFF), (0xAC00, 0xD7A3), (0x20000, 0x3FFFF)),
)
"""Thai, Lao, Tibetan, Burmese, Khmer, kana, Han and Hangul, where spaces do not separate words."""

_NEGATIONS = frozenset(NEGATIONS)
_UNSPACED = "".join(f"{chr(first)}-{chr(last)}" for first, last in UNSPACED)
_UNSPACED_LETTER = re.compile(f"[{_UNSPACED}]")
_SERIAL = re.compile(r"\d{5}")
_COMMON = 10  # In this many texts.
_SIGNIFICANT = 3.0  # In standard deviations.


def words_in(text: str) -> set[str]:
    """Return the words of a text, as a vocabulary lists them."""
    plain = unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")
    found, negated = set(), 0
    for unspaced, word, sign in _pieces().findall(plain.replace("n't", " not")):
        if word:
            found.add("-" + word[:STEM] if negated > 0 else word[:STEM])
            negated = NEGATED if word in _NEGATIONS else negated - 1
            continue
        negated = 0
        if unspaced:
            found.update(unspaced, map(str.__add__, unspaced, unspaced[1:]))
        elif unicodedata.category(sign) == "So":  # Emoji.
            found.add(sign)
    return found


def mean_length(texts: Collection[str]) -> float:
    """Return about how many words a text has. Without spaces, two characters count as one."""
    lengths = (max(len(text.split()), len(_UNSPACED_LETTER.findall(text)) / 2) for text in texts)
    return sum(lengths) / len(texts)


def vocabulary(texts: Collection[str]) -> dict[str, int]:
    """Return the words worth an input, commonest first, with how many of the `texts` have each."""
    counts = collections.Counter[str]()
    for text in texts:
        counts.update(words_in(text))
    fewest = max(2, len(texts) // 5000)
    kept = [w for w, n in counts.items() if fewest <= n < len(texts) and not _SERIAL.search(w)]
    return {word: counts[word] for word in sorted(kept, key=lambda w: (-counts[w], w))[:MOST_WORDS]}


def telling(
    counts: dict[str, int], cells: Sequence[str | None], outcomes: Sequence[NDArray[np.intp]]
) -> dict[str, int]:
    """Keep of the words of names the common ones, or none. A rare one may be a person's surname.

    They must go with one of the `outcomes`, which sort the rows into a few classes. Words are not
    picked singly, as that would fit the rows that a model is later validated on. None are kept
    unless most texts have one, which is seldom so for the names of people and places.
    """
    common = {word: n for word, n in counts.items() if n >= _COMMON}
    rows = {text: row for row, text in enumerate(cells) if text is not None}  # Each text once.
    having = collections.defaultdict[str, list[int]](list)
    for text, row in rows.items():
        for word in words_in(text) & common.keys():
            having[word].append(row)
    groups, every = list(having.values()), list(rows.values())
    if len({row for group in groups for row in group}) <= len(rows) / 2:
        return {}
    return common if any(_go_with(groups, every, outcome) for outcome in outcomes) else {}


def packed(cells: Sequence[str | None], words: Sequence[str]) -> NDArray[np.float32]:
    """Return a row for each text, in which bit `b` of number `i` marks word `24 * i + b`."""
    bits, size = {word: 1 << n for n, word in enumerate(words)}, -(-len(words) // PER_NUMBER)
    rows = {
        text: sum(bits.get(word, 0) for word in words_in(text or "")).to_bytes(3 * size, "little")
        for text in set(cells)
    }
    octets = np.frombuffer(b"".join(map(rows.__getitem__, cells)), np.uint8).reshape(-1, size, 3)
    numbers: NDArray[Any] = octets[..., 0] + np.float32(2**8) * octets[..., 1]
    numbers += np.float32(2**16) * octets[..., 2]
    numbers[[text is None for text in cells]] = np.nan
    return numbers


def _go_with(groups: Sequence[list[int]], rows: list[int], outcome: NDArray[np.intp]) -> bool:
    """Tell by Pearson's chi-squared test whether groups of the `rows` differ in their outcomes."""
    shares = np.bincount(outcome[rows]) / len(rows)
    seen = np.array([np.bincount(outcome[group], minlength=len(shares)) for group in groups])
    seen, shares = seen[:, shares > 0], shares[shares > 0]
    sizes, freedom = seen.sum(axis=1, keepdims=True), len(groups) * (len(shares) - 1)
    statistic = ((seen - sizes * shares) ** 2 / (sizes * shares)).sum()
    return bool(statistic > freedom + _SIGNIFICANT * np.sqrt(2 * freedom))


@functools.cache
def _pieces() -> re.Pattern[str]:
    """Match unspaced text, a word or a sign. Python's `\\w` lacks marks, as Hindi's vowels."""
    marks = "".join(c for c in map(chr, range(0x300, 0x1E00)) if unicodedata.category(c)[0] == "M")
    letters = rf"[^\W_{_UNSPACED}]"
    return re.compile(rf"([{_UNSPACED}]+)|({letters}+(?:[{marks}]+{letters}*)*)|(\S)")
