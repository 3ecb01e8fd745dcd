"""What holds for every public name: docstrings, examples, and room for subclasses."""

import doctest
import inspect
import operator
import re

import numpy as np
import pytest

import xpnet
from sources import ROOT, our_subclasses
from xpnet.callbacks import Callback
from xpnet.storage import Recorded

REFERENCE = "".join(page.read_text() for page in sorted((ROOT.parent / "docs/api").glob("*.md")))


def is_ours(thing):
    return str(getattr(thing, "__module__", "")).startswith("xpnet.")


def public():
    """Yield each class and function that the API reference shows, and the methods they add."""
    for path in re.findall(r"^::: xpnet\.(\S+)", REFERENCE, re.MULTILINE):
        found = operator.attrgetter(path)(xpnet)
        members = [found]
        if inspect.ismodule(found):
            members = [getattr(found, name) for name in getattr(found, "__all__", ())]
        for member in filter(is_ours, filter(callable, members)):
            yield member
            if isinstance(member, type):
                yield from (
                    getattr(member, name)
                    for name, value in vars(member).items()
                    if name[0] != "_"
                    and inspect.isfunction(getattr(value, "__func__", value))
                    and not any(name in vars(base) for base in member.__mro__[1:] if is_ours(base))
                )


def title(thing):
    return getattr(thing, "__qualname__", repr(thing))


PUBLIC = list(dict.fromkeys(public()))


def described(thing):
    """Return the names under `Args:`, also those of a class that the docstring points to."""
    instance = not (isinstance(thing, type) or inspect.isroutine(thing))
    text = inspect.getdoc(thing.__call__ if instance else thing) or ""
    section = "".join(re.findall(r"^Args:\n((?:    .*\n?)+)", text, re.MULTILINE))
    names = set(re.findall(r"^    \**(\w+): \S", section, re.MULTILINE))
    for base in getattr(thing, "__mro__", ())[1:]:
        if f"`{base.__name__}`" in text:
            names |= described(base)
    return names


def test_docstrings_describe_every_argument():
    assert len(PUBLIC) > 300
    lacking = {}
    for thing in PUBLIC:
        if isinstance(thing, type) and thing.__init__ is object.__init__:
            continue
        if missing := {*inspect.signature(thing).parameters} - {"self"} - described(thing):
            lacking[title(thing)] = sorted(missing)
    assert lacking == {}


@pytest.mark.parametrize("thing", [x for x in PUBLIC if ">>>" in (x.__doc__ or "")], ids=title)
def test_examples_give_what_they_show(thing, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    xpnet.seed(0)
    names = {"np": np, "xpnet": xpnet, "__name__": "example"}
    example = doctest.DocTestParser().get_doctest(thing.__doc__, names, title(thing), None, None)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted
    assert not result.failed


def test_classes_that_users_extend_leave_private_names_to_them():
    kinds = [Recorded, Callback, *our_subclasses(Recorded), *our_subclasses(Callback)]
    assert len(kinds) > 150
    taken = {}
    for kind in kinds:
        names = {*vars(kind), *re.findall(r"\bself\.(_\w+)", inspect.getsource(kind))}
        ours = ("__", "_xpnet", "_abc_impl", "_repr_html_", f"_{kind.__name__.lstrip('_')}__")
        if found := sorted(name for name in names if name[0] == "_" and not name.startswith(ours)):
            taken[kind.__name__] = found
    assert taken == {}


def test_no_model_goes_untyped():
    files = ROOT.rglob("*.py")
    assert [
        f.name for f in files if re.search(r"\b(model|network|optimizer): Any\b", f.read_text())
    ] == []
