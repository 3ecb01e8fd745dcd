"""The processor that code is generated for."""

import functools
import os
from dataclasses import dataclass

import llvmlite.binding as llvm

from xpnet.errors import CompileError

# For XPNET_CPU: the x86-64 levels, and a feature that only a processor of that level has.
_LEVELS = {
    "avx512": ("x86-64-v4", "avx512vl"),
    "avx2": ("x86-64-v3", "avx2"),
    "sse2": ("x86-64", "sse2"),
}


@dataclass(frozen=True)
class Target:
    """What LLVM needs to know of a processor, and the size of its vector register file."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    tuning: str = ""
    """The processor to order instructions for, if that is not `cpu`."""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_masks(self) -> bool:
        """Whether a mask that is known only at run time is as fast as a constant one."""
        return self.vector_bytes == 64

    def lanes(self, itemsize: int = 4) -> int:
        """Count the elements in one vector register."""
        return self.vector_bytes // itemsize


def host_target() -> Target:
    """Describe this machine, restricted to the instruction set in XPNET_CPU if that is set."""
    return target_at(os.environ.get("XPNET_CPU", "").lower())


@functools.cache
def target_at(level: str) -> Target:
    """Describe this machine at one of the x86-64 levels, or with "" at its best.

    A processor's name implies features that a kernel or a hypervisor may have switched off, so
    only what the system reports is used.
    """
    triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    if not triple.startswith(("x86_64", "aarch64", "arm64")):
        raise CompileError(f"There is no compiler for {triple} processors. Use jit=False.")
    has = llvm.get_host_cpu_features()
    on = [f"+{name}" for name in sorted(has) if has[name]]
    if not triple.startswith("x86_64"):
        if level:
            raise ValueError(f"XPNET_CPU is {level!r}, but it is for x86-64 processors. Unset it.")
        # LLVM reports few of Arm's features, so start from those that every such machine has.
        base = "apple-m1" if "-apple-" in triple else "generic"
        return Target(triple, base, ",".join(dict.fromkeys(["+neon", *on])), 16, 32, tuning=cpu)
    supported = [name for name, (_, feature) in _LEVELS.items() if has.get(feature)]
    if level and level not in supported:
        raise ValueError(f"XPNET_CPU is {level!r}, but this processor runs {supported}. Unset it.")
    size = {"avx512": (64, 32), "avx2": (32, 16), "sse2": (16, 16)}[level or supported[0]]
    # These go last, since switching a feature on also switches on those that it builds on.
    off = [f"-{name}" for name in sorted(has) if not has[name]]
    if level:
        return Target(triple, _LEVELS[level][0], ",".join(off), *size)
    return Target(triple, cpu, ",".join(on + off), *size)
