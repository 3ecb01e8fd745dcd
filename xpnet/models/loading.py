"""Loading a saved model under the names that Keras uses."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from xpnet._base.arguments import flag
from xpnet._base.tracebacks import entry_point
from xpnet.models.model import Model
from xpnet.storage.atomic import PathLike

T = TypeVar("T", bound=Callable[..., Any])

_registered: dict[str, Any] = {}


def register_keras_serializable(
    package: str = "Custom", name: str | None = None
) -> Callable[[T], T]:
    """Make a decorator that spares `load_model` a class or function in `custom_objects`.

    Files know it by its own name, whatever `package` and `name` are.
    """
    if not isinstance(package, str):
        raise TypeError("Write @register_keras_serializable(), with the brackets.")

    def register(thing: T) -> T:
        _registered[thing.__name__] = thing
        return thing

    return register


@entry_point
def load_model(
    filepath: PathLike, custom_objects: Mapping[str, Any] | None = None, compile: bool = True
) -> Model:
    """`xpnet.load`, with the arguments of Keras. `compile=False` drops the optimizer and loss."""
    from xpnet.saving import load  # It builds on models, as all of saving does.

    if not isinstance(custom_objects, Mapping | None):
        raise TypeError("custom_objects is a dict by name, such as {'Scale': Scale}.")
    keep = flag(compile, "compile")
    model = load(filepath, custom_objects={**_registered, **(custom_objects or {})})
    if not keep:
        model.optimizer = model._settings = model._ready = None
    return model
