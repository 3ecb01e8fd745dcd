"""The functions of the CUDA runtime that CuPy calls, with the arguments of cuda_runtime_api.h."""

import ctypes
import time
from ctypes import c_float, c_int, c_size_t
from dataclasses import dataclass
from typing import Any

from cuda import bindings

from emulator.binding import Word, store
from emulator.computer import Computer, CudaError, Mark, Status, Work

_NON_BLOCKING = 1
_UNREGISTERED, _PINNED, _ON_DEVICE = 0, 1, 2
_PROPERTIES_BYTES, _WARP_SIZE_OFFSET = 1008, 308  # In cudaDeviceProp, which starts with the name.


@dataclass(eq=False)
class Event:
    mark: Mark | None = None
    seconds: float = 0


class Runtime:
    def __init__(self, computer: Computer) -> None:
        self._computer = computer
        self._objects: dict[int, Any] = {}

    def _hand_out(self, result: int, thing: object) -> None:
        self._objects[id(thing)] = thing
        store(result, c_size_t, id(thing))

    def _destroy(self, handle: Word) -> None:
        del self._objects[handle]

    # ---- Devices

    def cudaGetLastError(self) -> None:
        self._computer.raise_any_fault()

    def cudaDriverGetVersion(self, result: Word) -> None:
        store(result, c_int, self._computer.driver_version * self._computer.switched_on)

    def cudaRuntimeGetVersion(self, result: Word) -> None:
        store(result, c_int, 1000 * int(bindings.__version__.partition(".")[0]))

    def cudaGetDeviceCount(self, result: Word) -> None:
        if not (self._computer.switched_on and self._computer.cards):
            raise CudaError(Status.NoDevice, "no CUDA-capable device is detected")
        self.cudaRuntimeGetVersion(result)
        if self._computer.driver_version < c_int.from_address(result).value:
            raise CudaError(Status.InsufficientDriver, "the driver is older than the runtime")
        store(result, c_int, len(self._computer.cards))

    def cudaGetDevice(self, result: Word) -> None:
        store(result, c_int, self._computer.device)

    def cudaSetDevice(self, device: int) -> None:
        self._computer.select(device)

    def cudaDeviceGetAttribute(self, result: Word, attribute: int, device: int) -> None:
        card = self._computer.card(device)
        known = {
            1: 1024,  # MaxThreadsPerBlock
            10: 32,  # WarpSize
            16: card.processors,
            75: card.capability // 10,
            76: card.capability % 10,
            97: card.shared_bytes,  # MaxSharedMemoryPerBlockOptin
        }
        store(result, c_int, known.get(attribute, 0))

    def cudaGetDeviceProperties(self, result: Word, device: int) -> None:
        name = b"Emulated sm_%d" % self._computer.card(device).capability
        ctypes.memmove(result, name.ljust(_PROPERTIES_BYTES, b"\0"), _PROPERTIES_BYTES)
        store(result + _WARP_SIZE_OFFSET, c_int, 32)

    def cudaDeviceGetPCIBusId(self, result: Word, length: int, device: int) -> None:
        ctypes.memmove(result, b"0000:%02x:00.0\0" % device, length)

    def cudaDeviceCanAccessPeer(self, result: Word, device: int, peer: int) -> None:
        store(result, c_int, False)

    def cudaDeviceSynchronize(self) -> None:
        self._computer.counts["wait"] += 1
        self._computer.finish_device(self._computer.context())
        self._computer.raise_any_fault()

    # ---- Memory

    def cudaMalloc(self, result: Word, size: Word) -> None:
        self._computer.raise_any_fault()
        store(result, c_size_t, self._computer.allocate(size, self._computer.context()))

    def cudaHostAlloc(self, result: Word, size: Word, flags: int) -> None:
        self._computer.context()
        store(result, c_size_t, self._computer.allocate(size, None))

    def cudaFree(self, address: Word) -> None:
        if address:
            self._computer.release(address)
        else:
            self._computer.context()

    cudaFreeHost = cudaFree

    def cudaMemGetInfo(self, free: Word, total: Word) -> None:
        device = self._computer.context()
        store(free, c_size_t, self._computer.free_bytes(device))
        store(total, c_size_t, self._computer.card(device).memory_bytes)

    def cudaPointerGetAttributes(self, result: Word, address: Word) -> None:
        found = self._computer.allocation(address)
        kind = _UNREGISTERED if not found else _PINNED if found.device is None else _ON_DEVICE
        (c_int * 2).from_address(result)[:] = [kind, (found and found.device) or 0]
        (c_size_t * 2).from_address(result + 8)[:] = [address, address * (kind != _ON_DEVICE)]

    def cudaMemcpyAsync(
        self, target: Word, source: Word, size: Word, kind: int, stream: Word
    ) -> None:
        self._computer.raise_any_fault()
        self._computer.counts["copy"] += 1
        self._computer.copy(target, source, size, self._computer.stream(stream))

    def cudaMemcpy(self, target: Word, source: Word, size: Word, kind: int) -> None:
        self.cudaMemcpyAsync(target, source, size, kind, 0)
        self.cudaStreamSynchronize(0)

    def cudaMemcpyPeerAsync(
        self, target: Word, to_device: int, source: Word, device: int, size: Word, stream: Word
    ) -> None:
        self.cudaMemcpyAsync(target, source, size, 0, stream)

    def cudaMemsetAsync(self, address: Word, value: int, size: Word, stream: Word) -> None:
        computer = self._computer
        computer.allocation(address, size)
        computer.queue(computer.stream(stream), lambda: ctypes.memset(address, value, size))

    def cudaMemset(self, address: Word, value: int, size: Word) -> None:
        self.cudaMemsetAsync(address, value, size, 0)

    # ---- Streams and events

    def cudaStreamCreateWithPriority(self, result: Word, flags: int, priority: int) -> None:
        store(result, c_size_t, self._computer.new_stream(blocking=flags != _NON_BLOCKING))

    def cudaStreamDestroy(self, stream: Word) -> None:
        self._computer.destroy_stream(stream)

    def cudaStreamSynchronize(self, stream: Word) -> None:
        self._computer.counts["wait"] += 1
        self._computer.finish(self._computer.stream(stream))

    def cudaStreamWaitEvent(self, stream: Word, event: Word, flags: int) -> None:
        if mark := self._objects[event].mark:
            self._computer.queue(self._computer.stream(stream), mark.reach)

    def cudaEventCreateWithFlags(self, result: Word, flags: int) -> None:
        self._computer.context()
        self._hand_out(result, Event())

    def cudaEventRecord(self, handle: Word, stream: Word) -> None:
        event, on = self._objects[handle], self._computer.stream(stream)
        self._computer.queue(on, lambda: setattr(event, "seconds", time.perf_counter()))
        event.mark = on.mark()

    def cudaEventQuery(self, event: Word) -> None:
        if (mark := self._objects[event].mark) and not mark.reached:
            raise CudaError(Status.NotReady, "the event has not happened yet")

    def cudaEventSynchronize(self, event: Word) -> None:
        self._computer.counts["wait"] += 1
        if mark := self._objects[event].mark:
            mark.reach()
        self._computer.raise_any_fault()

    def cudaEventElapsedTime(self, result: Word, start: Word, end: Word) -> None:
        self.cudaEventQuery(start)
        self.cudaEventQuery(end)
        store(result, c_float, 1000 * (self._objects[end].seconds - self._objects[start].seconds))

    cudaEventDestroy = _destroy

    # ---- Graphs

    def cudaStreamBeginCapture(self, stream: Word, mode: int) -> None:
        if stream < 2:
            raise CudaError(Status.StreamCaptureUnsupported, "the default stream cannot capture")
        self._computer.stream(stream).captured = []

    def cudaStreamIsCapturing(self, stream: Word, result: Word) -> None:
        store(result, c_int, self._computer.stream(stream).captured is not None)

    def cudaStreamEndCapture(self, handle: Word, result: Word) -> None:
        stream = self._computer.stream(handle)
        self._hand_out(result, (stream.device, stream.captured))
        stream.captured = None

    def cudaGraphInstantiate(self, result: Word, graph: Word, flags: Word) -> None:
        self._hand_out(result, list(self._objects[graph]))

    def cudaGraphLaunch(self, graph: Word, handle: Word) -> None:
        self._computer.raise_any_fault()
        nodes: list[Work]
        (device, nodes), stream = self._objects[graph], self._computer.stream(handle)
        if device != stream.device:
            raise CudaError(Status.InvalidResourceHandle, "the graph is for another GPU")
        self._computer.counts.update(replay=1, node=len(nodes))
        for work in nodes:
            self._computer.queue(stream, work)

    cudaGraphDestroy = cudaGraphExecDestroy = _destroy
