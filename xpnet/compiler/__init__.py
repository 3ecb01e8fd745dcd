"""Turning a graph into a program: compiled where that is possible and wanted."""

import functools
from typing import Literal, TypeAlias

from xpnet.backends import Backend
from xpnet.errors import CompileError
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.nodes import Graph
from xpnet.graph.program import Program

Jit: TypeAlias = bool | Literal["auto"]


def choose_engine(backend: Backend, jit: Jit) -> type[Program]:
    """Return the engine for a backend: `False` interprets, `True` compiles or raises."""
    if not (jit is True or jit is False or jit == "auto"):
        raise ValueError(f"jit must be True, False or 'auto', not {jit!r}.")
    # The CUDA compiler has not passed ci/gpu on real hardware, so it has to be asked for.
    if jit is True or (jit == "auto" and backend.name != "cupy"):
        try:
            return _compiler(backend)
        except CompileError:
            if jit is True:
                raise
    return Interpreter


def build_program(graph: Graph, backend: Backend, jit: Jit = "auto") -> Program:
    """Make `graph` ready to run."""
    return choose_engine(backend, jit)(graph, backend)


@functools.cache
def _cpu_compiler() -> type[Program] | str:
    """Return the CPU engine, or why it cannot run here."""
    try:
        from xpnet.compiler.cpu.native import check_host
        from xpnet.compiler.cpu.program import CpuProgram

        check_host()
    except (ImportError, OSError, CompileError) as error:
        return f"{type(error).__name__}: {error}"
    return CpuProgram


def _compiler(backend: Backend) -> type[Program]:
    if backend.name == "numpy":
        if isinstance(engine := _cpu_compiler(), str):
            raise CompileError(
                f"The CPU compiler needs a working llvmlite ({engine}). Install it, or use "
                "jit='auto' or jit=False, which interpret."
            )
        return engine
    if backend.name == "cupy":
        from xpnet.compiler.cuda.program import CudaProgram

        return CudaProgram
    raise CompileError(
        f"There is no compiler for the {backend.name} backend. Use jit='auto' or jit=False, "
        "which interpret."
    )
