"""Tell one digit from all the others, from a CSV file without a header.

One sigmoid output gives the probability of "yes", and binary cross-entropy trains it. Always saying
"no" would be 90% accurate, so the score is F1, which is high only if few of the digits are missed
and few alarms are false. Nothing is tuned by hand: Adam starts at its default rate, and the
validation loss decides when to lower it and when to stop.
"""

import argparse
import sys

import digit_files

import xpnet
from xpnet import callbacks, layers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("csv", nargs="?", help="rows of a label and 784 pixels (default: MNIST)")
parser.add_argument("--test", metavar="CSV", help="rows to test on (default: a fifth of csv)")
parser.add_argument("--digit", type=int, choices=range(10), default=1)
parser.add_argument("--hidden", type=int, nargs="*", default=[128, 64], help="each layer's units")
parser.add_argument("--backend", help="numpy (the default), cupy, cupy:1 or auto")
parser.add_argument("--epochs", type=int, default=200, help="the most to train for")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

(x, digits), (x_test, test_digits) = digit_files.load(options.csv, options.test)
y, y_test = digits == options.digit, test_digits == options.digit
if not (y.any() and y_test.any()):
    sys.exit(
        f"The digit {options.digit} is in {y.sum()} training and {y_test.sum()} test rows. "
        "It must be in both: use more rows, or another --digit."
    )

xpnet.seed(options.seed)
model = xpnet.Sequential(
    [
        xpnet.Input((784,)),
        layers.Reshape((28, 28, 1)),
        layers.ZeroPadding2D(1),
        layers.RandomCrop(28, 28),  # In training, moves each image by up to a pixel.
        layers.Flatten(),
        layers.Rescaling(1 / 255),
        *[layers.Dense(units, "relu") for units in options.hidden],
        layers.Dense(1, "sigmoid"),
    ],
    backend=options.backend,
)
model.compile("adam", "binary_crossentropy", metrics=["precision", "recall", "f1"])
patience = max(2, 3000 // len(x))  # In epochs, which in a small file are only a few steps each.
model.fit(
    x,
    y,
    epochs=options.epochs,
    validation_split=0.1,
    callbacks=[
        callbacks.ReduceLROnPlateau(patience=patience),
        callbacks.EarlyStopping(
            patience=2 * patience, start_from_epoch=patience, restore_best_weights=True
        ),
    ],
)

_, precision, recall, f1 = model.evaluate(x_test, y_test)
print(f"The digit {options.digit} is in {y_test.sum():,} of {len(y_test):,} test rows")
print(f"Test precision: {precision:.4f}\nTest recall: {recall:.4f}\nTest F1: {f1:.4f}")
