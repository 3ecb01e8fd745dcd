"""Files call constructors and functions, so their arguments and defaults are part of the format.

Run this file to record additions. It refuses any change that would alter what an old file means.
"""

import importlib
import inspect
import json
from pathlib import Path

import pytest

from sources import our_subclasses
from xpnet.network.compiled_scores import CompiledScores
from xpnet.storage import Recorded, names
from xpnet.storage.tensors import VERSION

RECORD = Path(__file__).parent / "files" / "signatures.json"
PARTS = {*names.CLASS_PARTS, *names.FUNCTION_PARTS}


def parameters(thing):
    signature = inspect.signature(thing)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return [f"{'*, ' * (p.kind is p.KEYWORD_ONLY)}{p}" for p in bare]


def present():
    modules = (importlib.import_module(f"xpnet.{part}") for part in PARTS)
    things = [getattr(module, name) for module in modules for name in module.__all__]
    things += map(names.built_in, [*names.UNLISTED, *names.UNLISTED_FUNCTIONS])
    return {names.name_of(thing): parameters(thing) for thing in things if names.name_of(thing)}


def compatible(old, new):
    """Tell whether every call that `old` took means the same to `new`."""
    before, after = ([p for p in each if not p.startswith("*")] for each in (old, new))
    old, new = ([p.removeprefix("*, ") for p in each] for each in (old, new))
    optional = all("=" in p or p.startswith("**") for p in set(new) - set(old))
    return set(old) <= set(new) and after[: len(before)] == before and optional


def broken(recorded, found):
    return {
        name: (old, found.get(name))
        for name, old in recorded["signatures"].items()
        if recorded["version"] == VERSION and not (name in found and compatible(old, found[name]))
    }


def test_old_files_keep_their_meaning():
    recorded, found = json.loads(RECORD.read_text()), present()
    assert not broken(recorded, found), "Undo this, or raise the version and convert old files."
    assert recorded == {"version": VERSION, "signatures": found}, f"Run python {__file__}"


def test_every_class_that_a_model_can_hold_has_a_name():
    """Those that others derive from are bases, of which no object is made."""
    found = [kind for kind in our_subclasses(Recorded) if not list(our_subclasses(kind))]
    assert len(found) > 100
    assert [kind for kind in found if not names.name_of(kind)] == [CompiledScores]  # Made anew.


@pytest.mark.parametrize(
    ("new", "allowed"),
    [
        (lambda a, b=1, d=0, *, e=0, c=2: 0, True),
        (lambda a, b=1, c=2: 0, True),
        (lambda a, *, b=1, c=2: 0, False),
        (lambda a, b=3, *, c=2: 0, False),
        (lambda a, d=0, b=1, *, c=2: 0, False),
        (lambda a, b=1, *, d=2: 0, False),
        (lambda a, b=1, *, c=2, d: 0, False),
    ],
)
def test_only_new_optional_arguments_are_compatible(new, allowed):
    assert compatible(parameters(lambda a, b=1, *, c=2: 0), parameters(new)) == allowed


if __name__ == "__main__":
    found = present()
    if changes := broken(json.loads(RECORD.read_text()), found):
        raise SystemExit(f"These changes need a new format version: {changes}")
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(found[name])}" for name in sorted(found))
    RECORD.write_text(f'{{"version": {VERSION}, "signatures": {{\n{lines}\n}}}}\n')
