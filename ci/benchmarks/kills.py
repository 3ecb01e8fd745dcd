"""Kill training at random moments, resume it, and compare the result with an unbroken run.

    python -m ci.benchmarks.kills [RUNS]

Each run is killed once or twice with SIGKILL. It saves within its epochs too, so most kills land
in a save. Runs are forked, to spare each the start of Python, so this needs Linux or macOS.
"""

import hashlib
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import numpy as np

import xpnet
from xpnet import callbacks, layers


def train(folder: Path) -> str:
    """Train or resume, and return a checksum of all that comes of it."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 6)).astype("float32")
    y = (x[:, 0] * x[:, 1] + rng.normal(size=200) / 2 > 0).astype(int)
    xpnet.seed(0)
    stack = [layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.2), layers.Dense(1)]
    model = xpnet.Sequential([xpnet.Input((6,)), *stack])
    optimizer = xpnet.optimizers.Adam(xpnet.schedules.CosineDecay(0.05, alpha=0.1))
    model.compile(optimizer, "crossentropy", ["accuracy", "auc"], weighted_metrics=["accuracy"])
    hooks = [
        callbacks.ReduceLROnPlateau(patience=1, factor=0.5),
        callbacks.EarlyStopping(patience=9, restore_best_weights=True),
        callbacks.CSVLogger(folder / "log.csv", append=True),
        callbacks.ModelCheckpoint(folder / "best", save_best_only=True, save_weights_only=True),
        callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: None),  # A save a step.
    ]
    history = model.fit(
        x,
        y,
        epochs=4,
        batch_size=40,
        validation_split=0.2,
        sample_weight=rng.random(200),
        callbacks=hooks,
        checkpoint=folder / "run",
        checkpoint_every=0,
        verbose=0,
    )
    found = [*model.get_state()[0].values()]
    model.load_weights(folder / "best")
    parts = [array.tobytes() for array in (*found, *model.get_weights())]
    parts += [repr(history.history).encode(), (folder / "log.csv").read_bytes()]
    return hashlib.sha256(b"".join(parts)).hexdigest()


def forked(folder: Path, delay: float | None = None) -> tuple[str, float]:
    """Train in a child, and kill it `delay` seconds after it has claimed its checkpoint folder.

    Return its checksum, if it got that far, and the seconds from that claim on.
    """
    result, lock = folder / "result", folder / "run" / "checkpoint.lock"
    lock.unlink(missing_ok=True)
    if not (child := os.fork()):
        try:
            result.write_text(train(folder))
        except BaseException:
            result.write_text(traceback.format_exc())
        os._exit(0)
    while not (lock.exists() or result.exists()):
        time.sleep(0.003)
    start = time.perf_counter()
    if delay is not None:
        time.sleep(delay)
        os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    found = result.read_text() if result.exists() else ""
    result.unlink(missing_ok=True)
    return found, time.perf_counter() - start


def trial(runs: int, home: Path, seed: int = 0) -> Counter[str]:
    """Count the runs that end as an unbroken one does, and where the kills landed."""
    folders = [home / str(number) for number in range(runs + 2)]
    for folder in folders:
        folder.mkdir()
    forked(folders.pop())  # Fills the cache of compiled code.
    expected, seconds = forked(folders.pop())
    assert len(expected) == 64, expected
    rng, counts = random.Random(seed), Counter[str]()
    for folder in folders:
        kills = rng.randint(1, 2)
        while kills:
            fresh, delay = not any(folder.iterdir()), rng.uniform(0, seconds)
            found, _ = forked(folder, delay)
            if found:  # It was quicker than the kill, which does not count.
                assert found == expected, found
                seconds = delay if fresh else seconds  # The machine may have been busy before.
                folder = Path(tempfile.mkdtemp(dir=home))
                continue
            kills -= 1
            counts["kills"] += 1
            counts["kills during a save"] += any(folder.rglob("*.partial"))
        found, _ = forked(folder)
        counts["identical"] += found == expected
        if found != expected:
            print(found, (folder / "log.csv").read_text(), sep="\n", file=sys.stderr)
    return counts


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 100
    with tempfile.TemporaryDirectory() as scratch:
        outcome = trial(count, Path(scratch))
    print(f"{count} runs:", ", ".join(f"{n} {what}" for what, n in outcome.items()))
    sys.exit(outcome["identical"] != count)
