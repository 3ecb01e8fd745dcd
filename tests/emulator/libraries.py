"""NumPy in place of the libraries that come as machine code: cuBLAS, cuBLASLt, Thrust and NCCL."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from ctypes import byref, c_int, c_int64, c_size_t
from typing import Any, NamedTuple

import numpy as np

from emulator.binding import Word, store
from emulator.computer import Computer, CudaError, Status

Array = np.ndarray[Any, Any]
Shape = Sequence[int]

_DTYPES = {0: "float32", 1: "float64", 2: "float16"}  # By cudaDataType.
_COMPUTE_TF32 = 77
_LT_ALIGNMENT = 256


def _array(address: int, dtype: Any, shape: Shape, steps: Sequence[int] = ()) -> Array:
    strides = [step * np.dtype(dtype).itemsize for step in steps] or None
    memory = memoryview((ctypes.c_char * 2**40).from_address(address))
    return np.ndarray(shape, dtype, memory, 0, strides)


class Matrices(NamedTuple):
    """Column-major matrices, `stride` elements apart, as cuBLAS describes them."""

    address: int
    kind: int
    leading: int
    transposed: int = 0
    stride: int = 0

    def view(self, count: int, rows: int, columns: int) -> Array:
        if self.leading < max(1, columns if self.transposed else rows):
            raise CudaError(Status.InvalidValue, "a leading dimension is too small")
        steps = (self.leading, 1) if self.transposed else (1, self.leading)
        shape = (count, rows, columns)
        return _array(self.address, _DTYPES[self.kind], shape, (self.stride, *steps))


def _product(
    a: Matrices, b: Matrices, c: Matrices, sizes: Sequence[int], compute: int = 0
) -> Callable[[], None]:
    """Return the work for `c = a @ b`. Every caller has an alpha of 1 and a beta of 0."""
    count, m, n, k = sizes
    factors, result = (a.view(count, m, k), b.view(count, k, n)), c.view(count, m, n)

    def work() -> None:
        left, right = map(_rounded_to_tf32, factors) if compute == _COMPUTE_TF32 else factors
        with np.errstate(all="ignore"):
            result[...] = left @ right

    return work


def _rounded_to_tf32(x: Array) -> Array:
    rounded: Array = ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)
    return rounded


class Cublas:
    """What CuPy's `matmul` calls, with the arguments of cublas_api.h."""

    def __init__(self, computer: Computer) -> None:
        self._computer = computer
        self._streams: dict[int, int] = {}

    def _queue(self, handle: int, work: Callable[[], None]) -> None:
        self._computer.counts["launch"] += 1
        self._computer.queue(self._computer.stream(self._streams[handle]), work)

    def cublasCreate(self, result: Word) -> None:
        self._computer.context()
        self._streams[handle := len(self._streams) + 1] = 0
        store(result, c_size_t, handle)

    def cublasDestroy(self, handle: Word) -> None:
        pass

    def cublasGetVersion(self, handle: Word, result: Word) -> None:
        store(result, c_int, 130100)

    def cublasSetStream(self, handle: Word, stream: Word) -> None:
        self._streams[handle] = stream

    # fmt: off
    def cublasGemmEx(
        self, handle: Word, ta: int, tb: int, m: int, n: int, k: int,
        alpha: Word, a: Word, a_kind: int, lda: int, b: Word, b_kind: int, ldb: int,
        beta: Word, c: Word, c_kind: int, ldc: int, compute: int, algorithm: int,
    ) -> None:
        self.cublasGemmStridedBatchedEx(
            handle, ta, tb, m, n, k, alpha, a, a_kind, lda, 0, b, b_kind, ldb, 0,
            beta, c, c_kind, ldc, 0, 1, compute, algorithm,
        )

    def cublasGemmStridedBatchedEx(
        self, handle: Word, ta: int, tb: int, m: int, n: int, k: int, alpha: Word,
        a: Word, a_kind: int, lda: int, a_stride: Word,
        b: Word, b_kind: int, ldb: int, b_stride: Word, beta: Word,
        c: Word, c_kind: int, ldc: int, c_stride: Word, count: int, compute: int, algorithm: int,
    ) -> None:
        left, right = Matrices(a, a_kind, lda, ta, a_stride), Matrices(b, b_kind, ldb, tb, b_stride)
        result = Matrices(c, c_kind, ldc, 0, c_stride)
        self._queue(handle, _product(left, right, result, (count, m, n, k), compute))

    def _gemm_batched(
        self, kind: int, handle: Word, ta: int, tb: int, m: int, n: int, k: int,
        alpha: Word, a: Word, lda: int, b: Word, ldb: int,
        beta: Word, c: Word, ldc: int, count: int,
    ) -> None:
        # fmt: on
        def work() -> None:
            tables = (_array(table, np.uint64, [count]).tolist() for table in (a, b, c))
            for left, right, result in zip(*tables, strict=True):
                factors = Matrices(left, kind, lda, ta), Matrices(right, kind, ldb, tb)
                _product(*factors, Matrices(result, kind, ldc), (1, m, n, k))()

        self._queue(handle, work)

    cublasSgemmBatched = functools.partialmethod(_gemm_batched, 0)
    cublasDgemmBatched = functools.partialmethod(_gemm_batched, 1)


