"""Learn a map of Fashion-MNIST in two dimensions, with a variational autoencoder (VAE).

The encoder gives each image a small normal distribution on the map. The decoder draws the image
again from one point of it. Two layers add the loss themselves, so `fit` needs no `y`.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import xpnet
from xpnet import layers, ops

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--backend", help="numpy (the default), cupy, cupy:1 or auto")
parser.add_argument("--data", choices=xpnet.datasets.names(), default="fashion-mnist")
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--picture", default="vae.png", help="default: vae.png")
options = parser.parse_args()

xpnet.seed(options.seed)
xpnet.set_backend(options.backend)
data = xpnet.datasets.load(options.data)
x, x_test = (images.reshape(-1, 784) / np.float32(255) for images in (data.x_train, data.x_test))


class Sampling(xpnet.Layer):
    """Draw a point, and charge for how far its distribution is from a standard normal one."""

    def __init__(self):
        super().__init__()
        self.kl = xpnet.metrics.Mean(name="kl")

    def call(self, code):
        mean, log_variance = ops.split(code, 2, axis=1)
        kl = ops.sum(mean**2 + ops.exp(log_variance) - log_variance - 1, axis=1) / 2
        self.add_loss(ops.mean(kl))
        self.kl.update_state(kl)
        return mean + ops.exp(log_variance / 2) * xpnet.random.normal(mean.shape)


class Redrawing(xpnet.Layer):
    """Charge the cross-entropy of the pixels, summed over each image."""

    def call(self, inputs):
        images, logits = inputs
        self.add_loss(ops.mean(ops.sum(ops.softplus(logits) - images * logits, axis=1)))
        return ops.sigmoid(logits)


def perceptron(inputs, *widths):
    hidden = [layers.Dense(width, "relu") for width in widths[:-1]]
    return xpnet.Sequential([xpnet.Input((inputs,)), *hidden, layers.Dense(widths[-1])])


encoder, decoder = perceptron(784, 256, 64, 4), perceptron(2, 64, 256, 784)
images = xpnet.Input((784,))
model = xpnet.Model(images, Redrawing()([images, decoder(Sampling()(encoder(images)))]))
model.compile(xpnet.optimizers.Adam(xpnet.schedules.CosineDecay(0.003)))
model.fit(x, batch_size=128, epochs=options.epochs, validation_split=0.1)

loss, kl = model.evaluate(x_test)
print(f"Test loss: {loss:.1f} nats an image, of which {kl:.1f} are the code's")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 5), layout="constrained")
places = encoder.predict(x_test)
for label, name in enumerate(data.classes):
    left.scatter(*places[data.y_test == label, :2].T, s=3, label=name)
left.legend(markerscale=4, fontsize=8)
left.set(title="test images on the map")
grid = np.stack(np.meshgrid(np.linspace(-2, 2, 12), np.linspace(2, -2, 12)), axis=-1)
drawn = ops.sigmoid(decoder.predict(grid.reshape(-1, 2))).reshape(12, 12, 28, 28)
right.imshow(np.vstack([np.hstack(row) for row in drawn]), "gray_r", extent=(-2.2, 2.2) * 2)
right.set(title="what the decoder draws at each place")
figure.savefig(options.picture)
print(f"Wrote {options.picture}")
