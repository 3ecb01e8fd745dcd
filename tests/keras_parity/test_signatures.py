"""The name, position and default of every argument, for every name that we share with Keras."""

import inspect

import numpy as np
import pytest

import xpnet
from keras_parity.manual import PAGE, SIGNATURE_ROWS
from keras_parity.names import SHARED, Shared, arguments, signature

EMPTY = inspect.Parameter.empty

# What lets a call get as far as the argument that it should refuse.
REQUIRED = {
    "activation": "relu",
    "boundaries": [1],
    "cell": xpnet.layers.GRUCell(1),
    "cells": [xpnet.layers.GRUCell(1)],
    "dims": (1,),
    "function": abs,
    "inputs": [np.ones((1, 2))] * 2,
    "layer": xpnet.layers.GRU(1),
    "target_shape": (1,),
    "values": [0.2, 0.1],
    "y_pred": np.full((1, 2), 0.5),
    "y_true": np.array([[0.0, 1.0]]),
    **dict.fromkeys(["factor", "height_factor", "rate", "width_factor"], 0.5),
}


def positional(thing):
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return [p.name for p in signature(thing) if p.kind in kinds]


def takes(thing, kind):
    return any(p.kind is kind for p in signature(thing))


def plain(name, default):
    """Give one spelling to defaults that mean the same."""
    if isinstance(default, tuple | list) and len(set(default)) < 2:
        return plain(name, default[0]) if default else None
    if name == "dtype" and default == "float32":
        return None
    return default.lower() if isinstance(default, str) else default


def call(thing, **options):
    own = {p.name for p in signature(thing)}
    needed = [p.name for p in arguments(thing).values() if p.default is EMPTY and p.name in own]
    return thing(**{each: REQUIRED.get(each, 1) for each in needed} | options)


def default(thing, name):
    """Return an argument's default. That of a class's `name` is the one that an object gets."""
    if name == "name" and inspect.isclass(thing) and arguments(thing)[name].default is None:
        return call(thing).name
    return arguments(thing)[name].default


def refuses(thing, name):
    """Tell whether a keyword that is not in the signature raises an error that names it."""
    if not takes(thing, inspect.Parameter.VAR_KEYWORD):
        return True
    try:
        call(thing, **{name: object()})
    except (TypeError, ValueError) as error:
        return name in str(error)
    return False


def differences(shared):
    """Return what is different about each of Keras's arguments, by its name."""
    ours, theirs, found = arguments(shared.ours), arguments(shared.theirs), {}
    for name, wanted in theirs.items():
        if name not in ours:
            if not refuses(shared.ours, name):
                found[name] = "is not refused"
        elif wanted.default is not EMPTY and (name, wanted.default) != ("name", None):
            mine = default(shared.ours, name)
            if plain(name, mine) != plain(name, wanted.default):
                found[name] = f"defaults to {mine!r}, not {wanted.default!r}"
    for name, parameter in ours.items():
        if name in theirs and parameter.kind is parameter.POSITIONAL_ONLY is not theirs[name].kind:
            found[name] = "cannot be given by keyword"
    places = positional(shared.ours)
    if takes(shared.ours, inspect.Parameter.VAR_POSITIONAL):
        places += ["*args"] * len(theirs)
    for mine, name in zip(places, positional(shared.theirs), strict=False):
        if mine != name:
            found[name] = f"is taken for {mine} by position"
    return found


def listed(shared):
    mentions = (mention for row in SIGNATURE_ROWS for mention in row.mentions)
    return {name for each in mentions if shared.matches(each.name) for name in each.arguments}


@pytest.mark.parametrize("shared", SHARED, ids=str)
def test_arguments_differ_only_as_the_manual_says(shared):
    assert callable(shared.ours)
    found, allowed = differences(shared), listed(shared) & set(arguments(shared.theirs))
    unlisted = [f"{shared}({name}) {how}" for name, how in found.items() if name not in allowed]
    assert not unlisted, f"Follow Keras, or add a row to {PAGE.name}: {unlisted}"
    assert not allowed - set(found), f"{PAGE.name} lists a difference that is gone."


@pytest.mark.parametrize("row", SIGNATURE_ROWS, ids=str)
def test_a_row_names_arguments_of_shared_names(row):
    assert row.mentions
    for mention in row.mentions:
        named = [each for each in SHARED if each.matches(mention.name)]
        assert mention.arguments
        assert mention.arguments <= {name for each in named for name in arguments(each.theirs)}


def test_the_walk_reaches_modules_aliases_and_methods():
    paths = {path for each in SHARED for path in each.paths}
    assert paths >= {
        *("Input", "Model.fit", "Sequential.add", "Layer.add_weight", "layers.MaxPool2D"),
        *("layers.Normalization.adapt", "optimizers.schedules.CosineDecay", "ops.matmul"),
        *("optimizers.Optimizer.apply", "datasets.mnist.load_data", "applications.ResNet50"),
    }


@pytest.mark.parametrize(
    ("ours", "wrong"),
    [
        (lambda x, axis=0, keep=False: 0, []),
        (lambda x, *, keep=False: 0, []),
        (lambda x, axis=-1: 0, ["axis"]),
        (lambda x, axis: 0, ["axis"]),
        (lambda x, keep=False: 0, ["axis"]),
        (lambda x, /, axis=0: 0, ["x"]),
        (lambda x, axis=0, **ignored: 0, ["keep"]),
        (lambda x, axis=0, *ignored: 0, ["keep"]),
        (lambda x, **options: xpnet.layers.Identity(**options), []),
    ],
)
def test_each_kind_of_difference_is_found(ours, wrong):
    assert list(differences(Shared(("f",), ours, lambda x, axis=0, keep=False: 0))) == wrong
