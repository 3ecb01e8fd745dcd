"""Writing the body of a C function."""

import contextlib
import re
import textwrap
from collections.abc import Iterator, Sequence

from xpnet.interop.c.expressions import bare


class Code:
    """Lines of C, indented by the blocks around them."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth = 1

    def add(self, statement: str) -> None:
        indent = "    " * self._depth
        lines = textwrap.wrap(
            re.sub(r"\[.*?\]", lambda index: index[0].replace(" ", "\0"), statement),
            100,
            initial_indent=indent,
            subsequent_indent=indent + "    ",
            break_long_words=False,
            break_on_hyphens=False,
        )
        self.lines += [line.replace("\0", " ") for line in lines]  # Indices stay in one piece.

    def assign(self, target: str, expression: str) -> None:
        self.add(f"{target} = {bare(expression)};")

    @contextlib.contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.add(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.add("}")

    @contextlib.contextmanager
    def loops(self, names: Sequence[str], lengths: Sequence[int]) -> Iterator[list[str]]:
        """Nest a loop for each length above 1. Yield each one's variable, or else "0"."""
        pairs = list(zip(names, lengths, strict=True))
        with contextlib.ExitStack() as stack:
            for name, length in pairs:
                if length > 1:
                    head = f"for (int32_t {name} = 0; {name} < {length}; {name}++)"
                    stack.enter_context(self.block(head))
            yield [name if length > 1 else "0" for name, length in pairs]


def numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}{number}" for number in range(count)]
