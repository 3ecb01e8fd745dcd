"""Milliseconds per training step, for each engine on each workload."""

import statistics
import time
from contextlib import ExitStack, closing

from . import peak
from .drawn import find
from .engines import ENGINES
from .report import print_table
from .worker import Worker, WorkerError
from .workloads import matrix_flops

_RIVALS = {False: "fastest rival", True: "fastest rival with TF32"}


def _contends(name, engine, backend):
    if (
        all(not hasattr(layer, "size") for layer in find(name).layers)
        and len(find(name).shape) == 1
    ):
        return engine != "torch-graph-nhwc"
    # On the CPU, XLA's convolutions are slower inside a loop than outside, up to many times.
    return (backend, engine) != ("numpy", "jax-scan")


def _rows(workload, engine, options):
    whole = options.full or (options.backend == "cupy" and engine != "xpnet-interpreted")
    rows = options.rows or (workload.rows if whole else workload.short_rows)
    return max(1, rows // workload.batch_size) * workload.batch_size


def _run_together(cases, options):
    """Prepare `(workload, engine)` cases at once, then time each alone; yield their results."""
    with ExitStack() as stack:
        workers = {}
        for name, engine in cases:
            rows = _rows(find(name), engine, options)
            worker = Worker(options.backend, engine, name, rows, options.seconds)
            workers[name, engine] = stack.enter_context(closing(worker))
        deadline = time.monotonic() + options.timeout
        for case in cases:
            try:
                workers[case].wait_until_ready(max(0, deadline - time.monotonic()))
            except WorkerError as error:
                workers.pop(case).close()
                yield case, {"error": str(error)}
        for case, worker in workers.items():
            try:
                result = worker.measure(None if options.full else options.timeout)
            except WorkerError as error:
                result = {"error": str(error)}
            worker.close()
            yield case, result


def run(options):
    gpu = options.backend == "cupy"
    cases = [
        (name, engine)
        for name in options.workloads
        for engine in options.engines
        if _contends(name, engine, options.backend)
    ]
    results = {name: {} for name in options.workloads}
    start = time.monotonic()

    def measure(group):
        for (name, engine), result in _run_together(group, options):
            results[name][engine] = _better(results[name].get(engine), result)
            outcome = result.get("error") or f"{result['ms']:.4g} ms, loss {result['loss']:.3f}"
            print(f"[{time.monotonic() - start:3.0f} s] {name}, {engine}: {outcome}")
            options.record("speed", {"results": results})

    for group in [cases] if gpu else [[case] for case in cases]:
        measure(group)
    # A virtual machine's cores move nearer and farther apart, so one turn each can mislead.
    for _ in range(options.rounds - 1):
        for name, row in results.items():
            rivals = {_comparison(row, options, tf32)[0] for tf32 in _precisions(options)}
            if rivals := sorted(rivals & {*row}):
                for engine in ("xpnet", *rivals):
                    measure([(name, engine)])
    flops = peak.gpu_flops() if gpu else peak.cpu_flops()
    _report(results, flops, options)
    _summarise(results, options)
    ours = [
        result
        for row in results.values()
        for engine, result in row.items()
        if not _is_rival(engine, options)
    ]
    return {"peak_flops": flops, "results": results, "ok": all("ms" in each for each in ours)}


def _better(old, new):
    """Keep the faster round, and every round's time. A failure in any round stands."""
    if old is None or "error" in new:
        return new
    return min(old, new, key=lambda result: result["ms"]) | {
        "rounds_ms": [*old.get("rounds_ms", [old["ms"]]), new["ms"]]
    }


def _is_rival(engine, options):
    return ENGINES[options.backend][engine].library != "xpnet"


def _cell(result, key, form, scale=1):
    if result is None:
        return "-"
    return "FAILED" if "error" in result else format(result[key] * scale, form)


def _precisions(options):
    """Whether TF32 is allowed, for each comparison that the chosen rivals make."""
    engines = (ENGINES[options.backend][e] for e in options.engines if _is_rival(e, options))
    return sorted({engine.tf32 for engine in engines}) or [False]


def _comparison(row, options, tf32):
    """The fastest rival with or without TF32, and its time over xpnet's, which is in float32."""
    times = {engine: result["ms"] for engine, result in row.items() if "ms" in result}
    known = ENGINES[options.backend]
    rivals = [name for name in times if _is_rival(name, options) and known[name].tf32 == tf32]
    if not rivals or "xpnet" not in times:
        return ["-", "-"]
    fastest = min(rivals, key=times.get)
    return [fastest, f"{times[fastest] / times['xpnet']:.2f}x"]


def _summarise(results, options):
    for tf32 in _precisions(options):
        ratios = [_comparison(row, options, tf32)[1] for row in results.values()]
        if ratios := [float(ratio.removesuffix("x")) for ratio in ratios if ratio != "-"]:
            mean, worst = statistics.geometric_mean(ratios), min(ratios)
            print(f"\nAgainst the {_RIVALS[tf32]}: geometric mean {mean:.2f}x, worst {worst:.2f}x")


def _report(results, flops, options):
    engines, compared = options.engines, _precisions(options)
    print_table(
        f"Peak {'GPU' if options.backend == 'cupy' else 'resident'} memory, MB, with the data",
        ["workload", *engines],
        [
            [name, *(_cell(row.get(engine), "bytes", ".0f", 1e-6) for engine in engines)]
            for name, row in results.items()
        ],
    )
    print_table(
        f"Milliseconds per step; the limit is matrix arithmetic at {flops / 1e9:,.0f} GFLOP/s",
        [
            "workload",
            *engines,
            "limit",
            *(x for tf32 in compared for x in (_RIVALS[tf32], "speed-up")),
        ],
        [
            [
                name,
                *(_cell(row.get(engine), "ms", ".4g") for engine in engines),
                f"{1000 * matrix_flops(find(name)) / flops:.2g}",
                *(cell for tf32 in compared for cell in _comparison(row, options, tf32)),
            ]
            for name, row in results.items()
        ],
    )
