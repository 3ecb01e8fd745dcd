"""Pickling a model as the content of its file, so that a later xpnet can read the pickle.

Such a pickle names `restore_model`, which has to keep its name, its place and its arguments.
"""

import json
from typing import Any

from xpnet._base.pickling import slot_of
from xpnet.backends import NUMPY
from xpnet.callbacks import History
from xpnet.errors import ModelFileError
from xpnet.layers import Layer
from xpnet.network.network import network_of
from xpnet.serialization.files import describe, settle
from xpnet.serialization.reader import Reader
from xpnet.storage.recorded import saved_attributes
from xpnet.storage.tensors import VERSION


def reduce_model(model: Layer) -> tuple[Any, ...]:
    """Return what `__reduce__` should. Pickle itself sees to the user's classes and functions."""
    writer, document = describe(model, include_optimizer=True)
    content: dict[str, Any] = {
        "version": VERSION,
        "document": json.dumps(document),
        "arrays": writer.arrays,
        "custom": writer.custom,
        "backend": network_of(model).backend,
        "objects": {n: slot_of(writer.described[key]) for key, n in writer.numbers.items()},
        "variables": {key: slot_of(variable) for variable, key in writer.variables.items()},
    }
    # What no file holds is left to pickle, as the model's state.
    saved = saved_attributes(model).keys() | {"name", "built"}
    rest = {k: v for k, v in vars(model).items() if k not in saved and not _is_mangled(model, k)}
    if type(history := rest.get("history")) is History:
        content["history"] = rest.pop("history").__getstate__()
        content["history"]["history"] = dict(history.history)
    if network_of(model).settings is None:
        content["optimizer"] = network_of(model).optimizer
    return restore_model, (content,), rest or None


def _is_mangled(model: Layer, name: str) -> bool:
    """Tell the private attributes of xpnet's classes from the user's."""
    return name.startswith(("_xpnet", *(f"_{base.__name__}__" for base in type(model).__mro__)))


def restore_model(content: dict[str, Any]) -> Layer:
    """Rebuild a model, around whatever of it the same pickle has restored already."""
    if content["version"] != VERSION:
        raise ModelFileError(
            f"The pickle has format version {content['version']!r}, and this xpnet reads up to "
            f"version {VERSION}. Upgrade xpnet."
        )
    # Unpickled arrays may be read-only or out of line, and Variables take these over.
    arrays = {name: NUMPY.allocate(array, array.dtype) for name, array in content["arrays"].items()}
    reader = Reader(arrays, json.loads(content["document"]), content["custom"])
    objects, variables = content["objects"], content["variables"]
    reader.reuse(
        *({k: slot[0] for k, slot in each.items() if slot} for each in (objects, variables))
    )
    model = reader.read()
    reader.fill()
    settle(model, reader, content["backend"])
    for number, slot in objects.items():
        slot.append(reader.made[number])
    for key, slot in variables.items():
        slot.append(reader.variables[key])
    if "history" in content:
        history = vars(model)["history"] = History()
        history.history.update(content["history"].pop("history"))
        vars(history).update(content["history"])
    if content.get("optimizer") is not None:
        network_of(model).optimizer = content["optimizer"]
    return model
