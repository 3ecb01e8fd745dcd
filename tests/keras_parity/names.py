"""Every public name that xpnet shares with the installed Keras, and the arguments of each."""

import dataclasses
import fnmatch
import importlib
import inspect
import os
from inspect import Parameter

import xpnet

os.environ.setdefault("KERAS_BACKEND", "torch")
keras = importlib.import_module("keras")

VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


@dataclasses.dataclass(frozen=True)
class Shared:
    """A class, function or method in both libraries, with each dotted name that leads to it."""

    paths: tuple[str, ...]
    ours: object
    theirs: object

    def __str__(self):
        return self.paths[0]

    @property
    def name(self):
        return self.paths[0].rpartition(".")[2]

    def matches(self, patterns):
        """Tell whether a name ends in one of the patterns, which spaces separate."""
        return any(
            fnmatch.fnmatchcase(f".{path}", f"*.{pattern}")
            for path in self.paths
            for pattern in patterns.split()
        )

    def of(self, library):
        return self.ours if library is xpnet else self.theirs

    @property
    def arguments(self):
        """Name the arguments that both libraries have."""
        return [name for name in arguments(self.theirs) if name in arguments(self.ours)]


def signature(thing):
    """Return the parameters that a caller sees, in order."""
    if inspect.isclass(thing):
        thing = thing.__init__
    if thing is object.__init__:
        return []
    # On JAX alone, Keras's steps take the model's state first.
    state = ["state"] if getattr(thing, "__name__", "").endswith("_step") else []
    return [
        p
        for p in inspect.signature(thing).parameters.values()
        if p.name not in ("self", "cls", *state)
    ]


def arguments(thing):
    """Return the parameters by name, with those that a class passes on to its bases."""
    found = {}
    owners = [c for c in thing.__mro__ if "__init__" in vars(c)] if inspect.isclass(thing) else []
    for owner in owners or [thing]:
        parameters = signature(owner)
        found = {p.name: p for p in parameters if p.kind not in VARIADIC} | found
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):
            break
    return found


def _members(ours, theirs, prefix=""):
    for name in dir(theirs):
        if name[0] != "_" and name != "src" and hasattr(ours, name):
            pair = getattr(ours, name), getattr(theirs, name)
            if inspect.ismodule(pair[1]):
                yield from _members(*pair, f"{prefix}{name}.")
            elif callable(pair[1]):
                yield prefix + name, *pair


def _methods(path, ours, theirs, classes):
    """Yield a class's methods, but not those that it has from a shared base. Models have all."""
    bases = [] if issubclass(theirs, keras.Model) else classes & set(theirs.__mro__[1:])
    for name in dir(theirs):
        wanted = name[0] != "_" or name == "__call__"
        if wanted and not any(name in dir(base) for base in bases) and name in dir(ours):
            pair = getattr(ours, name, None), getattr(theirs, name)
            if all(map(inspect.isroutine, pair)):
                yield f"{path}.{name}", *(getattr(each, "__func__", each) for each in pair)


def _walk():
    found = list(_members(xpnet, keras))
    classes = {theirs for *_, theirs in found if inspect.isclass(theirs)}
    for path, ours, theirs in [each for each in found if each[2] in classes]:
        found += _methods(path, ours, theirs, classes)
    groups = {}
    for path, ours, theirs in found:
        groups.setdefault((ours, theirs), []).append(path)
    for (ours, theirs), paths in groups.items():
        paths.sort(key=lambda path: (not path.endswith(theirs.__name__), path.count("."), path))
        yield Shared(tuple(paths), ours, theirs)


SHARED = sorted(_walk(), key=str)


def subclasses(base):
    """Return the shared classes that derive from a class of Keras's."""
    classes = (each for each in SHARED if inspect.isclass(each.theirs))
    return [each for each in classes if base in each.theirs.__mro__[1:]]
