"""The functions of the CUDA driver that load and launch kernels, with the arguments of cuda.h."""

import ctypes
import math
from ctypes import c_int, c_size_t, c_uint
from dataclasses import dataclass

from emulator.binding import Word, store
from emulator.computer import Computer, CudaError, Status
from emulator.native import Library
from emulator.ptx import Entry

_MAX_THREADS_PER_BLOCK, _MAX_DYNAMIC_SHARED_SIZE_BYTES = 0, 8
_SHARED_BYTES_UNASKED = 48 * 2**10
_ARGUMENT_BYTES = 4096
_LONGEST_GRID = (2**31 - 1, 2**16 - 1, 2**16 - 1)


@dataclass(eq=False)
class Module:
    library: Library
    device: int
    loaded: bool = True


@dataclass(eq=False)
class Function:
    """A kernel. Every other time, it runs its blocks and their threads `backwards`."""

    name: str
    module: Module
    entry: Entry
    shared_bytes: int = _SHARED_BYTES_UNASKED
    backwards: bool = False


class LaunchConfig(ctypes.Structure):
    """CUlaunchConfig."""

    _fields_ = (
        ("shape", c_uint * 6),
        ("shared_bytes", c_uint),
        ("stream", c_size_t),
        ("attributes", c_size_t),
        ("attribute_count", c_uint),
    )


class Driver:
    def __init__(self, computer: Computer) -> None:
        self._computer = computer
        self._modules: dict[int, Module] = {}
        self._functions: dict[int, Function] = {}

    def cuCtxGetCurrent(self, result: Word) -> None:
        device = self._computer.device
        store(result, c_size_t, (device + 1) * (device in self._computer.contexts))

    def cuModuleLoadData(self, result: Word, ptx: Word) -> None:
        self._computer.raise_any_fault()
        module = Module(Library(ctypes.string_at(ptx)), self._computer.context())
        self._modules[id(module)] = module
        store(result, c_size_t, id(module))

    def cuModuleUnload(self, handle: Word) -> None:
        module = self._modules.pop(handle)
        self._computer.finish_device(module.device)
        module.loaded = False

    def cuModuleGetFunction(self, result: Word, handle: Word, text: Word) -> None:
        module, name = self._modules[handle], ctypes.string_at(text).decode()
        function = Function(name, module, module.library.entries[name])
        self._functions[id(function)] = function
        store(result, c_size_t, id(function))

    def cuFuncGetAttribute(self, result: Word, attribute: int, handle: Word) -> None:
        function = self._functions[handle]
        known = {
            _MAX_THREADS_PER_BLOCK: function.entry.most_threads,
            _MAX_DYNAMIC_SHARED_SIZE_BYTES: function.shared_bytes,
        }
        store(result, c_int, known.get(attribute, 0))

    def cuFuncSetAttribute(self, handle: Word, attribute: int, value: int) -> None:
        function = self._functions[handle]
        if attribute == _MAX_DYNAMIC_SHARED_SIZE_BYTES:
            most = self._computer.card(function.module.device).shared_bytes
            if function.module.library.shared_bytes + value > most:
                raise CudaError(Status.InvalidValue, f"a block has {most} bytes of shared memory")
            function.shared_bytes = value

    def cuLaunchKernel(
        self,
        function: Word,
        grid_x: int,
        grid_y: int,
        grid_z: int,
        block_x: int,
        block_y: int,
        block_z: int,
        shared_bytes: int,
        stream: Word,
        arguments: Word,
        extra: Word,
    ) -> None:
        shape = [grid_x, grid_y, grid_z, block_x, block_y, block_z]
        self._launch(self._functions[function], shape, shared_bytes, stream, arguments)

    def cuLaunchKernelEx(self, address: Word, function: Word, arguments: Word, extra: Word) -> None:
        config = LaunchConfig.from_address(address)
        self._computer.counts["overlapped launch"] += config.attribute_count
        shape = list(config.shape)
        self._launch(
            self._functions[function], shape, config.shared_bytes, config.stream, arguments
        )

    def _launch(
        self, function: Function, shape: list[int], shared_bytes: int, handle: int, pointers: int
    ) -> None:
        computer, module, sizes = self._computer, function.module, function.entry.parameter_sizes
        computer.raise_any_fault()
        stream = computer.stream(handle)
        if (
            min(shape) < 1
            or any(length > most for length, most in zip(shape, _LONGEST_GRID, strict=False))
            or math.prod(shape[3:]) > function.entry.most_threads
            or shared_bytes > function.shared_bytes
            or sum(sizes) > _ARGUMENT_BYTES
        ):
            raise CudaError(Status.InvalidValue, f"{function.name} cannot have such a launch")
        if not module.device == stream.device == computer.device:
            raise CudaError(Status.InvalidResourceHandle, "the kernel or stream is another GPU's")
        places = (c_size_t * len(sizes)).from_address(pointers)
        arguments = list(map(ctypes.string_at, places, sizes))

        def work() -> None:
            if computer.fault:
                return
            reason = (
                module.library.run(
                    function.entry, arguments, shape, shared_bytes, function.backwards
                )
                if module.loaded
                else "its module was unloaded"
            )
            function.backwards = not function.backwards
            computer.fault = reason and f"the kernel {function.name} failed: {reason}"

        computer.counts["launch"] += stream.captured is None
        computer.queue(stream, work)
