"""Time epochs from a folder of images against the same pixels in an array."""

import argparse
import sys
import time

import numpy as np

import xpnet
from xpnet import layers

from .report import print_table

MOST = 1.15


def convnet(shape, classes):
    """A light network, so that any cost of reading shows."""
    model = xpnet.Sequential(
        [
            xpnet.Input(shape),
            layers.Rescaling(1 / 255),
            layers.Conv2D(16, 3, activation="relu"),
            layers.MaxPooling2D(2),
            layers.Flatten(),
            layers.Dense(classes),
        ]
    )
    model.compile("adam", "crossentropy")
    return model


def epoch_seconds(model, *data):
    """Time two epochs of one fit."""
    marks = [time.perf_counter()]

    class Clock(xpnet.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            marks.append(time.perf_counter())

    model.fit(*data, epochs=2, batch_size=128, callbacks=[Clock()], verbose=0)
    return np.diff(marks)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="CIFAR-10's train folder")
    root, start = parser.parse_args().folder, time.perf_counter()
    folder = xpnet.data.ImageFolder(root)
    print(f"{folder}, listed and checked in {time.perf_counter() - start:.1f} s")
    files, arrays = [], []
    for _ in range(3):
        folder = folder.subset(slice(None))  # With nothing decoded yet.
        files.append(epoch_seconds(convnet(folder.x.shape[1:], len(folder.classes)), folder))
        x = folder.x.take(np.arange(len(folder)))
        arrays.append(epoch_seconds(convnet(x.shape[1:], len(folder.classes)), x, folder.y))
    best = {"folder": np.min(files, axis=0), "array": np.min(arrays, axis=0)}
    rows = [[name, *(f"{s:.2f}" for s in seconds)] for name, seconds in best.items()]
    print_table("Seconds, the fastest of three rounds", ["from", "epoch 1", "epoch 2"], rows)
    ratio = best["folder"][1] / best["array"][1]
    print(f"\nAfter the first epoch the folder takes {ratio:.2f} times as long; at most {MOST}.")
    return ratio > MOST


if __name__ == "__main__":
    sys.exit(int(main()))