class CublasLt:
    """The calls of cublasLt.h that need a GPU. The real `library` keeps the descriptors."""

    def __init__(self, computer: Computer, library: ctypes.CDLL) -> None:
        self._computer, self._library = computer, library

    def _read(self, kind: str, descriptor: int, attribute: int, c_type: Any = c_int) -> int:
        read, value = getattr(self._library, f"cublasLt{kind}GetAttribute"), c_type()
        size = c_size_t(ctypes.sizeof(value))
        if read(c_size_t(descriptor), attribute, byref(value), size, byref(c_size_t())):
            raise CudaError(Status.InvalidValue, f"a {kind} lacks attribute {attribute}")
        return int(value.value)

    def _matrices(self, address: int, layout: int, transposed: int) -> tuple[Matrices, int, int]:
        """Return matrices with their numbers of rows and columns, after any transposition."""
        rows, columns, leading, stride = (
            self._read("MatrixLayout", layout, attribute, c_int64) for attribute in (2, 3, 4, 6)
        )
        kind = self._read("MatrixLayout", layout, 0)
        shape = (columns, rows) if transposed else (rows, columns)
        return Matrices(address, kind, leading, transposed, stride), *shape

    def cublasLtCreate(self, result: Word) -> None:
        store(result, c_size_t, self._computer.context() + 1)

    # fmt: off
    def cublasLtMatmulAlgoGetHeuristic(
        self, handle: Word, operation: Word, a: Word, b: Word, c: Word, d: Word,
        preference: Word, wanted: int, results: Word, found: Word,
    ) -> None:
        store(found, c_int, 1)

    def cublasLtMatmul(
        self, handle: Word, operation: Word, alpha: Word,
        a: Word, a_layout: Word, b: Word, b_layout: Word, beta: Word,
        c: Word, c_layout: Word, d: Word, d_layout: Word,
        algorithm: Word, workspace: Word, workspace_bytes: Word, stream: Word,
    ) -> None:
        # fmt: on
        compute, ta, tb = (self._read("MatmulDesc", operation, n) for n in (0, 3, 4))
        left, m, k = self._matrices(a, a_layout, ta)
        right, terms, n = self._matrices(b, b_layout, tb)
        result, *shape = self._matrices(d, d_layout, 0)
        if (
            [k, m, n] != [terms, *shape]
            or any(address % _LT_ALIGNMENT for address in (a, b, d, workspace))
            or handle != self._computer.device + 1
        ):
            raise CudaError(Status.InvalidValue, "wrong shapes, alignment or GPU")
        sizes = (self._read("MatrixLayout", d_layout, 5), m, n, k)
        work = _product(left, right, result, sizes, compute)
        self._computer.queue(self._computer.stream(stream), work)


class Thrust:
    """`cupy.cuda.thrust`'s sorts, along the last axis. The real ones wait for the stream too."""

    def __init__(self, wait: Callable[[], None]) -> None:
        self._wait = wait

    def sort(self, dtype: Any, data: int, keys: int, shape: Shape, descending: bool) -> None:
        assert not descending, "The emulator only sorts upwards."
        self._wait()
        _array(data, dtype, shape).sort()

    def argsort(
        self, dtype: Any, order: int, data: int, keys: int, shape: Shape, descending: bool
    ) -> None:
        assert not descending, "The emulator only sorts upwards."
        self._wait()
        _array(order, np.int64, shape)[...] = _array(data, dtype, shape).argsort(kind="stable")


class Nccl:
    """`cupy.cuda.nccl`, as a module and as its one communicator, with MPI to do the sums."""

    NCCL_SUM, NCCL_INT32, NCCL_INT64, NCCL_FLOAT32, NCCL_FLOAT64 = 0, 2, 4, 7, 8

    def __init__(self, computer: Computer) -> None:
        self._computer = computer

    def get_unique_id(self) -> bytes:
        return bytes(128)

    def NcclCommunicator(self, size: int, key: bytes, rank: int) -> "Nccl":
        from mpi4py import MPI

        self._ranks = MPI.COMM_WORLD.Dup()
        assert (size, rank) == (self._ranks.size, self._ranks.rank)
        # A rank that put its sums off could wait, on the host, for one that is waiting for them.
        self._computer.runs_early = lambda stream: True
        return self

    def allReduce(
        self, source: int, total: int, count: int, kind: int, operation: int, stream: int
    ) -> None:
        dtype = {2: np.int32, 4: np.int64, 7: np.float32, 8: np.float64}[kind]
        ends = [_array(address, dtype, [count]) for address in (source, total)]
        with self._computer.lock:
            on = self._computer.stream(stream)
            self._computer.queue(on, lambda: self._ranks.Allreduce(ends[0].copy(), ends[1]))
