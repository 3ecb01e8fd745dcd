"""Score table models with and without a size budget, and measure their C for a Cortex-M4.

    XPNET_DATA=folder python -m ci.benchmarks.table_sizes

The files are in `folder/tables`. It needs arm-none-eabi-gcc.
"""

import subprocess
import tempfile
import warnings

from xpnet import auto, interop

from .table_cases import CASES

_BUILD = "arm-none-eabi-gcc -Os -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 -c net.c"


def object_bytes(result: auto.Result, int8: bool) -> int:
    """Return the size of the code and the constants."""
    with tempfile.TemporaryDirectory() as folder:
        options = {"quantize": "int8", "calibration": result.held_x} if int8 else {}
        interop.to_c(result.model, folder, **options)
        subprocess.run(_BUILD.split(), cwd=folder, check=True)
        return int(subprocess.check_output(["arm-none-eabi-size", "net.o"], cwd=folder).split()[6])


def main() -> None:
    warnings.simplefilter("ignore", UserWarning)  # Of empty rows and new categories.
    print("| Table | `max_size` | Score | Bytes as float | Bytes as int8 |\n" + "|---" * 5 + "|")
    for name in ("titanic", "energy", "california", "adult"):
        case = CASES[name]
        task, score = ("classification", "accuracy") if case.classes else ("regression", "r2")
        for size in (None, "16KB"):
            result = auto.train(case.path, case.targets, task=task, max_size=size, verbose=0)
            cells = [name, size or "None", f"{result.scores[score]:.3f}"]
            cells += [f"{object_bytes(result, int8):,}" for int8 in (False, True)]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
