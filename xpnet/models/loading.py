"""Loading a saved model, and Keras's functions for saving and loading."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from xpnet._base.arguments import flag
from xpnet._base.tracebacks import entry_point
from xpnet.backends import BackendLike, get_backend
from xpnet.models.model import Model
from xpnet.network.network import network_of
from xpnet.serialization import files
from xpnet.storage.atomic import PathLike

T = TypeVar("T", bound=Callable[..., Any])

_registered: dict[str, Any] = {}


@entry_point
def load(
    path: PathLike, backend: BackendLike = None, *, custom_objects: files.CustomObjects = None
) -> Model:
    """Return the model that `model.save` wrote, ready to predict or to go on training.

    Nothing that the file names is ever imported, evaluated or unpickled.

    Args:
        path: The file.
        backend: Where the model is to compute. By default that is `xpnet.get_backend()`.
        custom_objects: The classes and functions of your own that the model uses, as a list or as
            a dict by name.
    """
    model = files.load(path, get_backend(backend), custom_objects)
    assert isinstance(model, Model)
    return model


@entry_point
def load_model(
    filepath: PathLike,
    custom_objects: Mapping[str, Any] | None = None,
    compile: bool = True,
    safe_mode: bool = True,
) -> Model:
    """`xpnet.load`, with the arguments of Keras.

    Args:
        filepath: The file.
        custom_objects: Your own classes and functions by name, beside those that are registered.
        compile: Whether to keep the optimizer, the loss and the metrics.
        safe_mode: Either value is safe, as a file holds no code. Functions go in `custom_objects`.
    """
    flag(safe_mode, "safe_mode")
    if not isinstance(custom_objects, Mapping | None):
        raise TypeError("custom_objects is a dict by name, such as {'Scale': Scale}.")
    keep = flag(compile, "compile")
    model = load(filepath, custom_objects={**_registered, **(custom_objects or {})})
    if not keep:
        network = network_of(model)
        network.configure(None, None, network.cache.jit)
    return model


@entry_point
def save_model(
    model: Model,
    filepath: PathLike,
    overwrite: bool | None = None,
    *,
    include_optimizer: bool = True,
) -> None:
    """`model.save`, as a function.

    Args:
        model: The model to save.
        filepath: The file.
        overwrite: By default only an empty file, or one that xpnet wrote, is replaced. `True`
            replaces any, and `False` none.
        include_optimizer: Whether to save the optimizer's state.
    """
    model.save(filepath, include_optimizer=include_optimizer, overwrite=overwrite)


def register_keras_serializable(
    package: str = "Custom", name: str | None = None
) -> Callable[[T], T]:
    """Make a decorator that spares `load_model` a class or function in `custom_objects`.

    Args:
        package: Accepted for Keras's sake. Files know a class or a function by its own name.
        name: Accepted for the same reason.
    """
    if not isinstance(package, str):
        raise TypeError("Write @register_keras_serializable(), with the brackets.")

    def register(thing: T) -> T:
        _registered[thing.__name__] = thing
        return thing

    return register
