"""ALL_REDUCE: a stage that calls back to Python, so the step stays one native call."""

import ctypes
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from xpnet.compiler.cpu.stage import Stage
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.kernels import Kernel, View

_STAGE = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_size_t), ctypes.c_int64, ctypes.c_void_p)


def all_reduce(kernel: Kernel, target: Target) -> Iterator[Stage]:
    """Having one chunk, the stage runs on the thread that called the program, as MPI needs."""
    ranks, views = kernel.roots[0].param, (kernel.operands[0], kernel.stores[0][1])

    @functools.lru_cache(2)
    def arrays(*addresses: int) -> list[Any]:
        return list(map(_array_at, addresses, views))

    def run(words: Any, chunk: int, scratch: int) -> None:
        try:
            ranks.all_reduce_into(*arrays(words[0], words[1]))
        except BaseException as error:  # Native code would carry on with what the buffer holds.
            ranks.abort(error)

    stage = Stage(target)
    for view in views:
        stage.pointer(view.buffer)
    stage.callback = _STAGE(run)
    yield stage


def _array_at(address: int, view: View) -> Any:
    memory = (ctypes.c_char * view.buffer.nbytes).from_address(address)
    return np.frombuffer(memoryview(memory), view.buffer.dtype)[view.offset :][: view.elements]
