"""From a graph to the launches of one step, their source, and their memory."""

import collections
import functools
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from typing import NamedTuple

from xpnet.compiler.cuda.chains import Chain
from xpnet.compiler.cuda.code import THREADS, CudaCode
from xpnet.compiler.cuda.cublas import ALIGNMENT, LibraryProduct
from xpnet.compiler.cuda.exchange import Exchange
from xpnet.compiler.cuda.instructions import c_type
from xpnet.compiler.cuda.loops import LoopTask
from xpnet.compiler.cuda.lowering import lower
from xpnet.compiler.cuda.scan import Repeat, with_copies
from xpnet.compiler.cuda.schedule import Group, schedule
from xpnet.compiler.cuda.tasks import Generated, GpuTarget, Task
from xpnet.compiler.cuda.tiles import TiledProduct
from xpnet.compiler.fuse import fuse, fuse_step
from xpnet.compiler.kernels import Buffer, Kernel, Storage, View
from xpnet.compiler.memory import Arena, plan_memory
from xpnet.compiler.simplify import ANY_LENGTH, simplify
from xpnet.graph.nodes import Graph
from xpnet.graph.primitives import Primitive
from xpnet.graph.timing import Work

_MOST_BUFFERS = 256  # Their addresses are a kernel's arguments, which have limited room.
_ACCUMULATORS_IN_128_REGISTERS = 16  # With 32, ptxas spills now and then; with 64, often.
_LARGE = 8  # Blocks for each processor.
_NARROW_BELOW = 2**30  # Elements that 32-bit indices reach, with room to overshoot.


class Wave(NamedTuple):
    """A launch of the kernel `wave(frame, step, *addresses)`, with the addresses of `buffers`.

    Inputs and outputs differ between calls, so the kernel finds them in `frame`: their addresses
    in device memory, inputs first. Those that are not whole columns advance with `step`.
    """

    label: str
    body: str
    headers: tuple[str, ...]
    wide: bool  # Whether indices need 64 bits.
    blocks: int
    shared_bytes: int
    buffers: tuple[Buffer, ...]

    @property
    def prelude(self) -> str:
        index = "unsigned long long" if self.wide else "unsigned"
        settings = f"constexpr int THREADS = {THREADS};\nusing Index = {index};\n"
        return settings + "".join(map(_header, self.headers))

    @property
    def source(self) -> str:
        return self.prelude + self.body


Launch = Wave | LibraryProduct | Exchange | Repeat


class LaunchPlan(NamedTuple):
    """Launches that run one after another, and the buffers whose addresses they are given."""

    launches: list[Launch]
    buffers: list[Buffer]
    arena: Arena

    def distinct(self) -> Iterator[Launch]:
        """Yield the launches, with those of one step in place of each loop."""
        for each in self.launches:
            yield from each.step.distinct() if isinstance(each, Repeat) else [each]

    def queued(self) -> int:
        """Count the launches that are queued."""
        return sum(
            len(each.positions) * each.step.queued() if isinstance(each, Repeat) else 1
            for each in self.launches
        )


def unrolled(
    launches: Sequence[Launch], addresses: Mapping[Buffer, int]
) -> Iterator[tuple[Wave | LibraryProduct | Exchange, Mapping[Buffer, int]]]:
    """Yield what to queue, in order, each with the addresses that its buffers then have."""
    for each in launches:
        if isinstance(each, Repeat):
            for inner in each.addresses(addresses):
                yield from unrolled(each.step.launches, inner)
        else:
            yield each, addresses


def plan(graph: Graph, target: GpuTarget) -> LaunchPlan:
    return _planned(_kernels(graph), len(graph.inputs), target)


def plan_apart(graph: Graph, target: GpuTarget) -> tuple[LaunchPlan, dict[Work, list[Launch]]]:
    """Give each of the fuser's kernels launches of its own, so that they can be timed."""
    tasks = {kernel.work(): _tasks(kernel, target) for kernel in _kernels(graph)}
    uses = _count_uses([task for each in tasks.values() for task in each])
    pieces = {
        work: _launches(each, uses, len(graph.inputs), target) for work, each in tasks.items()
    }
    return _with_memory([launch for each in pieces.values() for launch in each]), pieces


def _kernels(graph: Graph) -> list[Kernel]:
    # Waves already put tiny kernels side by side. Fusing them would only add dependencies.
    return fuse(simplify(graph), tiny=0)


def _planned(kernels: Sequence[Kernel], inputs: int, target: GpuTarget) -> LaunchPlan:
    tasks = [task for kernel in kernels for task in _tasks(kernel, target)]
    return _with_memory(_launches(tasks, _count_uses(tasks), inputs, target))


def _tasks(kernel: Kernel, target: GpuTarget) -> Sequence[Task]:
    if not kernel.roots or kernel.roots[0].op is not Primitive.SCAN:
        return lower(kernel, target)
    *copies, scan = with_copies(kernel)
    repeat = Repeat(scan, _planned(fuse_step(scan, tiny=0), 0, target))
    return [*(task for copy in copies for task in lower(copy, target)), repeat]


