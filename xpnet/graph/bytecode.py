"""What a function's bytecode says about the values that it can read.

Each mention of a name comes with a *path*: the attributes and constant keys that follow it. For
`settings.loss["alpha"]` that is `("loss", Key("alpha"))`. An empty path means that anything may
happen to the value.
"""

import collections
import dis
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple, TypeAlias


class Key(NamedTuple):
    """A subscript with a constant."""

    key: Any


Path: TypeAlias = tuple[str | Key, ...]
Mentions: TypeAlias = dict[str, set[Path]]

_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME")
_VARIABLES = (*_GLOBALS, "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_FILLERS = ("EXTENDED_ARG", "NOP", "PRECALL", "PUSH_NULL")
_STORES = ("STORE_GLOBAL", "STORE_ATTR", "STORE_SUBSCR")
_CHANGING = {"next", "pop", "popleft", "setattr", "time", "perf_counter", "now", "uuid4", "random"}
_BY_NAME = {"getattr", "hasattr"}
_NAMESPACES = ("xp", "np", "xpnet")  # As in `getattr(xp, self.activation)`.
_WHOLESALE = {"vars", "__dict__", "asdict", "astuple", "attrgetter", "methodcaller", "model_dump"}


def _mentions() -> Mentions:
    return collections.defaultdict(set)


@dataclass
class Names:
    """The names in one function, and in the functions that it defines."""

    globals: Mentions = field(default_factory=_mentions)
    cells: Mentions = field(default_factory=_mentions)
    attributes: Mentions = field(default_factory=_mentions)
    imports: set[str] = field(default_factory=set)
    stored: set[str | None] = field(default_factory=set)
    """The names that it assigns to. `None` stands for any item of a list or a dict."""
    used: set[Any] = field(default_factory=set)
    """The names and keys that it reads, other than to update them, as in `self.calls += 1`."""
    passes_self: bool = False
    """Whether it does more with `self` than take its attributes."""
    has_effects: bool = False
    """Whether it may change something, or ask for something that changes by itself."""
    any_attribute: bool = False
    """Whether it may read attributes that it does not spell out."""


@functools.lru_cache(maxsize=2048)
def names_in(code: CodeType, skipped: frozenset[CodeType] = frozenset()) -> Names:
    """Read a function's bytecode, without the `skipped` functions that it defines."""
    names, pending = Names(), [code]
    while pending:
        if (each := pending.pop()) in skipped:
            continue
        pending += [constant for constant in each.co_consts if isinstance(constant, CodeType)]
        instructions = [i for i in dis.get_instructions(each) if i.opname not in _FILLERS]
        _read_stores(instructions, code.co_freevars, names)
        _read_loads(instructions, names)
        if "globals" in each.co_names:
            for text in (constant for constant in each.co_consts if isinstance(constant, str)):
                names.globals[text].add(())
    return names


def _read_stores(code: Sequence[dis.Instruction], outer: Sequence[str], names: Names) -> None:
    stores = {
        (each.argval, _line(each))
        for each in code
        if each.opname in _STORES or (each.opname == "STORE_DEREF" and each.argval in outer)
    }
    names.stored.update(name for name, _ in stores)
    names.has_effects |= bool(stores)
    for each in code:
        if each.opname in (*_VARIABLES, *_ATTRIBUTES) and (each.argval, _line(each)) not in stores:
            names.used.add(each.argval)


def _read_loads(code: Sequence[dis.Instruction], names: Names) -> None:
    for at, each in enumerate(code):
        if each.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "STORE_FAST_LOAD")):
            *first, last = each.argval if isinstance(each.argval, tuple) else [each.argval]
            dotted = "ATTR" in code[at + 1].opname or code[at + 1].opname in ("LOAD_METHOD", "COPY")
            names.passes_self |= "self" in first or (last == "self" and not dotted)
        if each.opname == "IMPORT_NAME":
            names.imports.add(each.argval)
        elif each.opname == "MATCH_CLASS":
            names.any_attribute = True
        elif each.opname in (*_VARIABLES, *_ATTRIBUTES):
            kind = names.cells if each.opname in _VARIABLES else names.attributes
            kind = names.globals if each.opname in _GLOBALS else kind
            path, end = _path(code, at + 1)
            kind[each.argval].add((*path, "__len__") if _is_measured(code, at, end) else path)
            names.used.update(step.key for step in path if isinstance(step, Key))
            names.has_effects |= each.argval in _CHANGING
            if each.argval in _BY_NAME and (name := _spelled_attribute(code, at)):
                names.attributes[name].add(())
            elif each.argval in _BY_NAME:
                names.any_attribute |= code[at + 1].argval not in _NAMESPACES
            elif each.argval in _WHOLESALE:
                names.any_attribute = True


def _line(instruction: dis.Instruction) -> int | None:
    return instruction.positions and instruction.positions.lineno


def _is_key(code: Sequence[dis.Instruction], at: int) -> bool:
    """Match a subscript with a constant."""
    constant = code[at].opname in _CONSTANTS and isinstance(code[at].argval, str | int)
    return constant and (code[at + 1].opname == "BINARY_SUBSCR" or code[at + 1].argrepr == "[]")


def _last_arguments(code: Sequence[dis.Instruction], at: int) -> str | None:
    """Match the end of a call: a constant name, with or without a constant default."""
    if code[at].opname != "LOAD_CONST" or not isinstance(name := code[at].argval, str):
        return None
    return name if code[at + 1 + (code[at + 1].opname in _CONSTANTS)].opname == "CALL" else None


def _path(code: Sequence[dis.Instruction], at: int) -> tuple[Path, int]:
    """Return the path that starts at an instruction, and where it ends."""
    path: list[str | Key] = []
    while True:
        if code[at].opname in ("LOAD_ATTR", "LOAD_METHOD"):
            path.append(code[at].argval)
            at += 1
        elif _is_key(code, at):
            path.append(Key(code[at].argval))
            at += 2
        elif path[-1:] == ["get"] and (key := _last_arguments(code, at)):
            return (*path, Key(key)), at
        else:
            return tuple(path), at


def _is_measured(code: Sequence[dis.Instruction], at: int, end: int) -> bool:
    """Match `len(owner.path)`, in which the instruction `at` is a part."""
    while at and (code[at].opname == "LOAD_ATTR" or _is_key(code, at) or _is_key(code, at - 1)):
        at -= 1
    called = code[at - 1].opname == "LOAD_GLOBAL" and code[at - 1].argval == "len"
    return called and code[end].opname == "CALL" and code[end].arg == 1


def _spelled_attribute(code: Sequence[dis.Instruction], at: int) -> str | None:
    """Match `getattr(owner.path, "name")`, with or without a constant default."""
    if not code[at + 1].opname.startswith("LOAD_"):
        return None
    return _last_arguments(code, _path(code, at + 2)[1])
