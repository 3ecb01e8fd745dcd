"""A Keras configuration as a tree of parts, with everything unsupported found in one pass."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator
from typing import Any, TypeAlias

from xpnet.interop.keras.files import KerasFile
from xpnet.interop.keras.settings import Converted, Findings, convert, is_built_in, plain
from xpnet.layers import Layer

Call: TypeAlias = tuple[list[Any], dict[str, Any]]

_MODELS = ("Sequential", "Functional", "Model")


@dataclasses.dataclass(eq=False)
class Part:
    """An input, a layer, or a model with the parts inside it. A shared layer is one part."""

    kind: str
    name: str
    config: dict[str, Any]
    version: tuple[int, ...]  # Of the Keras that wrote it.
    converted: Converted | None = None
    children: list[tuple[Part, list[Call]]] = dataclasses.field(default_factory=list)
    built: list[Layer] = dataclasses.field(default_factory=list)  # What a call runs, in order.

    @property
    def safe_name(self) -> str:
        """The name, as xpnet allows it."""
        return "".join(c if c.isprintable() and c != "/" else "." for c in self.name)

    @property
    def is_model(self) -> bool:
        return self.kind in _MODELS

    def weighted(self) -> Iterator[tuple[Part, Layer]]:
        """Yield the layers with weights, at any depth."""
        if self.converted and self.converted.layer.weights:
            yield self, self.converted.layer
        for child, _ in self.children:
            yield from child.weighted()


def parse(file: KerasFile) -> tuple[Part, Findings]:
    findings, shared = Findings(), dict[Any, Part]()
    alike: dict[tuple[str, Any], list[Part]] = collections.defaultdict(list)

    def visit(entry: dict[str, Any]) -> Part:
        kind, config = entry["class_name"], entry["config"]
        config = {"layers": config} if isinstance(config, list) else config  # Before Keras 2.2.3.
        name = entry.get("name") or config.get("name") or kind.lower()
        part = Part(kind, name, config, file.version)
        title = f"{part.name!r} ({kind if kind.isidentifier() else repr(kind)})"
        twins = alike[kind, config.get("name")]
        twins.append(part)
        if (key := entry.get("shared_object_id")) is not None:
            # Keras 3 leaves the mark off a first use that is inside a functional model.
            first = twins[0] if len(twins) == 2 and file.legacy is None else part
            if shared.setdefault(key, first) is not part:
                return shared[key]
        if part.is_model and is_built_in(entry) and "layers" in config:
            part.config = {**entry.get("build_config", {}), **config}
            for inner in config["layers"]:
                made = plain(inner.get("inbound_nodes", []))
                part.children.append((visit(inner), [_call(c, file.version) for c in made]))
        elif kind == "InputLayer":
            odd = [key for key in ("sparse", "ragged", "optional") if config.get(key)]
            findings.refused += [f"{title}: xpnet lacks {key} inputs" for key in odd]
        else:
            notes: list[str] = []
            try:
                part.converted = convert(entry, part.safe_name, file, notes)
            except (ValueError, TypeError) as error:
                findings.refused.append(f"{title}: {str(error).rstrip('.')}")
            findings.changed += [f"{title}: {note}" for note in notes]
        for child, calls in part.children:
            findings.refused += [
                f"{child.name!r}: xpnet lacks a call with {odd}" for odd in _odd_arguments(calls)
            ]
        return part

    return visit(file.config), findings


def _call(call: Any, version: tuple[int, ...]) -> Call:
    """Return a call's arguments, in which each tensor is `[layer's name, call, output]`."""
    if isinstance(call, dict) and set(call) == {"args", "kwargs"}:
        options = _references(call["kwargs"])
        if version < (3, 16):  # These record `training` unasked, and override it when they run.
            options.pop("training", None)
        return _references(call["args"]), options
    call = [call] if is_reference(call) else call
    tensors = list(call.values()) if isinstance(call, dict) else call
    options = tensors[0][3] if len(tensors[0]) > 3 else {}
    return [call[0] if isinstance(call, list) and len(call) == 1 else call], options


def is_reference(value: Any) -> bool:
    return isinstance(value, list) and len(value) in (3, 4) and isinstance(value[0], str)


def references_in(value: Any) -> Iterator[Any]:
    """Yield the tensors in nested lists and dicts, and any other value among them."""
    if is_reference(value) or not isinstance(value, list | dict):
        yield value
    else:
        for item in value.values() if isinstance(value, dict) else value:
            yield from references_in(item)


def _references(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_references, value))
    if not isinstance(value, dict):
        return value
    if value.get("class_name") == "__keras_tensor__":
        return value["config"]["keras_history"]
    return {key: _references(item) for key, item in value.items()}


def _odd_arguments(calls: list[Call]) -> Iterator[str]:
    for given, options in calls:
        if not all(map(is_reference, references_in(given))):
            yield "a constant as an argument"
        for key, value in options.items():
            unset = all(item is None for item in references_in(value))
            if not unset and (key, value) != ("training", False):
                yield f"{key!r} set to {value!r:.60}"
