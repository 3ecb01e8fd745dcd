"""Compiling LLVM text to machine code, caching it on disk, and loading it."""

import contextlib
import ctypes
import hashlib
import os
import sys
import tempfile
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from xpnet._base.locks import fork_safe_lock
from xpnet.compiler.cache import cache_folder
from xpnet.compiler.cpu.target import Target, host_target
from xpnet.graph.primitives import MATH_FUNCTIONS

_CACHE_FILES = 2000  # Tens of kilobytes each. Beyond this, the oldest half goes.
_lock = fork_safe_lock()  # LLVM's global state is not for two threads.

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
if sys.platform == "win32":
    # LLVM takes a function from any library that has it, which for some is the old msvcrt.dll.
    for _stem in ("floor", *(op.name.lower() for op in MATH_FUNCTIONS)):
        for _name in (_stem, f"{_stem}f"):
            if _function := getattr(ctypes.cdll.ucrtbase, _name, None):
                llvm.add_symbol(_name, ctypes.cast(_function, ctypes.c_void_p).value)


def check_host() -> None:
    """Raise if this machine cannot run generated code."""
    llvm.check_jit_execution()
    host_target()


def _machine(target: Target) -> llvm.TargetMachine:
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, codemodel="jitdefault", jit=True
    )


def object_code(text: str, target: Target) -> bytes:
    """Compile a module. For another kind of processor, first initialise LLVM's target."""
    with (
        _lock,
        _machine(target) as machine,
        llvm.create_context() as context,
        llvm.parse_assembly(text, context) as module,
    ):
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        # The code is vectorised and unrolled already. LLVM's usual passes make it no faster.
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        return bytes(machine.emit_object(module))


def _cached_object_code(text: str, target: Target) -> bytes:
    """A file is its checksum and its code. A damaged one is replaced, never run."""
    key = hashlib.sha256(f"{llvmlite.__version__} {target} {text}".encode())
    folder = cache_folder() / "code"
    path = folder / f"{key.hexdigest()}.o"

    def checksum(code: bytes) -> bytes:
        return hashlib.sha256(key.digest() + code).digest()

    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:32] == checksum(stored[32:]) and _is_private(folder):
            return stored[32:]
    code = object_code(text, target)
    with contextlib.suppress(OSError):  # Without a cache, code is merely compiled each time.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".o", delete=False) as file:
            file.write(checksum(code) + code)
        os.replace(file.name, path)
        if len(files := list(folder.glob("*.o"))) > _CACHE_FILES:
            for old in sorted(files, key=os.path.getmtime)[: _CACHE_FILES // 2]:
                old.unlink()
    return code


def _is_private(folder: Path) -> bool:
    """Tell whether only this user can have put code in `folder`."""
    status = folder.stat()
    return os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


class Library:
    """Machine code that stays in memory for as long as this object lives."""

    def __init__(self, text: str, target: Target) -> None:
        code = _cached_object_code(text, target)
        with _lock:
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(target))
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address(self, function: str) -> int:
        return int(self._engine.get_function_address(function))