def _count_uses(tasks: Sequence[Task]) -> Mapping[Buffer, int]:
    return collections.Counter(buffer for task in tasks for buffer in task.buffers())


def _launches(
    tasks: Sequence[Task], uses: Mapping[Buffer, int], inputs: int, target: GpuTarget
) -> list[Launch]:
    launches: list[Launch] = []
    for groups in schedule(tasks):
        ready = [task for group in groups for task in group.stages]
        launches += [task for task in ready if isinstance(task, LibraryProduct | Exchange | Repeat)]
        for together in _launch_sets(list(_generated(groups, uses)), target):
            launches.append(_wave(together, inputs, target))
    return launches


def _with_memory(launches: list[Launch]) -> LaunchPlan:
    steps = [each.buffers if isinstance(each, Wave) else each.buffers() for each in launches]
    buffers = list(dict.fromkeys(buffer for step in steps for buffer in step))
    return LaunchPlan(launches, buffers, plan_memory(steps, ALIGNMENT))


@functools.cache
def _header(name: str) -> str:
    return resources.files("xpnet.compiler.cuda").joinpath(name).read_text("ascii")


def _generated(groups: Sequence[Group], uses: Mapping[Buffer, int]) -> Iterator[Generated]:
    for group in groups:
        task, *others = group.stages
        if others:
            yield Chain(group, uses)
        elif isinstance(task, Generated):
            if isinstance(task, LoopTask):
                task.settle()
            yield task


def _launch_sets(tasks: Sequence[Generated], target: GpuTarget) -> Iterator[list[Generated]]:
    """Divide a wave. Tiles take so many registers that a large loop beside them would starve."""
    tiles = any(isinstance(task, TiledProduct) for task in tasks)
    apart = [
        t
        for t in tasks
        if tiles and isinstance(t, LoopTask) and t.blocks > _LARGE * target.processors
    ]
    for part in ([task for task in tasks if task not in apart], apart):
        together: list[Generated] = []
        buffers: set[Buffer] = set()
        # Blocks start in order, and the slowest should not start last.
        for task in sorted(part, key=lambda task: not isinstance(task, TiledProduct)):
            if together and len(buffers.union(task.buffers())) > _MOST_BUFFERS:
                yield together
                together, buffers = [], set()
            together.append(task)
            buffers.update(task.buffers())
        if together:
            yield together


def _span(buffer: Buffer) -> int:
    """Count the elements from a buffer's first to its last. A track may skip some between them."""
    if buffer.storage is not Storage.TRACK:
        return buffer.size
    view: View = buffer.source.view
    return 1 + sum((n - 1) * stride for n, stride in zip(view.shape, view.strides, strict=True))


def _wave(tasks: Sequence[Generated], inputs: int, target: GpuTarget) -> Wave:
    code, blocks = CudaCode(), 0
    for task in tasks:
        with code.block(f"{'else ' * bool(blocks)}if (blockIdx.x < {blocks + task.blocks})"):
            code.line(f"const Index block = blockIdx.x - {blocks};")
            task.emit(code)
        blocks += task.blocks

    used = dict.fromkeys(buffer for task in tasks for buffer in task.buffers())
    parameters, declarations, passed = ["const u64* frame", "u64 step"], [], []
    for buffer in filter(code.arrays.__contains__, used):
        name, kind = code.arrays[buffer], c_type(buffer.dtype)
        if buffer.storage in (Storage.INPUT, Storage.OUTPUT):
            slot = buffer.source + inputs * (buffer.storage is Storage.OUTPUT)
            address = f"reinterpret_cast<{kind}*>(frame[{slot}])"
            address += f" + step * {buffer.size}" if buffer.size < ANY_LENGTH else ""
        else:
            address = f"{name}_address"
            parameters.append(f"{kind}* {address}")
            passed.append(buffer)
        size = min(_span(buffer), ANY_LENGTH)
        declarations.append(f"  const Array<{kind}, {size}> {name}{{{address}, 0}};")

    # Two blocks on a processor hide each other's waits, but leave a thread only 128 registers.
    few = max(task.accumulators for task in tasks) <= _ACCUMULATORS_IN_128_REGISTERS
    resident = 2 if few and blocks > target.processors else 1
    lines = [
        f'extern "C" __global__ void __launch_bounds__(THREADS, {resident})'
        f" wave({', '.join(parameters)}) {{",
        "  extern __shared__ __align__(16) char shared[];",
        "  await_previous_kernel();",
        *declarations,
        *code.lines,
        "}\n",
    ]
    counts = [*(_span(b) for b in used if b.size < ANY_LENGTH), *(task.extent for task in tasks)]
    return Wave(
        label=" | ".join(task.label for task in tasks),
        body="\n".join(lines),
        headers=("common.cuh", *dict.fromkeys(name for task in tasks for name in task.headers)),
        wide=max(counts) >= _NARROW_BELOW,
        blocks=blocks,
        shared_bytes=max(task.shared_bytes for task in tasks),
        buffers=tuple(passed),
    )
