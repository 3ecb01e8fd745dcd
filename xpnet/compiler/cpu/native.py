"""Compiling LLVM text to machine code, and loading it."""

import ctypes
import functools
import re
import sys

import llvmlite
import llvmlite.binding as llvm

from xpnet._base.locks import fork_safe_lock
from xpnet.compiler.cpu.target import Target
from xpnet.errors import CompileError
from xpnet.graph.primitives import MATH_FUNCTIONS

_ENGINE_BYTES = 2**15  # What LLVM keeps for a library, besides about three times its code.
_lock = fork_safe_lock()  # LLVM's global state is not for two threads.
_LLVM = llvm.llvm_version_info[0]  # llvmlite 0.44 has LLVM 15, and 0.45 has 20.

if _LLVM < 15:
    raise CompileError(f"llvmlite {llvmlite.__version__} is older than 0.44")
llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
if sys.platform == "win32":
    # LLVM takes a function from any library that has it, which for some is the old msvcrt.dll.
    for _stem in ("floor", *(op.name.lower() for op in MATH_FUNCTIONS)):
        for _name in (_stem, f"{_stem}f"):
            if _function := getattr(ctypes.cdll.ucrtbase, _name, None):
                llvm.add_symbol(_name, ctypes.cast(_function, ctypes.c_void_p).value)


def check_execution() -> None:
    """Raise if this system forbids running generated code."""
    llvm.check_jit_execution()


def _machine(target: Target) -> llvm.TargetMachine:
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, codemodel="jitdefault", jit=True
    )


_compiling_machine = functools.cache(_machine)  # A library's engine owns its machine.


def object_code(text: str, target: Target) -> bytes:
    """Compile a module. For another kind of processor, first initialise LLVM's target."""
    if _LLVM == 15:
        text = re.sub(r"splat \(([^)]*)\)", _spell_splat, text)
    with _lock, _context() as context, llvm.parse_assembly(text, context) as module:
        machine = _compiling_machine(target)
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        _simplify(module, machine)
        return bytes(machine.emit_object(module))


def _spell_splat(splat: re.Match[str]) -> str:
    """List a constant's lanes for LLVM 15. They are as many as in the vector type before it."""
    end = splat.string.rindex(" x ", 0, splat.start())
    lanes = int(splat.string[splat.string.rindex("<", 0, end) + 1 : end])
    return f"<{', '.join([splat[1]] * lanes)}>"


def _context() -> llvm.ContextRef:
    if _LLVM > 15:
        return llvm.create_context()
    # llvmlite's own switch for the `ptr` type would change numba's context too.
    return llvm.ContextRef(llvm.ffi.lib.LLVMPY_ContextCreate(True))


def _simplify(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    """The code is vectorised and unrolled already. LLVM's usual passes make it no faster."""
    passes = (
        llvm.create_new_module_pass_manager() if _LLVM > 15 else llvm.create_module_pass_manager()
    )
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    if _LLVM > 15:
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    else:
        passes.add_cfg_simplification_pass()
        passes.run(module)


class Library:
    """Machine code that stays in memory for as long as this object lives."""

    def __init__(self, code: bytes, target: Target) -> None:
        self.nbytes = _ENGINE_BYTES + 3 * len(code)
        with _lock:
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(target))
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address(self, function: str) -> int:
        with _lock:
            return int(self._engine.get_function_address(function))
