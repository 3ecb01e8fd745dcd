"""Squeeze each image into 32 numbers and draw it again, with a convolutional autoencoder.

Strided convolutions shrink the image to a code. The decoder grows it back, once by a transposed
convolution and once by repeating pixels. The target is the input itself, so no label is used.
The yardstick is PCA, the linear code of the same size that best fits the training images.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import xpnet
from xpnet import layers

CODE = 32

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--backend", help="numpy (the default), cupy, cupy:1 or auto")
parser.add_argument("--data", choices=xpnet.datasets.names(), default="fashion-mnist")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--picture", default="autoencoder.png", help="default: autoencoder.png")
options = parser.parse_args()

xpnet.seed(options.seed)
xpnet.set_backend(options.backend)  # For all three models.
data = xpnet.datasets.load(options.data)
x, x_test = data.x_train / np.float32(255), data.x_test / np.float32(255)

encoder = xpnet.Sequential(
    [
        xpnet.Input((28, 28, 1)),
        layers.Conv2D(16, 3, strides=2, padding="same", activation="relu"),
        layers.Conv2D(32, 3, strides=2, padding="same", activation="relu"),
        layers.Flatten(),
        layers.Dense(CODE),
    ],
    name="encoder",
)
decoder = xpnet.Sequential(
    [
        xpnet.Input((CODE,)),
        layers.Dense(7 * 7 * 32, "relu"),
        layers.Reshape((7, 7, 32)),
        layers.Conv2DTranspose(16, 3, strides=2, padding="same", activation="relu"),
        layers.UpSampling2D(2),
        layers.Conv2D(1, 3, padding="same", activation="sigmoid"),
    ],
    name="decoder",
)
model = xpnet.Sequential([xpnet.Input((28, 28, 1)), encoder, decoder])
model.compile(xpnet.optimizers.Adam(0.003), "mse")
model.summary()
model.fit(x, x, epochs=options.epochs, batch_size=64, validation_split=0.1)


def redraw_with_pca(images):
    rows = x.reshape(len(x), -1)
    mean = rows.mean(axis=0)
    _, directions = np.linalg.eigh(np.cov(rows, rowvar=False, dtype=np.float32))
    main = directions[:, -CODE:]
    redrawn = (images.reshape(len(images), -1) - mean) @ main @ main.T + mean
    return redrawn.clip(0, 1).reshape(images.shape)


redrawn = {"autoencoder": decoder.predict(encoder.predict(x_test)), "PCA": redraw_with_pca(x_test)}
for name, images in redrawn.items():
    print(f"Test mean squared error, {name}: {np.mean((images - x_test) ** 2):.5f}")

figure, panels = plt.subplots(3, figsize=(9, 3.6), layout="constrained")
for axes, (name, images) in zip(panels, {"test images": x_test, **redrawn}.items(), strict=True):
    axes.imshow(np.hstack(images[:10, :, :, 0]), cmap="gray_r", vmin=0, vmax=1)
    axes.set(title=name, xticks=[], yticks=[])
figure.savefig(options.picture)
print(f"Wrote {options.picture}")
