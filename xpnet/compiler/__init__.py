"""Turning a graph into a program: compiled where that is possible and wanted."""

import functools
from typing import Literal, TypeAlias

from xpnet._base.tracebacks import warn
from xpnet.backends import Backend
from xpnet.backends.gpu import CupyBackend
from xpnet.errors import CompileError
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.nodes import Graph
from xpnet.graph.program import Program

Jit: TypeAlias = bool | Literal["auto"]

_warned: set[str] = set()


def choose_engine(backend: Backend, jit: Jit) -> type[Program]:
    """Return the engine for a backend: `False` interprets, `True` compiles or raises."""
    if not (jit is True or jit is False or jit == "auto"):
        raise ValueError(f"jit must be True, False or 'auto', not {jit!r}.")
    if jit:
        try:
            return _compiler(backend)
        except CompileError as error:
            if jit is True:
                raise
            if isinstance(backend, CupyBackend) and str(error) not in _warned:
                warn(f"xpnet interprets, which is slower. {error}")
                _warned.add(str(error))
    return Interpreter


def build_program(graph: Graph, backend: Backend, jit: Jit = "auto") -> Program:
    """Make `graph` ready to run."""
    return choose_engine(backend, jit)(graph, backend)


@functools.cache
def _cpu_compiler() -> type[Program] | str:
    """Return the CPU engine, or why it cannot run here."""
    try:
        from xpnet.compiler.cpu.program import CpuProgram
        from xpnet.compiler.cpu.threads import check_host

        check_host()
    except Exception as error:  # A broken llvmlite can raise anything.
        return f"{type(error).__name__}: {error}"
    return CpuProgram


def _compiler(backend: Backend) -> type[Program]:
    if backend.name == "numpy":
        if isinstance(engine := _cpu_compiler(), str):
            raise CompileError(
                f"The CPU compiler needs a working llvmlite ({engine}). Install or upgrade it if "
                "it exists for this system, or use jit='auto' or jit=False, which interpret."
            )
        return engine
    if isinstance(backend, CupyBackend):
        from xpnet.compiler.cuda.program import CudaProgram
        from xpnet.compiler.cuda.selftest_cache import selftest_failure

        if reason := selftest_failure(backend):
            raise CompileError(reason)
        return CudaProgram
    raise CompileError(
        f"There is no compiler for the {backend.name} backend. Use jit='auto' or jit=False, "
        "which interpret."
    )
