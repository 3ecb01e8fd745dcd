"""Design a small CNN, train it, export it as int8 C, and classify digits with the compiled program.

It needs a C compiler: `cc`, or the one that the variable CC names.
"""

import argparse
import os
import shlex
import subprocess
from pathlib import Path

import numpy as np

import xpnet
from xpnet import layers

MAIN = r"""/* Read 28x28 images of bytes from a file, and print the class of each. */
#include <stdio.h>

#include "digits.h"

int main(int argc, char **argv)
{
    uint8_t image[DIGITS_INPUT_SIZE];
    float scores[DIGITS_OUTPUT_SIZE];
    FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
    if (!file) {
        fputs("Pass a file of images.\n", stderr);
        return 2;
    }
    while (fread(image, sizeof image, 1, file) == 1) {
        int best = 0;
        digits_predict(image, scores);
        for (int i = 1; i < DIGITS_OUTPUT_SIZE; i++) {
            best = scores[i] > scores[best] ? i : best;
        }
        puts(digits_classes[best]);
    }
    return fclose(file);
}
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--backend", help="numpy (the default), cupy, cupy:1 or auto")
parser.add_argument("--data", choices=xpnet.datasets.names(), default="mnist")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--out", type=Path, default=Path("digits"), help="the folder for the C files")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

# Design. The largest image, 26x26x16 bytes, decides the RAM; the weights decide the flash.
xpnet.seed(options.seed)
data = xpnet.datasets.load(options.data)
model = xpnet.Sequential(
    [
        xpnet.Input((28, 28, 1)),
        layers.Rescaling(1 / 255),
        layers.Conv2D(16, 3, activation="relu"),
        layers.MaxPooling2D(2),
        layers.Conv2D(32, 3, use_bias=False),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.MaxPooling2D(2),
        layers.Flatten(),
        layers.Dense(48, "relu"),
        layers.Dense(10, "softmax"),
    ],
    classes=data.classes,
    backend=options.backend,
)
model.summary()

# Train.
model.compile(xpnet.optimizers.Adam(xpnet.schedules.OneCycle(0.005)), "crossentropy", ["accuracy"])
model.fit(data.x_train, data.y_train, epochs=options.epochs, batch_size=100)
print(f"Float accuracy in Python: {model.evaluate(data.x_test, data.y_test)['accuracy']:.2%}")

# Export. The program takes the camera's bytes as they are.
export = xpnet.interop.to_c(
    model, options.out, "digits", quantize="int8", calibration=data.x_train, input_dtype="uint8"
)
print(export)

# Compile and run.
main, program, images = (options.out.resolve() / n for n in ("main.c", "classify", "images.bin"))
main.write_text(MAIN, encoding="ascii")
images.write_bytes(data.x_test.tobytes())
compiler = shlex.split(os.environ.get("CC", "cc"))
subprocess.run(
    [*compiler, "-std=c99", "-O2", main, export.source, "-lm", "-o", program], check=True
)
answers = subprocess.check_output([program, images], encoding="utf-8").splitlines()
truth = np.array(data.classes, str)[data.y_test]
print(f"int8 accuracy in C: {np.mean(answers == truth):.2%}")
