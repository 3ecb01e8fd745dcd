"""`to_c`, and its report of what the exported program needs."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from xpnet._base.arguments import choose
from xpnet._base.tracebacks import entry_point, warn
from xpnet.graph.primitives import Primitive
from xpnet.interop.c.calibrate import Calibration
from xpnet.interop.c.expressions import c_type
from xpnet.interop.c.mixed_precision import Quantization, quantize_safely
from xpnet.interop.c.passes import prepared
from xpnet.interop.c.source import CProgram, check_name
from xpnet.interop.description import describe
from xpnet.interop.frozen import FrozenModel, fixed_specs, freeze
from xpnet.interop.precision import as_float64, need_float64
from xpnet.models import Model
from xpnet.storage import atomic_path, check_writable
from xpnet.storage.overwriting import check_overwrite

_INPUT_DTYPES = {
    name: np.dtype(name)
    for name in ("float32", "float64", "uint8", "int8", "uint16", "int16", "int32", "int64")
}
_PRINTED_CLASSES = 50


@dataclasses.dataclass(frozen=True)
class CExport:
    """What `to_c` wrote, and what the program needs. It prints as a short report.

    Args:
        source: The path of the `.c` file.
        header: The path of the `.h` file.
        input_type: The C type that `input` points to.
        ram_bytes: Static memory, without the input, the output and the stack.
        flash_bytes: Constant data, without the code.
        error: After quantizing, the largest of `errors`.
        float_layers: After quantizing, the layers between or among the products that still compute
            in floating point.
        errors: By output, each column's root mean square difference from the model on the
            calibration rows, as a share of that column's standard deviation. If that share is
            larger with the column's outliers left out, it is given instead.
        agreement: By output and then by class, the share of the rows that the model puts in that
            class which int8 puts there too. Outputs without classes are left out.
        kept: By layer, what stays in floating point because bytes would spoil the results: "input",
            or "input and weights".
        findings: These figures as the lines that are printed.
    """

    source: Path
    header: Path
    input_type: str  # In C.
    ram_bytes: int
    flash_bytes: int
    error: float | None = None
    float_layers: tuple[str, ...] = ()
    errors: Mapping[str, tuple[float, ...]] = dataclasses.field(default_factory=dict, hash=False)
    agreement: Mapping[str, Mapping[Any, float]] = dataclasses.field(
        default_factory=dict, hash=False
    )
    kept: Mapping[str, str] = dataclasses.field(default_factory=dict, hash=False)
    findings: tuple[str, ...] = dataclasses.field(default=(), repr=False)

    def __str__(self) -> str:
        lines = [
            f"Wrote {self.source} and {self.header.name}",
            f"Input: {self.input_type}",
            f"RAM:   {self.ram_bytes:,} bytes, plus the input, the output and a little stack",
            f"Flash: {self.flash_bytes:,} bytes, plus code",
        ]
        return "\n".join([*lines, *self.findings])


@entry_point
def to_c(
    model: Model,
    folder: str | os.PathLike[str],
    name: str = "net",
    quantize: Literal["int8"] | None = None,
    calibration: Any = None,
    *,
    input_dtype: str | None = None,
    overwrite: bool | None = None,
) -> CExport:
    """Write `name.c` and `name.h`, in which `name_predict(input, output)` predicts one row.

    Args:
        model: A model whose inputs have a fixed length along every axis but the first.
        folder: Where the two files go. It is made if it is missing.
        name: Names the files, and starts every C name.
        quantize: "int8" to compute in integers, which needs `calibration`, or `None`.
        calibration: Rows in any form that `predict` takes, rare cases among them. All of them set
            the integers' scales, and show what has to stay in floating point.
        input_dtype: The type that `input` points to, such as "uint8". By default it is "float32",
            or "float64" if the model standardises values that float32 would blur.
        overwrite: `None` replaces only empty files and those that xpnet wrote, `True` any file, and
            `False` none. A refusal is a `FileExistsError`.

    Returns:
        A `CExport`, with the files' paths, the memory that the program needs, and int8's errors.

    Examples:
        >>> import tempfile
        >>> model = xpnet.Sequential([xpnet.Input((4,)), xpnet.layers.Dense(2)])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     export = xpnet.interop.to_c(model, folder)
        >>> export.source.name, export.input_type
        ('net.c', 'float')
    """
    check_name(name)
    if quantize not in (None, "int8"):
        raise ValueError(f"quantize must be None or 'int8', not {quantize!r}.")
    if (quantize is None) != (calibration is None):
        raise ValueError(
            "quantize='int8' and calibration go together. Pass both, with rows such as the "
            "training data as calibration, or neither."
        )
    source, header = (Path(folder, name + suffix).expanduser() for suffix in (".c", ".h"))
    _check_paths(source, header, overwrite)
    frozen, dtype = _frozen(model, input_dtype)
    graph, found = prepared(frozen.graph, dtype), None
    description = describe(model, frozen, [dtype] * len(model.inputs))
    if quantize is not None:
        if loop := next((node for node in graph.nodes() if node.op is Primitive.SCAN), None):
            raise ValueError(
                f"{loop.origin or 'The model'} runs a loop, as recurrent layers do, and there is "
                "no int8 code for that. Leave out quantize and calibration, to export it in floats."
            )
        found = quantize_safely(graph, Calibration(model, calibration, graph), description.outputs)
        graph = found.graph
        for message in found.warnings():
            warn(message)
    program = CProgram(name, graph, frozen)
    texts = program.source(), program.header(description, found)
    _check_paths(source, header, overwrite)  # Calibrating may have taken minutes.
    source.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(source) as source_draft, atomic_path(header) as header_draft:
        for draft, lines in zip((source_draft, header_draft), texts, strict=True):
            with open(draft, "wb") as file:  # Both are whole before either takes its place.
                file.writelines(f"{line}\n".encode() for line in lines)
    export = CExport(source, header, c_type(dtype), program.ram_bytes, program.flash_bytes)
    return _with_figures(export, found) if found else export


def flash_bytes(model: Model) -> int:
    """Return the size of the constant data that `to_c` would write by default."""
    frozen, dtype = _frozen(model, None)
    return CProgram("net", prepared(frozen.graph, dtype), frozen).flash_bytes


def _frozen(model: Model, input_dtype: str | None) -> tuple[FrozenModel, np.dtype[Any]]:
    specs = fixed_specs(model)
    if input_dtype is None:
        input_dtype = "float64" if any(need_float64(model, specs)) else "float32"
    dtype = choose(input_dtype, _INPUT_DTYPES, "input_dtype")
    return freeze(model, specs if np.can_cast(dtype, np.float32) else as_float64(specs)), dtype


def _check_paths(source: Path, header: Path, overwrite: bool | None) -> None:
    if os.path.realpath(source) == os.path.realpath(header):
        raise ValueError(f"{source} and {header} lead to one file. Remove the link.")
    for path in (source, header):
        check_overwrite(path, overwrite)
        if path.parent.exists():
            check_writable(path)


def _with_figures(export: CExport, found: Quantization) -> CExport:
    outputs = {output.meaning.name: output for output in found.outputs}
    return dataclasses.replace(
        export,
        error=max(max(output.errors) for output in found.outputs),
        float_layers=found.float_layers,
        errors={name: output.errors for name, output in outputs.items()},
        agreement={name: output.agreement for name, output in outputs.items() if output.classes},
        kept=found.kept,
        findings=tuple(found.lines(_PRINTED_CLASSES)),
    )
