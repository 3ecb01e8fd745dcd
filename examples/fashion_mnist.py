"""Train a convolutional network on Fashion-MNIST images and print its test accuracy."""

import argparse

import xpnet
from xpnet import layers

JIT = {"auto": "auto", "on": True, "off": False}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--backend", help="numpy (the default), cupy, cupy:1 or auto")
parser.add_argument("--full", action="store_true", help="all 70,000 images (a 31 MB download)")
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--jit", choices=JIT, default="auto", help="compile the training step")
parser.add_argument("--picture", help="draw the training curves into this file (needs `plot`)")
options = parser.parse_args()

xpnet.seed(0)
fashion = xpnet.datasets.load("fashion-mnist" if options.full else "fashion-sample")
model = xpnet.Sequential(
    [
        xpnet.Input((28, 28, 1)),
        layers.Rescaling(1 / 255),
        layers.Conv2D(32, 3, activation="relu"),
        layers.MaxPooling2D(2),
        layers.Conv2D(64, 3, activation="relu"),
        layers.MaxPooling2D(2),
        layers.Flatten(),
        layers.Dropout(0.5),
        layers.Dense(10),
    ],
    classes=fashion.classes,
    backend=options.backend,
)
model.compile(optimizer="adam", loss="crossentropy", metrics=["accuracy"], jit=JIT[options.jit])
model.summary()

print(f"Training on {len(fashion.x_train):,} images with {model.backend.name}", flush=True)
history = model.fit(fashion.x_train, fashion.y_train, epochs=options.epochs, validation_split=0.1)

guesses = model.predict_classes(fashion.x_test[:5])
for guess, label in zip(guesses, fashion.y_test[:5], strict=True):
    print(f"Predicted {guess} for an image labelled {fashion.classes[label]}")
scores = model.evaluate(fashion.x_test, fashion.y_test)
print(f"Test accuracy: {scores['accuracy']:.1%}")
if options.picture:
    xpnet.plots.history(history).savefig(options.picture)
