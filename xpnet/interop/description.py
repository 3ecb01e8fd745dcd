"""What an exported model's inputs and outputs mean, for a reader who has only the export."""

import dataclasses
import itertools
import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np

from xpnet.data.encoding import TableEncoder, words
from xpnet.data.images import ImagePreprocessing
from xpnet.data.tables.conventions import conventions_of
from xpnet.graph.nodes import DType, Graph, Node
from xpnet.graph.primitives import VIEWS, Primitive
from xpnet.graph.tracing import Spec
from xpnet.interop.frozen import FrozenModel, constant_value, trace_prediction
from xpnet.layers.embedding import lookups
from xpnet.layers.internals import all_layers, internals
from xpnet.layers.preprocessing import Adaptation
from xpnet.models import Model
from xpnet.network.inputs import check_ready
from xpnet.network.network import Network, network_of
from xpnet.network.text_inputs import TextInput
from xpnet.objectives.head import Kind, OutputHead

_WIDTH = 92
_PARTS = {
    "number": "the number",
    "category": "the category's code",
    "days": "days since 1970-01-01 00:00, with the time of day as a fraction",
    "month": "the month, from 1 for January to 12",
    "weekday": "the weekday, from 0 for Monday to 6",
    "hour": "the whole hour, from 0 to 23",
    "time": "hours since midnight, so 18:30 is 18.5",
    "words": "the sum of the numbers of those of these words that the text has",
}
_UNSPACED = ", ".join(f"U+{first:04X} to U+{last:04X}" for first, last in words.UNSPACED)
_WORDS = (
    "To find a text's words, normalise it to NFKC, fold its case, and replace \"n't\", with "
    'the apostrophe U+0027 or U+2019, by " not". A word is a run of letters and digits, with any '
    f"combining marks from U+0300 to U+1DFF. Cut it to its first {words.STEM} code points.",
    f'Put "-" before each of the {words.NEGATED} words that follow a negation, but stop at any '
    'character that is neither in such a word nor white space. So "Not very good, but cheap" has '
    'the words "not", "-very", "-good", "but" and "cheap". The negations, before they are cut, '
    f"are: {', '.join(words.NEGATIONS)}.",
    "A symbol of Unicode's category So, such as an emoji, is a word of its own. Scripts without "
    "spaces are no part of the runs above: there, each character is a word, and so is each pair of "
    f"neighbours. They are {_UNSPACED}.",
    "Count a word once, however often it occurs, and skip words that are not listed. For an empty "
    "cell, all the numbers of its column are NaN.",
)
_KINDS: dict[Kind, str] = {
    "probabilities": "Probabilities, from 0 to 1.",
    "log-probabilities": "Natural logarithms of probabilities: exp gives the probabilities.",
    "logits": "Logits, not probabilities: {} gives the probabilities.",
    "margins": "Margins, which are scores and not probabilities.",
    "values": "Predicted values, in the units of the targets that the model was trained on.",
    "unknown": "The last layer's numbers, as model.predict gives them. Without a loss or class "
    "names, the model does not say whether they are logits or values.",
}


@dataclasses.dataclass(frozen=True)
class Column:
    """One number of an input: a `part` of the table's column `name`, as in `Field`."""

    name: str
    part: str = "number"
    unit: str = ""
    categories: Sequence[Any] = ()
    """The values whose codes are 0, 1 and so on, or the words that count 1, 2, 4 and so on."""


@dataclasses.dataclass(frozen=True)
class InputMeaning:
    """How to make one input from raw data."""

    name: str
    kind: Literal["table", "image", "array"]
    notes: Sequence[str]
    columns: Sequence[Column] = ()

    def lines(self) -> Iterator[str]:
        for note in self.notes:
            yield from wrapped(note)
        for place, column in enumerate(self.columns):
            meaning = _PARTS[column.part]
            if column.unit == "%":
                meaning += ", as a fraction, so 12% is 0.12"
            elif column.unit:
                meaning += f", in {quote(column.unit)}"
            yield f"  [{place}] {quote(column.name)}: {meaning}"
            for n, value in enumerate(column.categories):
                yield f"      {1 << n if column.part == 'words' else n} = {quote(value)}"


