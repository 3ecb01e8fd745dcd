"""`to_c`, and its report of what the exported program needs."""

import dataclasses
import os
from pathlib import Path
from typing import Any, Literal

import numpy as np

from xpnet._base.arguments import choose
from xpnet._base.tracebacks import entry_point, warn
from xpnet.interop.c import calibrate
from xpnet.interop.c.expressions import c_type
from xpnet.interop.c.passes import prepared
from xpnet.interop.c.quantize import quantized
from xpnet.interop.c.source import CProgram, check_name
from xpnet.interop.frozen import fixed_specs, freeze
from xpnet.interop.precision import as_float64, need_float64
from xpnet.models import Model
from xpnet.storage import atomic_write
from xpnet.storage.overwriting import check_overwrite

_INPUT_DTYPES = {
    name: np.dtype(name)
    for name in ("float32", "float64", "uint8", "int8", "uint16", "int16", "int32", "int64")
}
_LARGE_ERROR = 0.15


@dataclasses.dataclass(frozen=True)
class CExport:
    """What `to_c` wrote, and what the program needs. It prints as a short report.

    Args:
        source: The path of the `.c` file.
        header: The path of the `.h` file.
        input_type: The C type that `input` points to.
        ram_bytes: Static memory, without the input, the output and the stack.
        flash_bytes: Constant data, without the code.
        error: After quantizing, the root mean square difference from the model on calibration rows,
            as a share of the outputs' standard deviation.
        float_layers: After quantizing, the layers between or among the products that still compute
            in floating point.
    """

    source: Path
    header: Path
    input_type: str  # In C.
    ram_bytes: int
    flash_bytes: int
    error: float | None = None
    float_layers: tuple[str, ...] = ()

    def __str__(self) -> str:
        lines = [
            f"Wrote {self.source} and {self.header.name}",
            f"Input: {self.input_type}",
            f"RAM:   {self.ram_bytes:,} bytes, plus the input, the output and a little stack",
            f"Flash: {self.flash_bytes:,} bytes, plus code",
        ]
        if self.error is not None:
            lines.append(f"int8:  off by {self.error:.2%} of the outputs' spread in calibration")
        if self.float_layers:
            lines.append(f"Still in floating point: {', '.join(self.float_layers)}")
        return "\n".join(lines)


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
        calibration: Typical rows, in any form that `predict` takes, which set the integers' scales.
        input_dtype: The type that `input` points to, such as "uint8". By default it is "float32",
            or "float64" if the model standardises values that float32 would blur.
        overwrite: `None` replaces only empty files and those that xpnet wrote, `True` any file, and
            `False` none. A refusal is a `FileExistsError`.

    Returns:
        A `CExport`, with the files' paths and the memory that the program needs.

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
            "quantize='int8' and calibration go together. Pass both, with a few hundred typical "
            "rows as calibration, or neither."
        )
    source, header = (Path(folder, name + suffix).expanduser() for suffix in (".c", ".h"))
    for path in (source, header):
        check_overwrite(path, overwrite)
    specs = fixed_specs(model)
    if input_dtype is None:
        input_dtype = "float64" if any(need_float64(model, specs)) else "float32"
    dtype = choose(input_dtype, _INPUT_DTYPES, "input_dtype")
    columns = None if quantize is None else calibrate.sample(model, calibration, dtype)
    frozen = freeze(model, specs if np.can_cast(dtype, np.float32) else as_float64(specs))
    graph, error = prepared(frozen.graph, dtype), None
    float_layers: tuple[str, ...] = ()
    if columns is not None:
        exact = graph
        graph, float_layers = quantized(exact, calibrate.find_ranges(exact, columns))
        if (error := calibrate.relative_error(exact, graph, columns)) > _LARGE_ERROR:
            warn(
                f"On the calibration rows, int8 is off by {error:.0%} of the outputs' spread. "
                "Inputs of very different sizes or with outliers cause this: standardise them "
                "with a Normalization layer and train again, or leave quantize out."
            )
    program = CProgram(name, graph, frozen)
    source.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(header) as header_file, atomic_write(source) as source_file:
        for file, lines in ((header_file, program.header()), (source_file, program.source())):
            file.writelines(f"{line}\n".encode() for line in lines)
    return CExport(
        source, header, c_type(dtype), program.ram_bytes, program.flash_bytes, error, float_layers
    )
