"""Finding each function's machine code: in memory, or else on disk, or else by compiling it.

A function is named by the hash of its text. Those that a program lacks are compiled as one module,
since starting LLVM takes as long as a small function does. They never call each other by name, so
a function's code does not depend on its company.
"""

import weakref
from collections.abc import Iterable, Mapping, Sequence

from xpnet._base.locks import fork_safe_lock
from xpnet.compiler.cpu import code_files, native
from xpnet.compiler.cpu.ir import Function
from xpnet.compiler.cpu.native import Library
from xpnet.compiler.cpu.target import Target

_SPARE_BYTES = 2**24  # Of the libraries used last, which stay even if no program needs them.

_lock = fork_safe_lock()  # Taken before the lock of `native`, never after.
_loaded: "weakref.WeakValueDictionary[str, Library]" = weakref.WeakValueDictionary()
_recent: dict[Library, None] = {}  # Oldest first.


def module_text(functions: Mapping[str, Function], target: Target) -> str:
    """Return a module that defines each function under its name."""
    declarations = dict.fromkeys(line for each in functions.values() for line in each.declarations)
    definitions = [f"define void @{name}{each.text()}" for name, each in functions.items()]
    return "\n".join([*declarations, *definitions, _attributes(target)])


def _attributes(target: Target) -> str:
    bits = 8 * target.vector_bytes
    widths = f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
    tuning = f' "tune-cpu"="{target.tuning}"' if target.tuning else ""
    return f'attributes #0 = {{ nounwind "no-jump-tables"="true" {widths}{tuning} }}'


def load_module(text: str, target: Target) -> Library:
    """Load a whole module, whose functions have names of their own."""
    name = code_files.name_of(text, target)
    if stored := code_files.read(name):
        return Library(stored[1], target)
    code_files.write([name], code := native.object_code(text, target))
    return Library(code, target)


class Code:
    """The `addresses` of some functions, which hold for as long as their `libraries` live.

    `nbytes` counts the libraries that had to be loaded for them.
    """

    def __init__(self, functions: Sequence[Function], target: Target) -> None:
        attributes = _attributes(target)
        names = [code_files.name_of(each.text() + attributes, target) for each in functions]
        self.nbytes, self._target = 0, target
        with _lock:
            found = {name: library for name in names if (library := _loaded.get(name))}
            for name in dict.fromkeys(names):
                if name not in found and (stored := code_files.read(name)):
                    found = self._load(*stored) | found
            if new := {n: each for n, each in zip(names, functions, strict=True) if n not in found}:
                code = native.object_code(module_text(new, target), target)
                code_files.write(list(new), code)
                found |= self._load(new, code)
            self.libraries = list(dict.fromkeys(found[name] for name in names))
            _keep(self.libraries)
        self.addresses = [found[name].address(name) for name in names]

    def _load(self, names: Iterable[str], code: bytes) -> dict[str, Library]:
        library = Library(code, self._target)
        self.nbytes += library.nbytes
        for name in names:
            _loaded.setdefault(name, library)
        return dict.fromkeys(names, library)


def _keep(libraries: Iterable[Library]) -> None:
    for library in libraries:
        _recent.pop(library, None)
        _recent[library] = None
    total = sum(library.nbytes for library in _recent)
    while total > _SPARE_BYTES:
        total -= (oldest := next(iter(_recent))).nbytes
        del _recent[oldest]
