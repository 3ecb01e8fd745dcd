"""A PTX module as C source: its variables, its functions, and their registers and labels."""

import re
from typing import NamedTuple

from emulator import instructions
from emulator.instructions import bits_of, identifier, items, width

_IGNORED = re.compile(
    r"//[^\n]*|/\*.*?\*/|^\s*\.(?:version|target|address_size|loc|file)\b[^\n]*"
    r"|\.pragma[^;]*;",
    re.DOTALL | re.MULTILINE,
)
_FUNCTION = re.compile(
    r"(?:\.\w+\s+)*?\.(?P<kind>entry|func)\s*(?:\((?P<results>[^)]*)\))?\s*(?P<name>[\w$]+)\s*"
    r"(?:\((?P<parameters>[^)]*)\))?(?P<tuning>[^{;]*)(?P<opener>[{;])"
)
_STATEMENT = re.compile(r"\s*(?:(?P<brace>[{}])|(?P<label>[\w$]+):(?!:)|(?P<text>[^;]*);)")
_VARIABLE = re.compile(
    r"(?:\.align\s+(?P<alignment>\d+)\s+)?\.[busf](?P<bits>\d+)\s+"
    r"(?:\.ptr\s+(?:\.global\s+)?(?:\.align\s+\d+\s+)?)?"
    r"(?P<name>[\w$%]+)\s*(?:\[(?P<count>\d*)\])?\s*(?:=\s*(?P<values>.*))?",
    re.DOTALL,
)
_COOPERATION = re.compile(r"\b(?:sync_block|sync_warp|shuffle|ballot|mma_tf32|copy_async)\(")


class Entry(NamedTuple):
    """A kernel, which is `void symbol(void** arguments)` in the C source."""

    symbol: str
    parameter_sizes: list[int]
    most_threads: int


class Variable(NamedTuple):
    name: str
    bits: int
    length: int
    alignment: int
    values: str

    @classmethod
    def parse(cls, text: str) -> "Variable":
        found = _VARIABLE.search(text)
        assert found, text
        numbers = int(found["bits"]), int(found["count"] or 1), int(found["alignment"] or 8)
        return cls(identifier(found["name"]), *numbers, found["values"] or "{0}")

    @property
    def size(self) -> int:
        return self.bits // 8 * self.length

    def storage(self) -> str:
        values = ", ".join(map(bits_of, items(self.values)))
        return f"_Alignas(16) u{self.bits} {self.name}_data[{self.length}] = {{{values}}};"


class Translation:
    """The C `source` for a module, and what a launch needs to know."""

    def __init__(self, ptx: str) -> None:
        self.entries: dict[str, Entry] = {}
        self.shared_bytes = 0
        """Of the variables in shared memory. A launch's own bytes follow them."""
        self._text, self._at = _IGNORED.sub("", ptx).strip(), 0
        self._globals: list[str] = []
        self._lines: list[str] = []
        while self._at < len(self._text):
            self._read_definition()
        self.shared_bytes += -self.shared_bytes % 16
        code = "\n".join([*self._globals, *self._lines])
        self.source = f'#include "machine.h"\n#define DYNAMIC_SHARED {self.shared_bytes}\n{code}\n'
        self.threads_cooperate = bool(_COOPERATION.search(code))

    def _read_definition(self) -> None:
        if self._text[self._at].isspace():
            self._at += 1
        elif found := _FUNCTION.match(self._text, self._at):
            self._at = found.end()
            self._declare_function(found)
            if found["opener"] == "{":
                self._read_body()
        else:
            self._declare_global(self._next_statement()["text"])

    def _next_statement(self) -> re.Match[str]:
        found = _STATEMENT.match(self._text, self._at)
        assert found, self._text[self._at : self._at + 200]
        self._at = found.end()
        return found

    def _declare_global(self, text: str) -> None:
        variable = Variable.parse(text)
        if ".shared" not in text:
            self._globals.append(f"static {variable.storage()}")
            address = f"((u64){variable.name}_data)"
        elif ".extern" in text:
            address = "DYNAMIC_SHARED"
        else:
            self.shared_bytes += -self.shared_bytes % variable.alignment
            address = str(self.shared_bytes)
            self.shared_bytes += variable.size
        self._globals.append(f"#define {variable.name} {address}")

    def _declare_function(self, found: re.Match[str]) -> None:
        """Each parameter becomes the address of its bytes."""
        listed = f"{found['results'] or ''},{found['parameters'] or ''}"
        parameters = [Variable.parse(text) for text in items(listed)]
        symbol = identifier(found["name"])
        if found["kind"] == "func":
            addresses = ", ".join(f"u64 {parameter.name}" for parameter in parameters)
            self._lines.append(f"static void {symbol}({addresses}) {found['opener']}")
            return
        bound = re.search(r"\.maxntid\s+(\d+)", found["tuning"])
        sizes = [parameter.size for parameter in parameters]
        self.entries[found["name"]] = Entry(symbol, sizes, int(bound[1]) if bound else 1024)
        self._lines.append(f"void {symbol}(void** arguments) {{")
        for number, parameter in enumerate(parameters):
            self._lines.append(f"const u64 {parameter.name} = (u64)arguments[{number}];")

    def _read_body(self) -> None:
        self._lines.append("u64 discarded; u8 carry;")
        depth = 1
        while depth:
            found = self._next_statement()
            if found["brace"]:
                self._lines.append(found["brace"])
                depth += 1 if found["brace"] == "{" else -1
            elif found["label"]:
                self._lines.append(f"{identifier(found['label'])}:;")
            elif text := found["text"].strip():
                self._lines.append(self._statement(text))

    def _statement(self, text: str) -> str:
        if text.startswith(".reg"):
            return _registers(text)
        if text.startswith((".local", ".param")):
            variable = Variable.parse(text)
            return f"{variable.storage()} const u64 {variable.name} = (u64){variable.name}_data;"
        if text.startswith("."):
            self._declare_global(text)
            return ""
        if text.startswith("@"):
            guard, text = text[1:].split(None, 1)
            return f"if ({bits_of(guard)}) {instructions.translate(text)}"
        return instructions.translate(text)


def _registers(declaration: str) -> str:
    """Declare `%r<3>` as the three registers from `%r0` on, and other names as they are."""
    kind, listed = declaration.removeprefix(".reg").strip(". \t").split(None, 1)
    names = []
    for each in items(listed):
        stem, _, count = each.rstrip(">").partition("<")
        names += [f"{stem}{number}" for number in range(int(count))] if count else [stem]
    return f"u{width(kind)} {', '.join(map(identifier, names))};"
