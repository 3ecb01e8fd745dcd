"""The machine's float32 peak, from loops of nothing but independent fused multiply-adds."""

import ctypes
import os
import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np

# Enough to hide the instruction's latency, and few enough for sixteen registers.
CHAINS = 12

CUDA_SOURCE = f"""
extern "C" __global__ void spin(float *out, float a, int turns) {{
    float x[{CHAINS}], total = 0;
    #pragma unroll
    for (int i = 0; i < {CHAINS}; i++) x[i] = threadIdx.x + i;
    #pragma unroll 32
    for (int turn = 0; turn < turns; turn++) {{
        #pragma unroll
        for (int i = 0; i < {CHAINS}; i++) x[i] = fmaf(x[i], a, a);
    }}
    #pragma unroll
    for (int i = 0; i < {CHAINS}; i++) total += x[i];
    out[blockIdx.x * blockDim.x + threadIdx.x] = total;
}}
"""


def _best_seconds(function):
    return min(timeit.repeat(function, number=1, repeat=5))


def _llvm_source(lanes):
    vector = f"<{lanes} x float>"
    fma = f"{vector} @llvm.fmuladd.v{lanes}f32"

    def each(line):
        return "\n".join(line.replace("#", str(chain)) for chain in range(CHAINS))

    return f"""
    declare {fma}({vector}, {vector}, {vector})
    define void @spin(ptr %data, i64 %turns) {{
    entry:
      %a = load {vector}, ptr %data, align 4
      {each(f"%start# = load volatile {vector}, ptr %data, align 4")}
      br label %loop
    loop:
      %turn = phi i64 [0, %entry], [%next, %loop]
      {each(f"%x# = phi {vector} [%start#, %entry], [%y#, %loop]")}
      {each(f"%y# = call {fma}({vector} %a, {vector} %a, {vector} %x#)")}
      %next = add i64 %turn, 1
      %more = icmp ult i64 %next, %turns
      br i1 %more, label %loop, label %done
    done:
      {each(f"store volatile {vector} %y#, ptr %data, align 4")}
      ret void
    }}"""


def cpu_flops():
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), features.flatten()
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_llvm_source(lanes)), machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
    spin = signature(engine.get_function_address("spin"))
    cores, turns = len(os.sched_getaffinity(0)), 30_000_000

    def one_core(_):
        spin((ctypes.c_float * lanes)(), turns)

    with ThreadPoolExecutor(cores) as pool:
        seconds = _best_seconds(lambda: list(pool.map(one_core, range(cores))))
    return 2 * lanes * CHAINS * turns * cores / seconds


def gpu_flops():
    import cupy

    device = cupy.cuda.Device()
    blocks, threads, turns = 32 * device.attributes["MultiProcessorCount"], 256, 16
    kernel = cupy.RawKernel(CUDA_SOURCE, "spin")
    out = cupy.empty(blocks * threads, np.float32)

    def launch():
        kernel((blocks,), (threads,), (out, np.float32(0.5), np.int32(turns)))
        device.synchronize()

    while (seconds := _best_seconds(launch)) < 0.02:  # Long enough to hide the launch itself.
        turns *= 4
    return 2 * CHAINS * turns * blocks * threads / seconds