@dataclasses.dataclass(frozen=True)
class OutputMeaning:
    """How to read one output."""

    name: str
    kind: Kind
    choice: Literal["largest", "each"] | None
    """Whether the largest column gives the class, or each column decides a class of its own."""
    notes: Sequence[str]
    classes: Sequence[Any] = ()
    targets: Sequence[str] = ()
    from_0_to_1: bool = False

    def lines(self) -> Iterator[str]:
        for note in self.notes:
            yield from wrapped(note)
        yield from (f"  class {n} = {quote(label)}" for n, label in enumerate(self.classes))
        if not self.choice:
            yield from (f"  [{place}] {quote(name)}" for place, name in enumerate(self.targets))


@dataclasses.dataclass(frozen=True)
class Description:
    """The meaning of each input and output, which every export renders."""

    inputs: Sequence[InputMeaning]
    outputs: Sequence[OutputMeaning]

    def lines(self, headings: Sequence[str]) -> Iterator[str]:
        """Yield the text, given a heading for each input and then each output."""
        ports: list[InputMeaning | OutputMeaning] = [*self.inputs, *self.outputs]
        for number, (heading, port) in enumerate(zip(headings, ports, strict=True)):
            yield from ["", heading] if number else [heading]
            yield from (f"  {line}" for line in port.lines())


def describe(model: Model, frozen: FrozenModel, dtypes: Sequence[DType]) -> Description:
    """Gather what a model knows of its data. Refuse input `dtypes` that cannot hold that data."""
    network, graph = network_of(model), frozen.graph
    check_ready(signature := network.signature(graph.inputs))
    _check_pixels_fit(network, dtypes[0])
    _check_words_fit(network, dtypes[0])
    ids = _notes_on_ids(model, graph)
    inputs = [_input(network, graph, n, name, ids[n]) for n, name in enumerate(frozen.input_names)]
    heads = signature.heads
    named = model.preprocessing.targets if model.preprocessing and len(heads) == 1 else ()
    return Description(inputs, [_output(network, head, named) for head in heads])


def quote(value: Any, only_ascii: bool = False) -> str:
    """Spell a name as a C string literal that is safe in a comment. A number has no quotes."""
    if isinstance(value, int | float):
        return str(value).removesuffix(".0")

    def escaped(text: str) -> str:
        return "".join(f"\\{byte:03o}" for byte in text.encode(errors="replace"))

    text = re.sub(r'["\\]', r"\\\g<0>", str(value))
    text = "".join(
        c if c.isprintable() and (c.isascii() or not only_ascii) else escaped(c) for c in text
    )
    # "/*" and "*/" start and end a comment, and "??" starts a trigraph.
    return '"' + re.sub(r"(?<=/)\*|\*(?=/)|(?<=\?)\?", lambda found: escaped(found[0]), text) + '"'


def wrapped(sentence: str) -> list[str]:
    """Break a sentence into lines, but never inside a `quote`."""
    joined = re.sub(r'"(?:\\.|[^"\\])*"', lambda text: text[0].replace(" ", "\0"), sentence)
    lines = textwrap.wrap(joined, _WIDTH, break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]


def _check_pixels_fit(network: Network, dtype: DType) -> None:
    scale = network.learned.pixel_scale
    if scale == "0 to 1" and dtype.kind != "f":
        raise ValueError(
            f"The model was trained on pixels from 0 to 1, which an input of {dtype} cannot hold. "
            "Export it with float32, or put layers.Rescaling(1 / 255) first to take 0 to 255."
        )
    if scale == "0 to 255" and dtype == np.int8:
        raise ValueError(
            "The model was trained on pixels from 0 to 255, which an input of int8 cannot hold. "
            "Export it with uint8."
        )


def _check_words_fit(network: Network, dtype: DType) -> None:
    encoder = network.preprocessing
    if isinstance(encoder, TableEncoder) and encoder.vocabulary and dtype.itemsize < 4:
        raise ValueError(
            f"The words of {next(iter(encoder.vocabulary))!r} take {words.PER_NUMBER} bits of a "
            f"number, which an input of {dtype} cannot hold. Export the model with float32."
        )


def _notes_on_ids(model: Model, graph: Graph) -> list[list[str]]:
    """For each input, say which ids the embeddings that read it directly know."""
    if not network_of(model).signature(graph.inputs).takes_ids:
        return [[] for _ in graph.inputs]
    with lookups() as found:
        traced = trace_prediction(model, [Spec(x.shape, x.dtype) for x in graph.inputs])
    notes: dict[Node, list[str]] = {node: [] for node in traced.inputs}
    for layer, ids in found:
        node = source = ids.node
        while source.op in VIEWS or source.op is Primitive.CAST:
            source = source.operands[0]
        if source in notes and hasattr(layer, "input_dim"):
            which = "The numbers" if node.size == source.size else "Some of the numbers"
            notes[source].append(
                f"{which} are ids for {quote(layer.name)}: whole numbers from 0 to "
                f"{layer.input_dim - 1}. They are not checked, and any other spoils the result."
            )
    return [list(dict.fromkeys(each)) for each in notes.values()]


