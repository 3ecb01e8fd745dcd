"""Whole models in one file."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from xpnet.backends import BackendLike, get_backend
from xpnet.compiler import choose_engine
from xpnet.errors import CompileError, ModelFileError, SaveError
from xpnet.models import Model
from xpnet.saving.reader import Reader
from xpnet.saving.refusal import reason, refusing
from xpnet.saving.state import layers_of
from xpnet.saving.weights import listing
from xpnet.saving.writer import Writer
from xpnet.storage import read_tensors, write_tensors
from xpnet.storage.atomic import PathLike
from xpnet.transforms import Programs

CustomObjects: TypeAlias = Mapping[str, Any] | Iterable[Any] | None

_WAY_OUT = "model.save_weights(path) works for any model."


def save(model: Model, path: PathLike, include_optimizer: bool) -> None:
    """Write a model, once it is known that the file will load."""
    writer = Writer()
    try:
        number = writer.write(model, include_optimizer)
    except RecursionError:
        raise SaveError(f"Cannot save {model!r}: a value holds itself. {_WAY_OUT}") from None
    except SaveError as error:
        raise SaveError(f"{error} {_WAY_OUT}") from None
    keys = writer.variables
    document = {
        "model": number,
        "steps": writer.steps,
        "custom": sorted(writer.custom),
        "variables": {key: {"name": v.name, "trainable": v.trainable} for v, key in keys.items()},
    }
    try:
        trial = Reader(writer.arrays, document, writer.custom)
        twin = trial.read()
        found = {variable: key for key, variable in trial.variables.items()}
        if len(layers_of(twin)) != len(layers_of(model)) or (
            {found[w] for w in twin.weights} != {keys.get(w) for w in model.weights}
        ):
            raise ModelFileError("its constructors make other layers or weights than it has now.")
    except Exception as error:
        raise SaveError(
            f"Cannot save {model!r}, as the file would not load: {reason(error)} {_WAY_OUT}"
        ) from error
    write_tensors(path, writer.arrays, document | listing(model, keys), kind="model")


def load(
    path: PathLike, backend: BackendLike = None, *, custom_objects: CustomObjects = None
) -> Model:
    """Return the model that `model.save` wrote, ready to predict or to go on training.

    `custom_objects` holds the classes and functions of your own that the model uses: a list, or a
    dict by name. Nothing that the file names is ever imported, evaluated or unpickled.
    """
    target, custom = get_backend(backend), _by_name(custom_objects)
    arrays, document = read_tensors(path, kind="model")
    with refusing(path):
        if missing := [name for name in document["custom"] if name not in custom]:
            if not all(name.isidentifier() for name in missing):
                raise ModelFileError("it names code by something other than a plain name.")
            raise ModelFileError(
                f"it uses {', '.join(missing)}, which xpnet does not define. Pass "
                f"custom_objects=[{', '.join(missing)}] to xpnet.load."
            )
        reader = Reader(arrays, document, custom)
        model = reader.read()
        reader.fill()
    for variable in reader.variables.values():
        variable.move(target)
    for layer in layers_of(model.to(target)):
        if isinstance(layer, Model) and layer._programs.jit is True:
            try:
                choose_engine(target, True)
            except CompileError:
                layer._programs = Programs()
    return model


def _by_name(given: CustomObjects) -> Mapping[str, Any]:
    if isinstance(given, Mapping):
        return given
    things: list[Any] = [given] if callable(given) else list(given or ())
    if nameless := [thing for thing in things if not hasattr(thing, "__name__")]:
        raise TypeError(
            f"custom_objects holds classes and functions, such as [MyLayer], not {nameless[0]!r}."
        )
    return {thing.__name__: thing for thing in things}
