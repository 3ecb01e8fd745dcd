"""Connecting parts into models."""

import collections
import math
from typing import Any

from xpnet import layers
from xpnet.errors import ModelFileError
from xpnet.graph.tracing import leaves
from xpnet.interop.keras.calls import given_options, is_reference, references_in
from xpnet.interop.keras.converters import plain
from xpnet.interop.keras.parts import Part
from xpnet.layers import Input, Layer
from xpnet.layers.symbols import Symbol
from xpnet.layers.text import reads_text
from xpnet.models import Model, Sequential

_MOST_VALUES = 2**28  # In one row of any layer's output.


def build_model(part: Part, x: Symbol | None = None) -> Model:
    """Build a model. A Sequential that does not know its input takes the shape of `x`."""
    model = _sequential(part, x) if part.kind == "Sequential" else _functional(part)
    if not part.config.get("trainable", True):
        model.trainable = False
    return model


def _sequential(part: Part, given: Symbol | None) -> Model:
    children = [child for child, _ in part.children]
    inputs = [child for child in children[:1] if child.kind == "InputLayer"]
    first = part
    while first.children and not _declared(first):
        first = first.children[0][0]
    if shape := (_declared(inputs[0]) if inputs else None) or _declared(first):
        x = _input(inputs[0]) if inputs else _checked(Input(shape[1:], shape[0]))
    elif given:
        x = Input(given.shape[1:], dtype=given.dtype)
    else:
        raise ModelFileError("it does not give its input's shape. Build it before saving it.")
    if any(c.converted and reads_text(c.converted.layer) for c in children[len(inputs) :][:1]):
        x = Input(x.shape[1:], dtype="string", name=x.name)  # Keras may have noted float32.
    stack: list[Any] = [x]
    for child in children[len(inputs) :]:
        x = _call(child, x)
        stack += child.built
    return Sequential(stack, name=part.safe_name)


def _functional(part: Part) -> Model:
    inputs, outputs = (plain(part.config[f"{side}_layers"]) for side in ("input", "output"))
    calls, keras_3 = part.children, part.version >= (3, 0)
    # A nested model's calls are numbered from 0 or 1, depending on its kind and on the version.
    numbers = collections.defaultdict(list)
    mentioned = references_in([outputs, *(made for _, made in calls)])
    for name, number, *_ in filter(is_reference, mentioned):
        numbers[name].append(number)
    inner = {
        c.name: min(numbers[c.name], default=0) for c, _ in calls if c.is_model and not keras_3
    }
    final = {c.name: 1 for c, _ in calls if c.is_model and c.kind != "Sequential"}
    results = {c.name: [[_input(c)]] if c.kind == "InputLayer" else [] for c, _ in calls}

    def resolve(value: Any, bases: dict[str, int]) -> Any:
        if is_reference(value):
            return results[value[0]][value[1] - bases.get(value[0], 0)][value[2]]
        if isinstance(value, dict):
            return {key: resolve(value[key], bases) for key in sorted(value)}
        found = [resolve(item, bases) for item in value]
        return found[0] if len(found) == 1 else found

    def substitute(value: Any) -> Any:
        """Resolve the tensors among an operation's arguments, and keep all else as it is."""
        if is_reference(value):
            return resolve(value, inner)
        if isinstance(value, dict):
            return {key: substitute(item) for key, item in value.items()}
        return type(value)(map(substitute, value)) if isinstance(value, list | tuple) else value

    while waiting := [(c, made) for c, made in calls if len(results[c.name]) < len(made)]:
        before = sum(map(len, results.values()))
        for child, made in waiting:  # A shared layer's later calls may need later layers.
            for given, options in made[len(results[child.name]) :]:
                try:
                    if child.function:
                        args, kwargs = substitute((given, options))
                    else:
                        args = [resolve(each, inner) for each in given]
                        kwargs = substitute(given_options(options))
                except IndexError:
                    break
                if child.function:
                    y = _apply(child, args, kwargs, len(results[child.name]))
                else:
                    y = _call(child, *args, **kwargs)
                results[child.name].append(leaves(y))
        if sum(map(len, results.values())) == before:
            raise ModelFileError(f"it is damaged: {waiting[0][0].name!r} never gets its input.")
    exits = resolve(outputs, final if keras_3 else inner)
    return Model(resolve(inputs, {}), exits, name=part.safe_name)


def _apply(part: Part, args: list[Any], kwargs: dict[str, Any], number: int) -> Any:
    """Call an operation on symbols, and name the layer that this makes."""
    assert part.function
    try:
        result = _checked(part.function(*args, **kwargs))
    except (ValueError, TypeError, AttributeError) as error:
        raise ModelFileError(f"{part.title} cannot be computed: {error}") from None
    if not any(leaves(result)[0] is x for x in leaves([args, kwargs])):
        leaves(result)[0].call.layer.name = part.safe_name + (f".{number}" if number else "")
    return result


def _call(part: Part, x: Any = ..., /, *args: Any, training: Any = None, **kwargs: Any) -> Any:
    """Call a part's layers in turn. Further arguments are for the one that the file describes."""
    part.built = part.built or _layers_for(part, x)
    for layer in part.built:
        is_main = layer is (part.converted.layer if part.converted else part.built[0])
        more, named = (args, kwargs) if is_main else ((), {})
        x = _checked(layer(x, *more, training=training, **named))
    return x


def _layers_for(part: Part, x: Any) -> list[Layer]:
    """Data keeps the file's layout, so a layer for channels first sits between Permutes."""
    if part.kind == "TimeDistributed":
        step = _checked(Input(x.shape[2:], dtype=x.dtype))
        inner = _layers_for(part.children[0][0], step)
        held = inner[0] if len(inner) == 1 else Sequential(inner)
        trainable = part.config.get("trainable", True)
        return [layers.TimeDistributed(held, name=part.safe_name, trainable=trainable)]
    if part.converted is None:
        return [build_model(part, x)]
    layer, after = part.converted.layer, part.converted.after
    if not part.converted.channels_first or x.ndim < 3:
        return [layer, *after]
    space = range(2, x.ndim)
    to_last = layers.Permute((*space, 1), name=f"{layer.name}.channels_last")
    if part.kind == "Flatten" or (
        part.kind.startswith("Global") and not part.config.get("keepdims")
    ):
        return [to_last, layer]
    back = layers.Permute((x.ndim - 1, *range(1, x.ndim - 1)), name=f"{layer.name}.channels_first")
    return [to_last, layer, back, *after]


def _declared(part: Part) -> Any:
    """Return the input shape, with its batch, that a part records."""
    keys = ("build_input_shape", "input_shape") if part.is_model else ()
    shapes = (part.config.get(key) for key in ("batch_shape", "batch_input_shape", *keys))
    return plain(next(filter(None, shapes), None))


def _input(part: Part) -> Symbol:
    dtype = part.config.get("dtype") or "float32"
    dtype = "float32" if "float16" in dtype else dtype
    symbol: Symbol = _checked(Input(batch_shape=_declared(part), dtype=dtype, name=part.safe_name))
    return symbol


def _checked(x: Any) -> Any:
    for symbol in leaves(x):
        if math.prod(filter(None, symbol.shape)) > _MOST_VALUES:
            raise ModelFileError(
                f"{symbol.name!r} has shape {symbol.shape}, and one row may hold at most "
                f"{_MOST_VALUES:,} values."
            )
    return x
