"""Classify clothes with the three-layer perceptron of the KotlinDL tutorial.

Flatten turns each 28x28 image into 784 numbers. Two ReLU layers follow, with He's initial weights,
which keep the signal's size steady through ReLUs. The last layer gives one score for each class.
The tutorial reaches 88.21% on the test images.
"""

import argparse

import xpnet
from xpnet import layers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--backend", help="numpy (the default), cupy, cupy:1 or auto")
parser.add_argument("--data", choices=xpnet.datasets.names(), default="fashion-mnist")
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

xpnet.seed(options.seed)
data = xpnet.datasets.load(options.data)
model = xpnet.Sequential(
    [
        xpnet.Input((28, 28, 1)),
        layers.Rescaling(1 / 255),
        layers.Flatten(),
        layers.Dense(300, "relu", kernel_initializer="he_normal"),
        layers.Dense(100, "relu", kernel_initializer="he_normal"),
        layers.Dense(10, kernel_initializer="he_normal"),
    ],
    classes=data.classes,  # Lets predict_classes answer with names.
    backend=options.backend,
)

# A rate that falls to zero lets the weights settle, where a constant one keeps them jittering.
rate = xpnet.schedules.CosineDecay(0.002)

with model:  # Leaving the block frees compiled code and device memory.
    model.compile(xpnet.optimizers.Adam(rate), "crossentropy", metrics=["accuracy"])
    model.summary()
    model.fit(
        data.x_train, data.y_train, epochs=options.epochs, batch_size=100, validation_split=0.1
    )
    for guess, label in zip(model.predict_classes(data.x_test[:5]), data.y_test[:5], strict=True):
        print(f"Predicted {guess} for an image labelled {data.classes[label]}")
    print(f"Test accuracy: {model.evaluate(data.x_test, data.y_test)['accuracy']:.2%}")
