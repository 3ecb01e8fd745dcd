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
    tested: set[str] = field(default_factory=set)
    """Those on a line that compares, branches or divides with a remainder."""
    has_effects: bool = False
    """Whether it may change something, or ask for something that changes by itself."""
    any_attribute: bool = False
    """Whether it may read attributes that it does not spell out."""


@functools.lru_cache(maxsize=2048)
def names_in(code: CodeType) -> Names:
    """Read a function's bytecode."""
    names, pending = Names(), [code]
    while pending:
        each = pending.pop()
        pending += [constant for constant in each.co_consts if isinstance(constant, CodeType)]
        instructions = [i for i in dis.get_instructions(each) if i.opname not in _FILLERS]
        _read(instructions, code.co_freevars, names)
    return names


def _read(code: Sequence[dis.Instruction], outer: Sequence[str], names: Names) -> None:
    testing = {_line(each) for each in code if _tests(each)}
    for at, each in enumerate(code):
        if each.opname in _STORES or (each.opname == "STORE_DEREF" and each.argval in outer):
            names.has_effects = True
        elif each.opname == "IMPORT_NAME":
            names.imports.add(each.argval)
        elif each.opname == "MATCH_CLASS":
            names.any_attribute = True
        elif each.opname in (*_VARIABLES, *_ATTRIBUTES):
            kind = names.cells if each.opname in _VARIABLES else names.attributes
            kind = names.globals if each.opname in _GLOBALS else kind
            path, end = _path(code, at + 1)
            kind[each.argval].add(path or (("__len__",) if _is_measured(code, at, end) else ()))
            names.has_effects |= each.argval in _CHANGING
            if _line(each) in testing:
                names.tested.add(each.argval)
                names.tested.update(step.key for step in path if isinstance(step, Key))
            if each.argval in _BY_NAME and (name := _spelled_attribute(code, at)):
                names.attributes[name].add(())
            elif each.argval in _BY_NAME or each.argval in _WHOLESALE:
                names.any_attribute = True


def _line(instruction: dis.Instruction) -> int | None:
    return instruction.positions and instruction.positions.lineno


def _tests(instruction: dis.Instruction) -> bool:
    name = instruction.opname
    return name in ("COMPARE_OP", "CONTAINS_OP") or "_IF_" in name or (
        name == "BINARY_OP" and instruction.argrepr in ("%", "//")
    )  # fmt: skip


def _path(code: Sequence[dis.Instruction], at: int) -> tuple[Path, int]:
    """Return the path that starts at an instruction, and where it ends."""
    path: list[str | Key] = []
    while True:
        if code[at].opname in ("LOAD_ATTR", "LOAD_METHOD"):
            path.append(code[at].argval)
            at += 1
        elif (
            code[at].opname in _CONSTANTS
            and isinstance(code[at].argval, str | int)
            and (code[at + 1].opname == "BINARY_SUBSCR" or code[at + 1].argrepr == "[]")
        ):
            path.append(Key(code[at].argval))
            at += 2
        else:
            return tuple(path), at


def _is_measured(code: Sequence[dis.Instruction], at: int, end: int) -> bool:
    """Match `len(name)` and `len(owner.name)`."""
    while at and code[at].opname == "LOAD_ATTR":
        at -= 1
    called = code[at - 1].opname == "LOAD_GLOBAL" and code[at - 1].argval == "len"
    return called and code[end].opname == "CALL" and code[end].arg == 1


def _spelled_attribute(code: Sequence[dis.Instruction], at: int) -> str | None:
    """Match `getattr(owner.path, "name")`, with or without a constant default."""
    if not code[at + 1].opname.startswith("LOAD_"):
        return None
    _, at = _path(code, at + 2)
    name, following = code[at], code[at + 1 + (code[at + 1].opname in _CONSTANTS)]
    spelled = name.opname == "LOAD_CONST" and isinstance(name.argval, str)
    return name.argval if spelled and following.opname == "CALL" else None
