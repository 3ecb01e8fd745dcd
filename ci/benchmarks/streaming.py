"""Peak memory and speed of one epoch on a file of float32 rows, read in each way that streams.

    python -m ci.benchmarks.streaming [GIGABYTES ...]

Each figure comes from a process of its own. Peak memory needs Linux or macOS.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import xpnet
from xpnet import layers

WIDTH, BATCH = 784, 100
ROW_BYTES = 4 * WIDTH
WAYS = ("array", "memmap", "lazy", "batches")


class FileRows(xpnet.data.LazyRows):
    """Reads each row with a call of its own."""

    def __init__(self, path: str, rows: int) -> None:
        self.path, self.shape, self.dtype = path, (rows, WIDTH), np.dtype("float32")

    def take(self, rows: np.ndarray) -> np.ndarray:
        block = np.empty((len(rows), WIDTH), self.dtype)
        with open(self.path, "rb", buffering=0) as file:
            for row, target in zip(rows.tolist(), block, strict=True):
                file.seek(row * ROW_BYTES)
                file.readinto(target)
        return block


def measure(way: str, path: str) -> None:
    rows = Path(path).stat().st_size // ROW_BYTES
    y = np.arange(rows) % 10

    def batches():
        with open(path, "rb") as file:
            for start in range(0, rows, BATCH):
                x = np.fromfile(file, "float32", BATCH * WIDTH).reshape(-1, WIDTH)
                yield x, y[start : start + BATCH]

    x = {
        "array": lambda: np.fromfile(path, "float32").reshape(rows, WIDTH),
        "memmap": lambda: np.memmap(path, "float32", "r", shape=(rows, WIDTH)),
        "lazy": lambda: FileRows(path, rows),
        "batches": lambda: batches,
    }[way]()
    stack = [layers.Dense(300, "relu"), layers.Dense(100, "relu"), layers.Dense(10)]
    model = xpnet.Sequential([xpnet.Input((WIDTH,)), *stack])
    model.compile("adam", "crossentropy")
    model.train_on_batch(np.zeros((BATCH, WIDTH), "float32"), y[:BATCH])  # Compiles.
    start = time.perf_counter()
    model.fit(x, verbose=0) if way == "batches" else model.fit(x, y, batch_size=BATCH, verbose=0)
    seconds = time.perf_counter() - start
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
    print(
        f"{rows * ROW_BYTES / 1e9:5.1f} GB  {way:8} {peak:6.0f} MB  {rows / seconds:9,.0f} rows/s"
    )


def main(sizes: list[float]) -> None:
    block = np.random.default_rng(0).random((1000, WIDTH), "float32")
    for gigabytes in sizes:
        with tempfile.TemporaryDirectory() as folder:
            with open(path := Path(folder, "rows"), "wb") as file:
                for _ in range(round(gigabytes * 1e9 / block.nbytes)):
                    file.write(block)
            for way in WAYS:
                subprocess.run([sys.executable, "-m", __spec__.name, way, path], check=True)


if __name__ == "__main__":
    if sys.argv[1:2] and sys.argv[1] in WAYS:
        measure(*sys.argv[1:])
    else:
        main([float(size) for size in sys.argv[1:]] or [0.3, 1.0, 3.0])
