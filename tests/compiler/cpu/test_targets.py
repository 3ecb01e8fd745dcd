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
        (70, 1103, 37),  # With a transposed left operand, parts of the depth are summed apart.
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


@pytest.fixture
def pretend(monkeypatch):
    """A function that makes LLVM report another machine, and returns the target for that."""
    from xpnet.compiler.cpu import native, target

    native.llvm.initialize_all_targets()
    native.llvm.initialize_all_asmprinters()

    def pretend(triple, cpu, features, level=""):
        monkeypatch.setattr(native.llvm, "get_process_triple", lambda: triple)
        monkeypatch.setattr(native.llvm, "get_host_cpu_name", lambda: cpu)
        monkeypatch.setattr(native.llvm, "get_host_cpu_features", lambda: features)
        return target.target_at.__wrapped__(level)

    return pretend


def assembly(target):
    """Compile a masked store, an atomic addition and a multiply-add."""
    from xpnet.compiler.cpu import code_cache, native

    text = """
declare void @llvm.masked.store.v4f32.p0(<4 x float>, ptr, i32, <4 x i1>)
declare <4 x float> @llvm.fmuladd.v4f32(<4 x float>, <4 x float>, <4 x float>)
define void @f(ptr %p, ptr %count, <4 x float> %x, <4 x i1> %mask) #0 {
  %y = call <4 x float> @llvm.fmuladd.v4f32(<4 x float> %x, <4 x float> %x, <4 x float> %x)
  call void @llvm.masked.store.v4f32.p0(<4 x float> %y, ptr %p, i32 1, <4 x i1> %mask)
  %old = atomicrmw add ptr %count, i64 1 acq_rel
  ret void
}
""" + code_cache._attributes(target)
    with native._context() as context, native.llvm.parse_assembly(text, context) as module:
        return native._machine(target).emit_assembly(module)


@pytest.mark.parametrize("reported", [{}, {"sve": False, "lse": False}, {"sve": True, "lse": True}])
def test_arm_gets_only_the_features_that_the_system_reports(pretend, reported):
    code = assembly(pretend("aarch64-unknown-linux-gnu", "neoverse-n2", reported))
    assert "fmla" in code
    assert ("ldaddal" in code) == any(reported.values())
    assert any(reported.values()) or not re.search(r"\bz\d+\.", code)


@pytest.mark.parametrize("level", ["", "avx2"])
@pytest.mark.parametrize("fma", [True, False])
def test_x86_gets_no_feature_that_the_system_has_off(pretend, level, fma):
    reported = {"sse2": True, "avx2": True, "fma": fma, "avx512f": False, "vpclmulqdq": True}
    reported["avx512vbmi"] = True  # It builds on the two that may be off.
    code = assembly(pretend("x86_64-unknown-linux-gnu", "icelake-server", reported, level))
    assert ("vfmadd" in code) == fma
    assert "%k1" not in code


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        ("sys.modules['llvmlite'] = None", "ModuleNotFoundError"),
        ("import llvmlite.binding as b; b.llvm_version_info = (14, 0, 6)", "older than 0.44"),
        ("import llvmlite.binding as b; del b.initialize_native_target", "AttributeError"),
        ("import llvmlite.binding as b; b.parse_assembly = lambda *_: 1 / 0", "ZeroDivisionError"),
    ],
    ids=["absent", "old", "broken at import", "broken in use"],
)
def test_without_a_working_llvmlite_the_interpreter_serves(damage, reason):
    script = f"""
import sys
{damage}
import numpy as np, xpnet
from xpnet.cli.info import cpu
from xpnet.data.images.decoding import for_each
print(xpnet.jit(lambda x: x + 1)(np.ones(1)))
for_each(print, ["An image"], parallel=True)
print(cpu())
xpnet.jit(lambda x: x + 1, compile=True)(np.ones(1))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert re.match(rf"\[2.\]\nAn image\nCPU, interpreted.*{reason}", result.stdout)
    assert "CompileError: The CPU compiler needs a working llvmlite" in result.stderr
