"""Building machine.c and translated modules with gcc, and running their kernels."""

import ctypes
import functools
import hashlib
import json
import os
import platform
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path

from emulator.ptx import Entry, Translation

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / "build" / "emulator"

_FLAGS = ["-shared", "-fPIC", "-pipe", "-w", "-march=native", f"-I{HERE}"]
# Integers wrap, and floats are rounded where the PTX says.
_KERNEL_FLAGS = ["-O1", "-fwrapv", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-math-errno"]
# A fortified longjmp refuses to change stacks. Modules find the loaded machine by its soname.
_MACHINE_FLAGS = ["-O2", "-frounding-math", "-U_FORTIFY_SOURCE", "-Wl,-soname,xpnet-emulator.so"]


@functools.cache
def _folder() -> Path:
    """Return the cache for this translator and this processor."""
    names = ("machine.h", "machine.c", "ptx.py", "instructions.py", "native.py")
    digest = hashlib.sha256(b"".join((HERE / name).read_bytes() for name in names))
    processor = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    digest.update(repr([line for line in processor if line.startswith(("flags", "Feat"))]).encode())
    folder = CACHE / f"{platform.machine()}-{digest.hexdigest()[:16]}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _publish(path: Path, write: Callable[[Path], object]) -> None:
    """Let other processes see a file only once it is whole."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        write(Path(folder, path.name))
        os.replace(Path(folder, path.name), path)


def _compile(source: str, flags: Sequence[str], library: Path) -> None:
    command = ["gcc", *_FLAGS, "-xc", "-", "-xnone", *flags, "-lm", "-o", str(library)]
    done = subprocess.run(command, input=source, text=True, capture_output=True)
    if done.returncode:
        raise RuntimeError(f"gcc failed: {done.stderr[:2000]}")


@functools.cache
def machine() -> ctypes.CDLL:
    """Return machine.c, built and loaded."""
    path = _folder() / "machine.so"
    if not path.exists():
        _publish(path, functools.partial(_compile, '#include "machine.c"', _MACHINE_FLAGS))
    loaded = ctypes.CDLL(str(path))
    loaded.launch.restype = c_char_p
    loaded.launch.argtypes = [c_void_p, c_void_p, c_void_p, c_uint, c_int, c_int]
    loaded.allocate.restype, loaded.allocate.argtypes = c_size_t, [c_size_t]
    loaded.release.argtypes = [c_size_t, c_size_t]
    return loaded


class Library:
    """A PTX module, compiled for the host."""

    def __init__(self, ptx: bytes) -> None:
        flags = [*_KERNEL_FLAGS, "-nostdlib", machine()._name, "-lgcc", "-lc"]
        code = _folder() / f"{hashlib.sha256(ptx).hexdigest()}.so"
        facts = code.with_suffix(".json")
        if not facts.exists():
            done = Translation(ptx.decode())
            _publish(code, functools.partial(_compile, done.source, flags))
            text = json.dumps([done.entries, done.shared_bytes, done.threads_cooperate])
            _publish(facts, lambda path: path.write_text(text))
        entries, self.shared_bytes, self._cooperate = json.loads(facts.read_text())
        self.entries = {name: Entry(*entry) for name, entry in entries.items()}
        self._code = ctypes.CDLL(str(code))

    def run(
        self,
        entry: Entry,
        arguments: Sequence[bytes],
        shape: Sequence[int],
        shared_bytes: int,
        backwards: bool,
    ) -> str | None:
        """Run a kernel, with the grid's and then a block's `shape`. Return its fault, if any."""
        values = [
            ctypes.create_string_buffer(argument, 16 + len(argument)) for argument in arguments
        ]
        fault = machine().launch(
            getattr(self._code, entry.symbol),
            (c_void_p * len(values))(*map(ctypes.addressof, values)),
            (c_uint * 6)(*shape),
            self.shared_bytes + shared_bytes,
            self._cooperate,
            backwards,
        )
        return fault.decode() if fault else None
