"""Keras's configs: an object as its class's name and its constructor's arguments.

Files do not use them. They serve `get_config` methods, which copy an object inside one program.
"""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any, Self

from xpnet._base.arguments import suggestion
from xpnet.storage.composites import is_ours
from xpnet.storage.recorded import Recorded, record_of


def given_arguments(thing: Recorded) -> dict[str, Any]:
    """Return the arguments that an object was made with by name, defaults included."""
    record = record_of(thing)
    bound = inspect.signature(type(thing)).bind_partial(*record.args)
    bound.apply_defaults()
    parameters = bound.signature.parameters
    named = {
        name: value
        for name, value in bound.arguments.items()
        if parameters[name].kind
        not in (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
    }
    return named | record.kwargs


class Configurable(Recorded):
    """An object that can describe itself, and be made again from that description."""

    def get_config(self) -> dict[str, Any]:
        """Return the constructor's arguments, each with the present value of its attribute."""
        return {name: vars(self).get(name, value) for name, value in given_arguments(self).items()}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Make a new object.

        Args:
            config: What `get_config` returned.
        """
        return cls(**config)


def serialize(thing: Any) -> Any:
    """Describe an object as `{"class_name": ..., "config": ...}`, for `deserialize` or `get`.

    Args:
        thing: An object with a `get_config`. A function, a name or `None` is returned as it is.
    """
    if isinstance(thing, type) or not hasattr(thing, "get_config"):
        return thing
    return {"class_name": type(thing).__name__, "config": thing.get_config()}


def from_description(base: type, description: Any, custom: Mapping[str, Any] | None = None) -> Any:
    """Make what `serialize` described. Its class is in `custom`, or derives from `base`.

    No module is imported. A name is looked up in `custom`, and all else is returned as it is.
    """
    if isinstance(description, str):
        return (custom or {}).get(description, description)
    if not isinstance(description, Mapping):
        return description
    if "class_name" not in description:
        raise ValueError(f"A dict must be one that `serialize` returned, not {description!r}.")
    # A notebook may define a class again, and the latest one counts. The importers have layers
    # named like public ones, which those beside the base outrank.
    home = base.__module__.rpartition(".")[0]
    kinds = sorted(_subclasses(base), key=lambda k: (is_ours(k), k.__module__.startswith(home)))
    known = {kind.__name__: kind for kind in kinds} | dict(custom or {})
    if (name := description["class_name"]) not in known:
        raise ValueError(
            f"There is no {base.__name__} called {name!r}.{suggestion(str(name), known)} "
            "Pass a class of your own in custom_objects."
        )
    kind, config = known[name], dict(description.get("config", {}))
    return getattr(kind, "from_config", lambda settings: kind(**settings))(config)


def _subclasses(base: type) -> Iterator[type]:
    kind: type
    for kind in base.__subclasses__():
        yield kind
        yield from _subclasses(kind)
