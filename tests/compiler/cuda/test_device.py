"""What reaches the CUDA driver, with a recorder in its place."""

import ctypes
import re
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import xpnet
from compiler.cuda import host
from numerics import require
from xpnet.backends import NUMPY
from xpnet.compiler.cuda import driver
from xpnet.compiler.cuda.plan import Wave, plan
from xpnet.compiler.cuda.tasks import Target
from xpnet.errors import CompileError, DeviceMemoryError
from xpnet.graph.tracing import Spec, trace


class Recorder:
    """Decodes `cuLaunchKernelEx`'s arguments. A kernel's handle is its number of parameters."""

    def __init__(self):
        self.launches, self.status = [], 0
        prototype = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)
        self.cuLaunchKernelEx = prototype(self._record)

    def _record(self, address, count, pointers, extra):
        config = driver.LaunchConfig.from_address(address)
        places = (ctypes.c_void_p * count).from_address(pointers)
        self.launches.append(
            SimpleNamespace(
                arguments=[ctypes.c_uint64.from_address(place).value for place in places],
                shape=(config.gridDimX, config.blockDimX, config.sharedMemBytes, config.hStream),
                early=[each.value[0] for each in config.attrs[: config.numAttrs]] == [1],
            )
        )
        return self.status


def kernel(source, name, options=()):
    parameters = re.search(rf" {name}\((.*?)\)", source)[1]
    return SimpleNamespace(kernel=SimpleNamespace(ptr=len(parameters.split(","))))


@pytest.fixture
def recorder(monkeypatch):
    recorder = Recorder()
    monkeypatch.setattr(driver, "_driver", lambda: recorder)
    return recorder


def open_device(monkeypatch, capability="90"):
    module, cupy = require("xpnet.compiler.cuda.device"), mock.MagicMock(RawKernel=kernel)
    cupy.cuda.runtime.driverGetVersion.return_value = 13000
    cupy.cuda.Stream().ptr, cupy.cuda.get_current_stream().ptr = 7, 8
    monkeypatch.setattr(module, "cupy", cupy)
    backend = mock.MagicMock(tf32=True)
    backend.device.compute_capability = capability
    return module.Device(backend)


def centring(rows):
    def centre(x):
        xp = xpnet.array_namespace(x)
        return xp.exp(x) - xp.mean(xp.exp(x), axis=0)

    return trace(centre, [Spec((rows, 512), np.dtype("float32"))]).graph


FRAME = SimpleNamespace(data=SimpleNamespace(ptr=2**40))


@pytest.mark.parametrize("capability", ["75", "90"])
def test_capture_launches_each_wave_of_each_step(recorder, capability, monkeypatch):
    device, step = open_device(monkeypatch, capability), plan(centring(4096), Target(8))
    assert device.target.tf32 == (capability == "90")
    addresses = {buffer: 2**41 + offset for buffer, offset in step.arena.offsets.items()}
    device.load(step.launches)
    device.capture(step.launches, addresses, FRAME, 3)
    waves = [(number, wave) for number in range(3) for wave in step.launches]
    for launch, (number, wave) in zip(recorder.launches, waves, strict=True):
        assert isinstance(wave, Wave)
        assert launch.arguments == [2**40, number, *map(addresses.get, wave.buffers)]
        assert launch.shape == (wave.blocks, 256, wave.shared_bytes, 7)
        assert launch.early == (capability == "90" and launch is not recorder.launches[0])


def test_a_long_frame_is_written_in_pieces_on_the_current_stream(recorder, monkeypatch):
    words, memory = list(range(100, 137)), {}
    open_device(monkeypatch).write_frame(FRAME, words)
    for launch in recorder.launches:
        target, *values = launch.arguments
        memory.update(enumerate(values, (target - 2**40) // 8))
        assert (launch.shape, launch.early) == ((1, 1, 0, 8), False)
    assert [memory[i] for i in range(len(words))] == words


def test_a_failed_launch_raises(recorder, monkeypatch):
    recorder.status = 701
    with pytest.raises(CompileError, match="701"):
        open_device(monkeypatch).write_frame(FRAME, [1])


def test_a_step_too_large_for_memory_names_a_batch_size_that_fits(monkeypatch):
    free = 2**30
    monkeypatch.setattr("xpnet.graph.program.free_bytes_after", lambda error, backend: free)
    program = host.HostProgram(centring(2**46), NUMPY)
    with pytest.raises(DeviceMemoryError, match=r"about [\d,]+ MiB.* 1,024 MiB is free") as caught:
        program(np.broadcast_to(np.float32(0), (2**46, 512)))
    size = int(re.search(r"batch_size=(\d+)", str(caught.value))[1])
    input_and_output = 2 * size * 512 * 4
    assert free / 8 < plan(centring(size), Target(8)).arena.nbytes + input_and_output <= free
