import pytest

from numerics import require


@pytest.fixture(autouse=True)
def needs_llvmlite():
    require("llvmlite")


@pytest.fixture(params=["host", "avx2", "sse2"])
def instruction_set(request, monkeypatch):
    """Generate code for this machine, then for each older x86 level that it can run."""
    if request.param != "host":
        llvm = require("llvmlite.binding")
        x86 = llvm.get_process_triple().startswith("x86_64")
        if not (x86 and llvm.get_host_cpu_features().get(request.param)):
            pytest.skip(f"this processor does not run {request.param}")
        monkeypatch.setenv("XPNET_CPU", request.param)
    return request.param
