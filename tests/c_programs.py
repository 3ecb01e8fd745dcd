"""Compiling and running exported C."""

import os
import shutil
import subprocess

import numpy as np
import pytest

from lacking import give_up

STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Wdouble-promotion", "-Werror"]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
CORTEX_M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]


def tool(name, *arguments, **options):
    """Run a program and return its output. A missing one is a skip, or in CI a failure."""
    if os.name != "posix":
        pytest.skip("needs sanitizers, and standard streams that pass bytes unchanged")
    if not shutil.which(name):
        give_up(f"{name} is missing")
    done = subprocess.run([name, *arguments], capture_output=True, **options)
    assert (done.returncode, done.stderr.decode(errors="replace")) == (0, "")
    return done.stdout


def build(export, main, flags=SANITIZERS):
    folder = export.source.parent
    (folder / "main.c").write_text(f'#include <stdio.h>\n#include "{export.header.name}"\n{main}\n')
    tool("cc", *STRICT, *flags, folder / "main.c", export.source, "-lm", "-o", folder / "main")
    return folder / "main"


def run(export, model, *inputs, flags=SANITIZERS):
    """Return the C program's outputs for each row, shaped like the model's."""
    c_type = export.input_type
    shapes = [symbol.shape[1:] for symbol in model.outputs]
    sizes = [int(np.prod(shape)) for shape in shapes]
    xs, ys = [f"x{i}" for i in range(len(inputs))], [f"y{i}" for i in range(len(sizes))]
    main = [
        *(f"static {c_type} {x}[{rows[0].size}];" for x, rows in zip(xs, inputs, strict=True)),
        *(f"static float {y}[{size}];" for y, size in zip(ys, sizes, strict=True)),
        "int main(void) {",
        f"while ({' && '.join(f'fread({x}, sizeof {x}, 1, stdin)' for x in xs)}) {{",
        f"{export.source.stem}_predict({', '.join(xs + ys)});",
        *(f"fwrite({y}, sizeof {y}, 1, stdout);" for y in ys),
        "} return 0; }",
    ]
    rows = np.concatenate([x.reshape(len(x), -1) for x in inputs], axis=1)
    given = rows.astype({"float": "f4", "double": "f8"}.get(c_type, c_type[:-2])).tobytes()
    printed = tool(build(export, "\n".join(main), flags), input=given)
    parts = np.split(np.frombuffer(printed, "f4").reshape(len(rows), -1), np.cumsum(sizes)[:-1], 1)
    outputs = [part.reshape(-1, *shape) for part, shape in zip(parts, shapes, strict=True)]
    return outputs if len(outputs) > 1 else outputs[0]


def column_errors(got, wanted):
    """Return each column's root mean square difference, over its standard deviation."""
    wanted = wanted.astype(float)
    return np.sqrt(np.mean((got - wanted) ** 2, axis=0)) / wanted.std(axis=0)


def cortex_m4_sections(export):
    """Build for a Cortex-M4. Return the size of each section, and the symbols that it needs."""
    built = export.source.with_suffix(".o")
    tool("arm-none-eabi-gcc", *STRICT, *CORTEX_M4, "-Os", "-c", export.source, "-o", built)
    lines = map(str.split, tool("arm-none-eabi-size", "-A", built).decode().splitlines())
    sections = {line[0]: int(line[1]) for line in lines if line and line[0].startswith(".")}
    return sections, set(tool("arm-none-eabi-nm", "-u", built).decode().split()) - {"U"}
