"""Adding up many floats in C without losing their digits."""

import contextlib
from collections.abc import Callable, Iterator

from xpnet.graph.long_sums import LONGEST_RUN
from xpnet.graph.nodes import DType
from xpnet.interop.c.code import Code
from xpnet.interop.c.expressions import c_type


@contextlib.contextmanager
def in_runs(code: Code, total: str, dtype: DType, terms: int) -> Iterator[Callable[[], None]]:
    """Enclose the loops that add `terms` to the variable `total`. Call what this yields after each.

    A long float sum is set aside after each run of terms. That spares small chips from adding each
    term in `double`, which they do in software.
    """
    if dtype.kind != "f" or terms <= 4 * LONGEST_RUN:
        yield lambda: None
        return
    earlier, run = f"{total}_earlier", f"{total}_run"
    kind = c_type(dtype) if terms <= 4 * LONGEST_RUN**2 else "double"

    def count_term() -> None:
        with code.block(f"if (++{run} == {LONGEST_RUN})"):
            code.add(f"{earlier} += ({kind}){total};")
            code.assign(total, "0")
            code.assign(run, "0")

    code.assign(f"{kind} {earlier}", "0")
    code.assign(f"int32_t {run}", "0")
    yield count_term
    code.add(f"{total} += ({c_type(dtype)}){earlier};")
