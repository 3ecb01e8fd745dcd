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
from xpnet.storage.tensors import VERSION


def reduce_model(model: Layer, history: object) -> tuple[Any, ...]:
    """Return what `__reduce__` should. Pickle itself sees to the user's classes and functions."""
    writer, document = describe(model, include_optimizer=True)
    content = {
        "version": VERSION,
        "document": json.dumps(document),
        "arrays": writer.arrays,
        "custom": writer.custom,
        "backend": network_of(model).backend,
        "objects": {n: slot_of(writer.described[key]) for key, n in writer.numbers.items()},
        "variables": {key: slot_of(variable) for variable, key in writer.variables.items()},
    }
    if isinstance(history, History):
        content["history"] = dict(history.history), history.epoch
    return restore_model, (content,)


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
        curves, history.epoch = content["history"]
        history.history.update(curves)
    return model
