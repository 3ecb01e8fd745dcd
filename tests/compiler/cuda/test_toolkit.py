"""What NVIDIA's own compiler, headers and library can check on any machine."""

import ctypes
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import xpnet
from benchmarks import with_xpnet, workloads
from benchmarks.workloads import WORKLOADS
from compiler.cuda.cases import CASES
from lacking import give_up
from numerics import require
from xpnet.compiler.cuda import cublas, driver
from xpnet.compiler.cuda.plan import Wave, plan
from xpnet.compiler.cuda.tasks import GpuTarget
from xpnet.compiler.kernels import Buffer
from xpnet.compiler.simplify import gathering
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.tracing import Spec, trace

# Each compute capability, with the multiprocessors of a common card that has it.
CARDS = {75: 40, 80: 108, 86: 82, 89: 128, 90: 132, 120: 170}


def spills(sources, capability):
    """Compile down to machine code, with NVRTC's own ptxas, and return the bytes each spills."""
    nvrtc, device = require("cupy").cuda.nvrtc, require("xpnet.compiler.cuda.device")
    # CuPy adds -ftz to what it is given.
    options = [f"-arch=sm_{capability}", *device.OPTIONS, "-ftz=true", "--ptxas-options=-v"]

    def build(source):
        program = nvrtc.createProgram(source, "wave.cu", [], [])
        try:
            nvrtc.compileProgram(program, options)
        except nvrtc.NVRTCError:
            pytest.fail(nvrtc.getProgramLog(program))
        assert nvrtc.getCUBIN(program).startswith(b"\x7fELF")
        counts = re.findall(r"(\d+) bytes spill stores", nvrtc.getProgramLog(program))
        nvrtc.destroyProgram(program)
        return max(map(int, counts))

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(build, sources))


def sources_of(graphs, capability, tf32=False):
    target = GpuTarget.of(capability, CARDS[capability], tf32)
    waves = [w for graph in graphs for w in plan(graph, target).distinct() if isinstance(w, Wave)]
    assert max(wave.shared_bytes for wave in waves) <= target.shared_bytes
    return list({wave.source: None for wave in waves})


def training_step(name, monkeypatch):
    graphs, workload = [], WORKLOADS[name]
    monkeypatch.setattr(Interpreter, "_sweep", lambda self, *_: graphs.append(self.graph) or [])
    x, y = workloads.make_data(workload, workload.batch_size)
    with_xpnet.build(workload, "numpy", False).fit(x, y, batch_size=len(x), epochs=1, verbose=0)
    return gathering(graphs[0])


@pytest.mark.parametrize("capability", CARDS)
@pytest.mark.parametrize("name", WORKLOADS)
def test_no_kernel_of_the_workloads_spills(name, capability, monkeypatch):
    assert not any(spills(sources_of([training_step(name, monkeypatch)], capability), capability))


@pytest.mark.parametrize("capability", [80, 90, 120])
def test_nor_with_tf32(capability, monkeypatch):
    sources = sources_of([training_step("convnet", monkeypatch)], capability, tf32=True)
    assert any("Tf32Sums<" in source for source in sources)
    assert not any(spills(sources, capability))


def test_a_spill_would_be_seen(monkeypatch):
    sources = sources_of([training_step("convnet", monkeypatch)], 90)
    assert any(spills([source.replace("(THREADS, 1)", "(THREADS, 3)") for source in sources], 90))


@pytest.mark.parametrize("capability", [75, 120])
def test_every_primitive_compiles_to_machine_code(capability):
    """The emulator runs these for 9.0. From 10.0 on, NVRTC has another optimiser."""
    graphs = [
        trace(lambda *xs, f=f: f(xpnet.array_namespace(), *xs), list(map(Spec.of, arrays))).graph
        for f, *arrays in CASES.values()
    ]
    sources = [require("xpnet.compiler.cuda.device").WRITE_WORDS, *sources_of(graphs, capability)]
    assert len(spills(sources, capability)) > len(CASES)


