"""Compiling LLVM text to machine code, and loading it."""

import ctypes
import functools
import sys

import llvmlite.binding as llvm

from xpnet._base.locks import fork_safe_lock
from xpnet.compiler.cpu.target import Target, host_target
from xpnet.graph.primitives import MATH_FUNCTIONS

_ENGINE_BYTES = 2**15  # What LLVM keeps for a library, besides about three times its code.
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


_compiling_machine = functools.cache(_machine)  # A library's engine owns its machine.


def object_code(text: str, target: Target) -> bytes:
    """Compile a module. For another kind of processor, first initialise LLVM's target."""
    with _lock, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        machine = _compiling_machine(target)
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        # The code is vectorised and unrolled already. LLVM's usual passes make it no faster.
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        return bytes(machine.emit_object(module))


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
