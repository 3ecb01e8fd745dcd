"""Whole models in one file."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from xpnet.backends import Backend
from xpnet.compiler import choose_engine
from xpnet.errors import CompileError, ModelFileError, SaveError
from xpnet.layers import Layer
from xpnet.network.network import is_model, network_of
from xpnet.serialization.faults import reason, refusing
from xpnet.serialization.reader import Reader
from xpnet.serialization.state import layers_of
from xpnet.serialization.verify import differences
from xpnet.serialization.weights import listing
from xpnet.serialization.writer import Writer
from xpnet.storage import read_tensors, write_tensors
from xpnet.storage.atomic import PathLike
from xpnet.storage.values import own_name

CustomObjects: TypeAlias = Mapping[str, Any] | Iterable[Any] | None

_WAY_OUT = "model.save_weights(path) works for any model."


def save(model: Layer, path: PathLike, include_optimizer: bool, partial: bool) -> None:
    """Write a model, once it is known that the file will load as the same model."""
    writer, document = describe(model, include_optimizer)
    if writer.lacking and not partial:
        raise SaveError(
            f"A file cannot hold the data in {_explained(writer.lacking, writer.places)}. Keep its "
            "numbers in a layer's arrays or weights. Or keep it yourself, save with partial=True, "
            f"and pass it to xpnet.load in custom_objects, as a dict by name. {_WAY_OUT}"
        )
    write_tensors(path, writer.arrays, document, kind="model")


def describe(model: Layer, include_optimizer: bool) -> tuple[Writer, dict[str, Any]]:
    """Return a file's document, and the writer that holds its arrays.

    The model is rebuilt from it on trial. Attributes that come out differently are then written
    out in full, until none does.
    """
    forced: set[tuple[int, str]] = set()
    while True:
        writer = Writer(forced)
        document = _document(model, writer, include_optimizer)
        if not (wrong := _try_out(model, writer, document)):
            return writer, document | listing(model, writer.variables)
        forced |= wrong


def _document(model: Layer, writer: Writer, include_optimizer: bool) -> dict[str, Any]:
    try:
        number = writer.write(model, include_optimizer)
    except RecursionError:
        raise SaveError(f"Cannot save {model!r}: a value holds itself. {_WAY_OUT}") from None
    except SaveError as error:
        raise SaveError(f"{error} {_WAY_OUT}") from None
    keys = writer.variables
    return {
        "model": number,
        "steps": writer.steps,
        "custom": sorted(writer.custom),
        "places": {k: v for k, v in writer.places.items() if k != own_name(writer.custom[k])},
        "variables": {key: {"name": v.name, "trainable": v.trainable} for v, key in keys.items()},
    }


def _try_out(model: Layer, writer: Writer, document: dict[str, Any]) -> set[tuple[int, str]]:
    """Rebuild the model with blank weights, and return the attributes that come out wrong."""
    trial = Reader(writer.arrays, document, writer.custom)
    try:
        twin = trial.read()
        found = {variable: key for key, variable in trial.variables.items()}
        if len(layers_of(twin)) != len(layers_of(model)) or (
            {found[w] for w in twin.weights} != {writer.variables.get(w) for w in model.weights}
        ):
            raise ModelFileError("its constructors make other layers or weights than it has now.")
    except Exception as error:
        if wrong := differences(writer, trial):
            return wrong
        raise SaveError(
            f"Cannot save {model!r}, as the file would not load: {reason(error)} {_WAY_OUT}"
        ) from error
    return differences(writer, trial)


def load(path: PathLike, backend: Backend, custom_objects: CustomObjects) -> Layer:
    """Return the model in a file."""
    custom = _by_name(custom_objects)
    arrays, document = read_tensors(path, kind="model")
    with refusing(path):
        if missing := [name for name in document["custom"] if name not in custom]:
            raise ModelFileError(_request(missing, document))
        reader = Reader(arrays, document, custom)
        model = reader.read()
        reader.fill()
    settle(model, reader, backend)
    return model


def settle(model: Layer, reader: Reader, backend: Backend) -> None:
    """Move a model that has been read to `backend`, where it compiles only if that is possible."""
    for variable in reader.variables.values():
        variable.move(backend)
    network_of(model).move(backend)
    for network in map(network_of, filter(is_model, layers_of(model))):
        if network.cache.jit is True:
            try:
                choose_engine(backend, True)
            except CompileError:
                network.configure(network.optimizer, network.settings, "auto")


def _request(missing: list[str], document: dict[str, Any]) -> str:
    """Say what `custom_objects` lacks."""
    if not all(name.isidentifier() for name in missing):
        return "it names code by something other than a plain name."
    places = document.get("places", {})
    listed = f"[{', '.join(missing)}]"
    if places.keys() & missing:
        listed = "{" + ", ".join(f"{name!r}: ..." for name in missing) + "}"
    return (
        f"it uses {_explained(missing, places)}, which xpnet does not define. Pass "
        f"custom_objects={listed} to xpnet.load."
    )


def _explained(names: list[str], places: Mapping[str, str]) -> str:
    return ", ".join(f"{name} ({places[name]})" if name in places else name for name in names)


def _by_name(given: CustomObjects) -> Mapping[str, Any]:
    if isinstance(given, Mapping):
        return given
    things: list[Any] = [given] if callable(given) else list(given or ())
    named: dict[str, Any] = {}
    for thing in things:
        if not (name := own_name(thing)) or named.setdefault(name, thing) is not thing:
            raise TypeError(
                "A list of custom_objects holds classes and functions with names of their own, "
                f"such as [MyLayer], and not {thing!r}. Pass a dict by the file's names."
            )
    return named
