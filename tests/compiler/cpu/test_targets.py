import functools
import re
import subprocess
import sys

import numpy as np
import pytest

import random_graphs
import xpnet
from benchmarks import with_xpnet, workloads
from numerics import assert_matches, sample

compiled = functools.partial(xpnet.jit, compile=True)


@pytest.mark.parametrize("seed", range(100, 112))
def test_random_graphs_on_each_instruction_set(instruction_set, seed):
    random_graphs.check(seed, compiled, xpnet.get_backend("numpy"), large=seed % 6 == 0)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        (1, 2100, 131),
        (67, 1100, 523),
        (301, 37, 1030),
        (1100, 128, 10),
        (256, 129, 65),
        (97, 9000, 1),
        (4, 1, 1),  # These are small enough to share their code.
        (5, 3, 17),
        (21, 37, 35),
        (37, 300, 10),
        (131, 17, 49),
        (250, 100, 96),
        (1999, 7, 3),
    ],
)
def test_products_across_cache_blocks_in_every_layout(instruction_set, rows, depth, columns):
    a, b, bias = sample((rows, depth)), sample((depth, columns)), sample((columns,))

    def products(a, b, a_t, b_t, bias):
        return a @ b + bias, a_t.T @ b + 1, a @ b_t.T + 2

    exact = a.astype(np.float64) @ b
    results = compiled(products)(a, b, a.T.copy(), b.T.copy(), bias)
    for actual, extra in zip(results, [bias, 1, 2], strict=True):
        assert_matches(actual, (exact + extra).astype(np.float32), scale=3 * depth**0.5)


def test_the_vector_width_follows_the_instruction_set(instruction_set):
    from xpnet.compiler.cpu.target import host_target

    assert (
        host_target().lanes() in {"host": (4, 8, 16), "avx2": (8,), "sse2": (4,)}[instruction_set]
    )


@pytest.mark.parametrize(
    ("name", "triple", "start"),
    [
        ("simple_cnn", "aarch64-unknown-linux-gnu", rb"\x7fELF.{14}\xb7"),
        ("fashion_mlp", "arm64-apple-darwin", rb"\xcf\xfa\xed\xfe\x0c\0\0\x01"),
    ],
    ids=["ELF", "Mach-O"],
)
def test_a_training_step_compiles_for_neon(monkeypatch, name, triple, start):
    if sys.platform == "win32":
        pytest.skip("on Windows, llvmlite makes ELF whatever the target")
    from xpnet.compiler.cpu import code_cache, codegen, driver, executable, ir, native
    from xpnet.compiler.cpu.target import Target

    native.llvm.initialize_all_targets()
    native.llvm.initialize_all_asmprinters()
    graphs = []
    monkeypatch.setattr(
        executable, "generate", lambda g, t: graphs.append(g) or codegen.generate(g, t)
    )
    workload = workloads.WORKLOADS[name]
    with_xpnet.build(workload, "numpy", jit=True).fit(*workloads.make_data(workload, 8), verbose=0)

    neon = Target(triple, "generic", "+neon", 16, 32)
    stages = codegen.generate(graphs[0], neon)
    stages += [word for stage in stages for word in stage.words if isinstance(word, ir.Function)]
    text = code_cache.module_text({f"f{n}": stage for n, stage in enumerate(stages)}, neon)
    code = native.object_code(text, neon)
    for file in (code, native.object_code(driver.driver_text(neon), neon)):
        assert re.match(start, file, re.DOTALL)  # The format's signature and its number for Arm.
    words = np.frombuffer(code[: len(code) // 4 * 4], "<u4")
    assert np.count_nonzero(words & 0xFFE0FC00 == 0x4E20CC00) > 20  # FMLA on four floats.


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("XPNET_CPU", "avx3")
    with pytest.raises(ValueError, match="XPNET_CPU is 'avx3'"):
        compiled(lambda x: x + 1)(np.ones(3))


def test_without_llvmlite_the_interpreter_serves():
    script = """
import sys
sys.modules["llvmlite"] = None
import numpy as np, xpnet
print(xpnet.jit(lambda x: x + 1)(np.ones(1)))
xpnet.jit(lambda x: x + 1, compile=True)(np.ones(1))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "[2.]\n"
    assert "CompileError: The CPU compiler needs a working llvmlite" in result.stderr
