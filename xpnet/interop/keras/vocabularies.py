"""Finding the vocabularies of a `.keras` file, which are text files beside its weights."""

import collections
from typing import Any

from xpnet._base.arguments import snake_case
from xpnet.errors import ModelFileError
from xpnet.interop.keras.files import KerasFile
from xpnet.interop.keras.parts import Part
from xpnet.layers import IntegerLookup
from xpnet.layers.vocabulary import Lookup

IDF = "vars/idf_weights"


def load_vocabularies(model: Part, file: KerasFile, folder: str = "") -> None:
    """Give each lookup the vocabulary that `adapt` found. A given one is in its settings."""
    used: collections.Counter[str] = collections.Counter()
    for child, _ in model.children:
        name = snake_case(child.kind)
        path = f"{folder}layers/{name}{f'_{used[name]}' if used[name] else ''}/"
        used[name] += 1
        load_vocabularies(child, file, path)
        layer = child.converted and child.converted.layer
        if isinstance(layer, Lookup) and layer.vocabulary is None:
            _load(layer, child.config.get("vocabulary_size"), file, path)


def _load(layer: Lookup, size: int | None, file: KerasFile, path: str) -> None:
    if (content := file.assets.get(f"assets/{path}vocabulary.txt")) is None:
        raise ModelFileError(
            f"it has no vocabulary for {layer.name!r}. In Keras 3, save it as a .keras file."
        )
    tokens: list[Any] = content.decode().replace("\r\n", "\n").split("\n")
    if size not in (None, len(tokens)):
        raise ModelFileError(
            f"{layer.name!r} has {size} tokens, but its file has {len(tokens)} lines, as when a "
            "token holds a line break. In Keras, give the layer its tokens with vocabulary=."
        )
    idf = file.datasets[path + IDF][: len(tokens)] if layer.output_mode == "tf_idf" else None
    layer.set_vocabulary(
        list(map(int, tokens)) if isinstance(layer, IntegerLookup) else tokens, idf
    )
