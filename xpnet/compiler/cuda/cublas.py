"""Large matrix products, through cuBLASLt. Unlike CuPy's own calls, these can be captured."""

import contextlib
import ctypes
import functools
import math
import weakref
from collections.abc import Mapping
from ctypes import byref, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

import numpy as np

from xpnet.compiler.cuda.code import alignment
from xpnet.compiler.cuda.tasks import Task, Use
from xpnet.compiler.kernels import Buffer, Storage, View
from xpnet.errors import CompileError

# Named as in cublasLt.h and the headers it includes.
CONSTANTS = {
    "CUDA_R_32F": 0,
    "CUDA_R_64F": 1,
    "CUBLAS_OP_N": 0,
    "CUBLAS_OP_T": 1,
    "CUBLAS_COMPUTE_32F": 68,
    "CUBLAS_COMPUTE_64F": 70,
    "CUBLAS_COMPUTE_32F_FAST_TF32": 77,
    "CUBLASLT_MATMUL_DESC_TRANSA": 3,
    "CUBLASLT_MATMUL_DESC_TRANSB": 4,
    "CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT": 5,
    "CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET": 6,
    "CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES": 1,
    "CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK": 3,
    "CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE": 2,
}
_SETTER = [c_void_p, c_int, c_void_p, c_size_t]
SIGNATURES: dict[str, list[Any]] = {
    "Create": [c_void_p],
    "MatmulDescCreate": [c_void_p, c_int, c_int],
    "MatrixLayoutCreate": [c_void_p, c_int, c_uint64, c_uint64, c_int64],
    "MatmulPreferenceCreate": [c_void_p],
    "MatmulDescSetAttribute": _SETTER,
    "MatrixLayoutSetAttribute": _SETTER,
    "MatmulPreferenceSetAttribute": _SETTER,
    "MatmulDescDestroy": [c_void_p],
    "MatrixLayoutDestroy": [c_void_p],
    "MatmulPreferenceDestroy": [c_void_p],
    "MatmulAlgoGetHeuristic": [*[c_void_p] * 7, c_int, c_void_p, c_void_p],
    "Matmul": [*[c_void_p] * 14, c_size_t, c_void_p],
}
ALIGNMENT = 256  # The bytes that the library assumes.
_WORKSPACE_BYTES = 32 * 2**20


class HeuristicResult(ctypes.Structure):
    """cublasLtMatmulHeuristicResult_t."""

    _fields_ = (
        ("algo", c_uint64 * 8),
        ("workspaceSize", c_size_t),
        ("state", c_int),
        ("wavesCount", ctypes.c_float),
        ("reserved", c_int * 4),
    )


def transposed(view: View) -> bool | None:
    """Tell whether a view is packed matrices that are transposed; `None` if cuBLASLt needs a copy.

    A captured call holds its addresses, so it cannot read a graph's inputs where they are.
    """
    *batch, rows, columns = range(len(view.shape))
    misaligned = alignment(view) * view.buffer.dtype.itemsize % ALIGNMENT
    if view.offset or misaligned or view.buffer.storage is Storage.INPUT:
        return None
    if view.contiguous:
        return False
    return view.transpose([*batch, columns, rows]).contiguous or None


class LibraryProduct(Task):
    """`result = left @ right`, where `result` is contiguous and neither operand needs a copy."""

    def __init__(self, left: View, right: View, result: View, tf32: bool) -> None:
        self.left, self.right, self.result, self.tf32 = left, right, result, tf32
        self.workspace = Buffer(_WORKSPACE_BYTES, np.dtype("uint8"))
        self.label = f"<{list(result.shape)} cuBLASLt matmul of {left.shape[-1]} terms>"
        self.reads = [Use(left.buffer), Use(right.buffer)]
        self.writes = [Use(result.buffer), Use(self.workspace)]


@functools.cache
def library() -> ctypes.CDLL:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    loaded = ctypes.CDLL(load_nvidia_dynamic_lib("cublasLt").abs_path)
    for name, arguments in SIGNATURES.items():
        getattr(loaded, f"cublasLt{name}").argtypes = arguments
    return loaded


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(library(), f"cublasLt{name}")(*arguments):
        raise CompileError(f"cublasLt{name} failed with status {status}. Try jit=False.")


@functools.cache
def _handle(device: int) -> c_void_p:
    _call("Create", byref(handle := c_void_p()))
    return handle


class Matmul:
    """A product's descriptors. cuBLASLt is column-major, so it is asked for `right' @ left'`."""

    def __init__(self, task: LibraryProduct) -> None:
        self._task = task
        self._cleanup = contextlib.ExitStack()
        weakref.finalize(self, self._cleanup.close)
        double = task.result.buffer.dtype == np.float64
        self._kind = CONSTANTS["CUDA_R_64F" if double else "CUDA_R_32F"]
        self._one, self._zero = map(ctypes.c_double if double else ctypes.c_float, (1, 0))
        compute = "64F" if double else "32F_FAST_TF32" if task.tf32 else "32F"
        first, second = (
            c_int(CONSTANTS["CUBLAS_OP_T" if transposed(view) else "CUBLAS_OP_N"])
            for view in (task.right, task.left)
        )
        self.operation = self._describe(
            "MatmulDesc",
            [CONSTANTS[f"CUBLAS_COMPUTE_{compute}"], self._kind],
            CUBLASLT_MATMUL_DESC_TRANSA=first,
            CUBLASLT_MATMUL_DESC_TRANSB=second,
        )
        self.layouts = [self._layout(view) for view in (task.right, task.left, task.result)]
        self.preference = self._describe(
            "MatmulPreference",
            [],
            CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES=c_uint64(_WORKSPACE_BYTES),
            # Partial sums meet in the workspace, in a fixed order.
            CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK=c_int(
                CONSTANTS["CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE"]
            ),
        )

    def _describe(self, kind: str, arguments: list[int], **attributes: Any) -> c_void_p:
        _call(f"{kind}Create", byref(descriptor := c_void_p()), *arguments)
        self._cleanup.callback(_call, f"{kind}Destroy", descriptor)
        for name, value in attributes.items():
            size = ctypes.sizeof(value)
            _call(f"{kind}SetAttribute", descriptor, CONSTANTS[name], byref(value), size)
        return descriptor

    def _layout(self, view: View) -> c_void_p:
        *batch, lines, length = view.shape
        if transposed(view):
            lines, length = length, lines
        return self._describe(
            "MatrixLayout",
            [self._kind, length, lines, length],
            CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT=c_int(math.prod(batch)),
            CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET=c_int64(length * lines),
        )

    def prepare(self, device: int) -> None:
        """Take the library's first choice of algorithm, which depends on no timing."""
        self._handle, self._choice, found = _handle(device), HeuristicResult(), c_int()
        descriptors = [self.operation, *self.layouts, self.layouts[-1], self.preference]
        results = [1, byref(self._choice), byref(found)]
        _call("MatmulAlgoGetHeuristic", self._handle, *descriptors, *results)
        if not found.value:
            raise CompileError(f"cuBLASLt has no algorithm for {self._task.label}. Try jit=False.")

    def launch(self, addresses: Mapping[Buffer, int], stream: int) -> None:
        task = self._task
        a, b, c = (
            (addresses[view.buffer], layout)
            for view, layout in zip((task.right, task.left, task.result), self.layouts, strict=True)
        )
        operands = [byref(self._one), *a, *b, byref(self._zero), *c, *c]
        means = [byref(self._choice.algo), addresses[task.workspace], _WORKSPACE_BYTES, stream]
        _call("Matmul", self._handle, self.operation, *operands, *means)
