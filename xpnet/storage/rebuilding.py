"""What is different while a model is rebuilt from a file.

No seed or automatic name is used up and no initializer runs. The file's size limits the memory
and the work that its description may ask for.
"""

import contextlib
import contextvars
import dataclasses
import itertools
import math
import mmap
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from xpnet.backends import NUMPY, Array
from xpnet.errors import ModelFileError
from xpnet.graph import recording
from xpnet.graph.creation import checked_dtype
from xpnet.graph.variable import Variable


@dataclasses.dataclass
class Allowance:
    """The bytes of memory, calls of layers and array operations that a file may still ask for."""

    memory: int
    calls: int
    numbers: Iterator[int] = dataclasses.field(default_factory=itertools.count)

    def __post_init__(self) -> None:
        self.operations = self.memory // 1024 + 5 * self.calls

    def blank(self, shape: tuple[int, ...], dtype: Any, trainable: bool, name: str) -> Variable:
        """Make a Variable of zeros, which take no memory until they are written to."""
        count, dtype = math.prod(map(operator.index, shape)), checked_dtype(dtype)
        size = count * dtype.itemsize
        self.take(size, f"a weight of shape {shape}")
        # np.zeros would write to memory that the process has used before.
        memory = mmap.mmap(-1, size) if size > 2**20 else bytearray(size)
        return holding(np.ndarray(shape, dtype, memory), name, trainable)

    def take(self, size: int, what: str) -> None:
        """Count `size` bytes, before they are allocated."""
        self.memory -= size
        if self.memory < 0:
            raise ModelFileError(f"it asks for {what}, which is far larger than the file.")

    def spend(self, calls: int) -> None:
        """Count calls of layers, before they are traced."""
        self.calls -= calls
        if self.calls < 0:
            raise ModelFileError("its models call one another too many times over.")


def holding(array: Array, name: str, trainable: bool) -> Variable:
    """Make a Variable that takes a NumPy array over, unless engines need an aligned copy."""
    variable = Variable(0, dtype=array.dtype, trainable=trainable, name=name, backend=NUMPY)
    variable.storage = NUMPY.allocate(array, array.dtype) if array.ctypes.data % 64 else array
    variable.shape = array.shape
    return variable


_current: contextvars.ContextVar[Allowance | None] = contextvars.ContextVar("load", default=None)
current = _current.get


def check_table(entries: int) -> None:
    """Keep a file from having a huge table worked out while its layers are traced."""
    if current() and entries > 2**24:
        raise ModelFileError(
            f"it asks for a table of {entries:,} numbers, over the limit of 2**24."
        )


def check_loop(rounds: int = 1) -> None:
    """Keep a file from having a long loop traced. The loops of users' own code are theirs."""
    allowance, state = current(), recording.current()
    if allowance and state and not state.ran_users_code:
        allowance.operations -= max(rounds, 0)
        if allowance.operations < 0:
            raise ModelFileError("its functions of xpnet.ops ask for too many operations.")


@contextlib.contextmanager
def within(allowance: Allowance) -> Iterator[None]:
    """Rebuild within the block."""
    token = _current.set(allowance)
    try:
        yield
    finally:
        _current.reset(token)