def _note_on_text(text: TextInput) -> str:
    if len(text.readers) != 1:
        raise ValueError(
            f"An exported model takes the result of the one layer that reads a string input, but "
            f"{len(text.readers)} read {text.symbol.name!r}. Give each an Input of its own."
        )
    return f"No text, but what the layer {quote(text.readers[0].name)} makes of it in Python."


def _input(
    network: Network, graph: Graph, place: int, name: str, ids: Sequence[str]
) -> InputMeaning:
    preprocessing, node = network.preprocessing, graph.inputs[place]
    if isinstance(preprocessing, TableEncoder):
        return _table(name, preprocessing)
    if isinstance(preprocessing, ImagePreprocessing):
        return _image(name, preprocessing)
    if preprocessing is not None:
        note = f"A row of the numbers that {quote(type(preprocessing).__name__)} makes in Python."
        return InputMeaning(name, "array", [note], list(map(Column, preprocessing.features)))
    if text := network.text_inputs().get(place):
        return InputMeaning(name, "array", [_note_on_text(text), *ids])
    notes = [
        "Give what model.predict takes. The model's own layers, such as Rescaling and "
        "Normalization, are included. Anything else that was done to the training data is not.",
        *ids,
    ]
    if header := _header(network, place, node):
        return InputMeaning(name, "table", notes, list(map(Column, header)))
    if network.raw_inputs()[place].dtype.kind in "iu" and not ids:
        notes.append("The model takes whole numbers here.")
    scale = network.learned.pixel_scale if place == 0 else None
    if scale or (node.size > 16 and _divides_as_pixels(graph, node)):
        notes.append(f"Pixels run from {scale or '0 to 255'}.")
    elif not any(x.op is Primitive.CONV for x in graph.nodes()):
        return InputMeaning(name, "array", notes)
    if len(node.shape) == 4 and node.shape[3] in (1, 3) and node.shape[1] > 3:
        order = "" if node.shape[3] == 1 else ", in the order of training (xpnet reads RGB)"
        notes.insert(0, f"An image of height x width x channels, from the top left{order}.")
        return InputMeaning(name, "image", notes)
    return InputMeaning(name, "array", notes)


def _table(name: str, encoder: TableEncoder) -> InputMeaning:
    categories = encoder.categories
    written = {name: conventions_of(encoder.layout, name) for name in encoder.columns}
    unlisted = {name: iter(listed) for name, listed in encoder.vocabulary.items()}
    columns = []
    for column, part in zip(encoder.columns, encoder.parts, strict=True):
        if part == "words":
            listed = list(itertools.islice(unlisted[column], words.PER_NUMBER))
            columns.append(Column(column, part, categories=listed))
        elif part == "category":
            columns.append(Column(column, part, categories=list(categories[column])))
        else:
            columns.append(Column(column, part, written[column].unit))
    parts = {column.part for column in columns}
    notes = [
        "One row of a table, as the numbers below. Do not scale them: the model does that.",
        'Give NaN for an empty cell, and for a mark such as "NA" or "?" among numbers or dates.',
    ]
    if marks := encoder.layout.get("missing"):
        notes.append(f"In any column, also give NaN for {', '.join(map(quote, marks))}.")
    if "category" in parts:
        notes.append(
            "Give -1 for a category that is not listed. Extra spaces do not count, and neither "
            "does case, unless two categories differ only in that."
        )
    if "words" in parts:
        notes += _WORDS
    dated = {each.name: written[each.name] for each in columns if each.part == "days"}
    for column, each in dated.items():
        clock = "on the local clock, without converting them"
        if len(each.zones) == 1:
            clock = f"on the clock of {quote(each.zones[0])}, converted from any other zone"
        notes.append(f"Give the dates of {quote(column)} {clock}.")
    if len(orders := {each.dayfirst for each in dated.values()} - {None}) == 1:
        day = "1 February" if orders.pop() else "2 January"
        notes.append(f"In the training data, 01/02/2024 is {day}.")
    if {each.decimal for each in written.values()} - {None} == {","}:
        notes.append("In the training data, numbers have a decimal comma.")
    return InputMeaning(name, "table", notes, columns)