def assert_statically(declarations, facts):
    if not shutil.which("gcc"):
        give_up("needs gcc")
    checks = "".join(f'_Static_assert({fact}, "");\n' for fact in facts)
    source = f"#include <stddef.h>\n#include <stdint.h>\n{declarations}\n{checks}"
    command = ["gcc", "-fsyntax-only", "-xc", "-"]
    done = subprocess.run(command, input=source, text=True, capture_output=True)
    assert not done.returncode, done.stderr


def header(library, name):
    folder = require("cuda.pathfinder").find_nvidia_header_directory(library)
    return Path(folder, name)


def layout_assertions(name, structure):
    yield f"sizeof({name}) == {ctypes.sizeof(structure)}"
    for field, _ in structure._fields_:
        yield f"offsetof({name}, {field}) == {getattr(structure, field).offset}"


def test_the_launch_structures_match_cuda_h():
    attribute = "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION"
    facts = [
        f"{attribute} == {getattr(driver, attribute)}",
        *layout_assertions("CUlaunchAttribute", driver.LaunchAttribute),
        *layout_assertions("CUlaunchConfig", driver.LaunchConfig),
    ]
    assert_statically(f'#include "{header("cudart", "cuda.h")}"', facts)


def test_the_cublaslt_bindings_match_its_headers():
    paths = [header("cublas", "cublasLt.h"), header("cublas", "cublas_api.h")]
    text = "".join(path.read_text() for path in [*paths, header("cudart", "library_types.h")])
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.DOTALL)
    for name, value in cublas.CONSTANTS.items():
        assert re.search(rf"\b{name}\s*=\s*{value}\b", text), name

    def kind(parameter):
        spelt = parameter.split()[0]
        handle = re.search(r"(Handle|Desc|Layout|Preference|Stream)_t$", spelt)
        if handle or "*" in parameter or "[" in parameter:
            return ctypes.c_void_p
        sized = {"size_t": ctypes.c_size_t, "uint64_t": ctypes.c_uint64, "int64_t": ctypes.c_int64}
        return sized.get(spelt, ctypes.c_int)

    for name, arguments in cublas.SIGNATURES.items():
        parameters = re.search(rf"CUBLASWINAPI\s+cublasLt{name}\((.*?)\);", text, re.DOTALL)[1]
        assert list(map(kind, parameters.split(","))) == arguments, name

    result = re.search(r"typedef struct \{([^}]*)\} cublasLtMatmulHeuristicResult_t;", text)[0]
    algorithm = re.search(r"typedef struct \{([^}]*)\} cublasLtMatmulAlgo_t;", text)[0]
    facts = layout_assertions("cublasLtMatmulHeuristicResult_t", cublas.HeuristicResult)
    assert_statically(f"typedef enum {{ SUCCESS }} cublasStatus_t;{algorithm}{result}", facts)


def attribute(kind, descriptor, number, c_type):
    value, written = c_type(), ctypes.c_size_t()
    size = ctypes.c_size_t(ctypes.sizeof(value))
    read = getattr(cublas.library(), f"cublasLt{kind}GetAttribute")
    assert read(descriptor, number, ctypes.byref(value), size, ctypes.byref(written)) == 0
    return value.value


@pytest.mark.parametrize(
    ("dtype", "tf32", "compute"), [("f4", False, 68), ("f4", True, 77), ("f8", True, 70)]
)
def test_the_real_library_takes_the_descriptors(dtype, tf32, compute):
    require("cupy")
    left, right, result = (
        Buffer(2 * rows * columns, np.dtype(dtype)).view((2, rows, columns))
        for rows, columns in [(3, 5), (7, 5), (3, 7)]
    )
    matmul = cublas.Matmul(cublas.LibraryProduct(left, right.transpose([0, 2, 1]), result, tf32))
    # The compute type, then whether the first and the second factor are transposed.
    settings = [attribute("MatmulDesc", matmul.operation, n, ctypes.c_int) for n in (0, 3, 4)]
    assert settings == [compute, 1, 0]
    # Rows, columns, leading dimension and batch stride, column-major.
    shapes = [
        [attribute("MatrixLayout", layout, n, ctypes.c_int64) for n in (2, 3, 4, 6)]
        for layout in matmul.layouts
    ]
    assert shapes == [[5, 7, 5, 35], [5, 3, 5, 15], [7, 3, 7, 21]]
