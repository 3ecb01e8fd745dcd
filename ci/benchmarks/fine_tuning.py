"""Compare fine-tuning a pretrained ResNet with training from nothing, on few CIFAR-10 images."""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

import xpnet

from .report import print_table

LEAST_GAIN = 0.20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds train/ and test/")
    parser.add_argument("--train", type=int, default=50, help="images a class")
    parser.add_argument("--test", type=int, default=100, help="images a class")
    parser.add_argument("--pretrained", default="resnet18")
    options, rows, accuracies = parser.parse_args(), [], []
    with tempfile.TemporaryDirectory() as subset:
        for part in ("train", "test"):
            for source in (options.folder / part).glob("*/"):
                (copy := Path(subset, part, source.name)).mkdir(parents=True)
                for image in sorted(source.iterdir())[: getattr(options, part)]:
                    shutil.copy(image, copy)
        for pretrained in (None, options.pretrained):
            start = time.perf_counter()
            result = xpnet.auto.train(subset, pretrained=pretrained, verbose=0).to_dict()
            accuracies.append(result["accuracy"])
            figures = (
                result["epochs"],
                f"{time.perf_counter() - start:.0f}",
                f"{accuracies[-1]:.1%}",
            )
            rows.append([pretrained or "nothing", *map(str, figures)])
    title = f"{options.train} training and {options.test} test images a class, seed 0"
    print_table(title, ["from", "epochs", "seconds", "accuracy"], rows)
    gain = accuracies[1] - accuracies[0]
    print(f"\nFine-tuning gains {100 * gain:.1f} points; at least {100 * LEAST_GAIN:.0f}.")
    return gain < LEAST_GAIN


if __name__ == "__main__":
    sys.exit(int(main()))
