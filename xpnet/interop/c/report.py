"""What a C export needs and how close it comes."""

import dataclasses
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class CExport:
    """The files written, and their static memory and constant data in bytes.

    After quantizing, `error` is the root mean square difference from the model on calibration
    rows, as a share of the outputs' standard deviation, and `float_layers` lists the layers
    between or among the products that still compute in floating point.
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
