"""What crossing ONNX costs: an imported CNN against a native one, our file against PyTorch's."""

import functools
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import nn

import xpnet
from xpnet import layers
from xpnet.interop import from_onnx, to_onnx

ROWS, WIDTHS = 64, (32, 64, 128)


def native():
    parts = [xpnet.Input((32, 32, 3))]
    for width in WIDTHS:
        parts += [layers.Conv2D(width, 3, padding="same", activation="relu"), layers.MaxPooling2D()]
    return xpnet.Sequential([*parts, layers.Flatten(), layers.Dense(10, "softmax")])


def pytorch():
    parts = []
    for before, width in zip((3, *WIDTHS), WIDTHS, strict=False):
        parts += [nn.Conv2d(before, width, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*parts, nn.Flatten(), nn.Linear(16 * WIDTHS[-1], 10), nn.Softmax(1)).eval()


def compare(title, ours, reference):
    """Print the best time of each, over alternating rounds."""
    best = [np.inf, np.inf]
    for _ in range(20):
        for side, work in enumerate((ours, reference)):
            start = time.perf_counter()
            work()
            best[side] = min(best[side], time.perf_counter() - start)
    print(f"{title}: {best[0] * 1e3:.2f} ms / {best[1] * 1e3:.2f} ms = {best[0] / best[1]:.2f}")


def served(path, x):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(path, options)
    return functools.partial(session.run, None, {session.get_inputs()[0].name: x})


def main(folder):
    last = np.random.default_rng(0).random((ROWS, 32, 32, 3), "float32")
    first, y = np.ascontiguousarray(last.transpose(0, 3, 1, 2)), np.arange(ROWS) % 10
    ours, theirs = folder / "xpnet.onnx", folder / "torch.onnx"
    torch.onnx.export(pytorch(), (torch.tensor(first),), theirs, dynamo=False)
    to_onnx(model := native(), ours)
    pairs = (from_onnx(theirs), first), (model, last)
    for each, _ in pairs:
        each.compile("adam", "sparse_categorical_crossentropy")
    compare("predict, imported / native", *(functools.partial(m.predict, x) for m, x in pairs))
    steps = (functools.partial(m.train_on_batch, x, y) for m, x in pairs)
    compare("training step, imported / native", *steps)
    compare("ONNX Runtime, xpnet's file / PyTorch's", served(ours, last), served(theirs, first))

    steps = np.random.default_rng(0).random((ROWS, 100, 32), "float32")
    to_onnx(
        xpnet.Sequential([xpnet.Input((100, 32)), layers.LSTM(64, return_sequences=True)]), ours
    )
    for x in (steps, steps[:1]):
        torch.onnx.export(
            nn.LSTM(32, 64, batch_first=True), (torch.tensor(x),), theirs, dynamo=False
        )
        compare(f"The same for an LSTM, {len(x)} rows", served(ours, x), served(theirs, x))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