def _image(name: str, preprocessing: ImagePreprocessing) -> InputMeaning:
    height, width, channels = preprocessing.shape
    pixel = "red, green and blue" if channels == 3 else "grey: 0.299 red + 0.587 green + 0.114 blue"
    fitting = "Stretch the whole picture to that size"
    if preprocessing.crop:
        fitting = (
            f"Find the largest centred part of those proportions, keep the middle "
            f"{100 * preprocessing.crop:g}% of each side, and resize that"
        )
    behind, unless = preprocessing.background, ""
    if behind == "contrast":
        behind, unless = "white", ", or black if all that the picture shows is nearly white"
    notes = [
        f"An image {height} pixels high and {width} wide, row by row from the top left. Each pixel "
        f"is {pixel}.",
        "Pixels run from 0 to 255. Do not scale them: the model does that.",
        f"{fitting}, with a bicubic filter. Turn it upright first, and put {behind} behind what "
        f"is transparent{unless}.",
    ]
    if preprocessing.levels:
        black, white = preprocessing.levels
        notes.append(
            f"In a file of more than 8 bits, map {black} to 0 and {white} to 255, and clip."
        )
    return InputMeaning(name, "image", notes)


def _header(network: Network, place: int, node: Node) -> Sequence[str] | None:
    """Return the columns of the data frame that was trained on, or else adapted to."""
    headers = network.learned.headers[place : place + 1]
    if len(network.raw_inputs()) == 1:
        learned = (internals(layer).learned for layer in all_layers(network.layer))
        headers = [*headers, *(each.header for each in learned if isinstance(each, Adaptation))]
    return next((header for header in headers if header and len(header) == node.size), None)


def _divides_as_pixels(graph: Graph, source: Node) -> bool:
    """Tell whether the first thing done to an input is to divide it by 255 or 127.5."""
    same = {source}
    for node in graph.nodes():
        if not node.operands or node.operands[0] not in same:
            continue
        if node.op in VIEWS or node.op is Primitive.CAST:
            same.add(node)
        elif node.op in (Primitive.MULTIPLY, Primitive.DIVIDE):
            factor, divisors = constant_value(node.operands[1]), np.array([255, 127.5])
            usual = 1 / divisors if node.op is Primitive.MULTIPLY else divisors
            return factor is not None and any((abs(factor / x - 1) < 1e-5).all() for x in usual)
    return False


def _output(network: Network, head: OutputHead, targets: Sequence[str]) -> OutputMeaning:
    kind, classes = head.kind, list(head.classes or ())
    bounded = kind == "probabilities"
    if head.is_regression and head.link and bounded and not classes:
        kind = "values"  # The link serves to stay between 0 and 1.
    if not classes and kind in ("values", "unknown"):
        named = list(targets) if len(targets) == head.units else []
        return OutputMeaning(head.name, kind, None, [_KINDS[kind]], (), named, bounded)
    apart = head.units == 1 or head.loss_link == "sigmoid"
    several = network.learned.several_labels.get(head.name, head.loss_link == "sigmoid")
    notes = [_KINDS[kind].format("sigmoid, 1 / (1 + exp(-x))," if apart else "softmax")]
    if head.link == "sigmoid" and bounded and head.loss is None and not classes:
        notes = [
            "Numbers from 0 to 1. Without a loss or class names, the model does not say whether "
            "they are probabilities or values. The rest holds only for probabilities."
        ]
    if targets:
        notes.append(f"The target is {', '.join(map(quote, targets))}.")
    limit = f"{threshold(kind):g}"
    if head.units == 1:
        notes.append(f"Above {limit} means class 1; otherwise class 0.")
    elif several:
        notes.append(f"Along the last axis, each class applies if its number is above {limit}.")
    elif network.learned.threshold:
        place, probability = network.learned.threshold
        notes.append(
            f"The class is {place} if its probability is at least {probability:g}. Otherwise it "
            "is the position of the largest of the other numbers."
        )
    else:
        notes.append("The class is the position of the largest number along the last axis.")
    choice: Any = "each" if several or head.units == 1 else "largest"
    return OutputMeaning(head.name, kind, choice, notes, classes, list(targets), bounded)


def threshold(kind: Kind) -> float:
    """Return the number above which a column that decides a class of its own says yes."""
    return {"probabilities": 0.5, "values": 0.5, "log-probabilities": math.log(0.5)}.get(kind, 0.0)
