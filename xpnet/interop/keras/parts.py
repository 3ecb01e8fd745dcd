"""A Keras configuration as a tree of parts, with everything unsupported found in one pass."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from xpnet.interop.keras.calls import Call, read_call, unsupported_arguments
from xpnet.interop.keras.converters import Converted, ImportProblems, convert, is_built_in, plain
from xpnet.interop.keras.files import KerasFile
from xpnet.interop.keras.operations import is_operation, read_operation
from xpnet.layers import Layer

_MODELS = ("Sequential", "Functional", "Model")


@dataclasses.dataclass(eq=False)
class Part:
    """An input, a layer, or a model with the parts inside it. A shared layer is one part."""

    kind: str
    name: str
    config: dict[str, Any]
    version: tuple[int, ...]  # Of the Keras that wrote it.
    converted: Converted | None = None
    function: Callable[..., Any] | None = None  # Of an operation.
    children: list[tuple[Part, list[Call]]] = dataclasses.field(default_factory=list)
    built: list[Layer] = dataclasses.field(default_factory=list)  # What a call runs, in order.

    @property
    def safe_name(self) -> str:
        """The name, as xpnet allows it."""
        return "".join(c if c.isprintable() and c != "/" else "." for c in self.name)

    @property
    def title(self) -> str:
        """What messages call it."""
        return f"{self.name!r} ({self.kind if self.kind.isidentifier() else repr(self.kind)})"

    @property
    def is_model(self) -> bool:
        return self.kind in _MODELS

    def weighted(self) -> Iterator[tuple[Part, Layer]]:
        """Yield the layers with weights, at any depth."""
        if self.converted and self.converted.layer.weights:
            yield self, self.converted.layer
        for child, _ in self.children:
            yield from child.weighted()


def parse(file: KerasFile) -> tuple[Part, ImportProblems]:
    problems, shared = ImportProblems(), dict[Any, Part]()
    alike: dict[tuple[str, Any], list[Part]] = collections.defaultdict(list)

    def visit(entry: dict[str, Any]) -> Part:
        kind, config = entry["class_name"], entry["config"]
        config = {"layers": config} if isinstance(config, list) else config  # Before Keras 2.2.3.
        name = entry.get("name") or config.get("name") or kind.lower()
        part = Part(kind, name, config, file.version)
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
                made = plain(inner.get("inbound_nodes", []), arrays=True)
                calls = [read_call(call, file.version) for call in made]
                if is_operation(inner, file.version):
                    part.children.append(_operation(inner, calls, file, problems))
                else:
                    part.children.append((visit(inner), calls))
        elif kind == "TimeDistributed" and is_built_in(entry):
            inner = config["layer"]  # An `.h5` file lists a layer's weights under the outer name.
            named = inner if inner["class_name"] in _MODELS else inner | {"name": name}
            part.children.append((visit(named), []))
        elif kind == "InputLayer":
            odd = [key for key in ("sparse", "ragged", "optional") if config.get(key)]
            problems.refused += [f"{part.title}: xpnet lacks {key} inputs" for key in odd]
        else:
            notes: list[str] = []
            try:
                part.converted = convert(entry, part.safe_name, file, notes)
            except (ValueError, TypeError) as error:
                problems.refused.append(f"{part.title}: {str(error).rstrip('.')}")
            problems.changed += [f"{part.title}: {note}" for note in notes]
        problems.refused += [
            f"{child.name!r}: xpnet lacks a call with {odd}"
            for child, calls in part.children
            if child.converted or child.children  # Any other is refused already.
            for odd in unsupported_arguments(
                calls, child.converted.layer if child.converted else None
            )
        ]
        return part

    return visit(file.config), problems


def _operation(
    entry: dict[str, Any], calls: list[Call], file: KerasFile, problems: ImportProblems
) -> tuple[Part, list[Call]]:
    name = entry.get("name") or entry["config"]["name"]
    part = Part(entry["class_name"], name, entry["config"], file.version)
    try:
        found, calls = read_operation(entry, calls)
        part.function = found.function
    except (ValueError, TypeError) as error:
        problems.refused.append(f"{part.title}: {str(error).rstrip('.')}")
    return part, calls
