"""Draw new Fashion-MNIST images, with a generative adversarial network (GAN).

A discriminator learns to tell real images from drawn ones, and a generator learns to fool it. Each
has its own optimizer, so the model has its own `train_step`. `fit` does all the rest.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import xpnet
from xpnet import layers, ops

NOISE = 64

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--backend", help="numpy (the default), cupy, cupy:1 or auto")
parser.add_argument("--data", choices=xpnet.datasets.names(), default="fashion-mnist")
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--checkpoint", help="a folder, to resume from after Ctrl-C")
parser.add_argument("--picture", default="gan.png", help="default: gan.png")
options = parser.parse_args()

xpnet.seed(options.seed)
xpnet.set_backend(options.backend)
data = xpnet.datasets.load(options.data)
x = data.x_train / np.float32(255)


def descend(optimizer, loss, network):
    """Take one step down `loss()`, changing only `network`. Return the loss."""
    value, gradients = xpnet.value_and_grad(loss, wrt=network.trainable_weights)()
    optimizer.apply(gradients, network.trainable_weights)
    return value


class GAN(xpnet.Model):
    def __init__(self, generator, discriminator):
        super().__init__()
        self.generator, self.discriminator = generator, discriminator
        self.g_optimizer = xpnet.optimizers.Adam(0.001, beta_1=0.5)
        self.d_optimizer = xpnet.optimizers.Adam(0.001, beta_1=0.5)

    def train_step(self, real):
        noise = xpnet.random.normal((real.shape[0], NOISE))

        # The discriminator gives a logit for "real". softplus(-logit) is -log of that chance.
        def telling():
            fake = self.generator(noise, training=True)
            on_real, on_fake = ops.split(self.discriminator(ops.concatenate([real, fake])), 2)
            return ops.mean(ops.softplus(-on_real) + ops.softplus(on_fake)) / 2

        def fooling():
            return ops.mean(ops.softplus(-self.discriminator(self.generator(noise, training=True))))

        return {
            "d_loss": descend(self.d_optimizer, telling, self.discriminator),
            "g_loss": descend(self.g_optimizer, fooling, self.generator),
        }


generator = xpnet.Sequential(
    [
        xpnet.Input((NOISE,)),
        layers.Dense(7 * 7 * 64),
        layers.Reshape((7, 7, 64)),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.Conv2DTranspose(32, 4, strides=2, padding="same"),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.Conv2DTranspose(1, 4, strides=2, padding="same", activation="sigmoid"),
    ]
)
discriminator = xpnet.Sequential(
    [
        xpnet.Input((28, 28, 1)),
        layers.Conv2D(32, 4, strides=2, padding="same", activation="leaky_relu"),
        layers.Conv2D(64, 4, strides=2, padding="same", activation="leaky_relu"),
        layers.Flatten(),
        layers.Dense(1),
    ]
)
model = GAN(generator, discriminator)
model.compile()
model.fit(x, batch_size=64, epochs=options.epochs, checkpoint=options.checkpoint)

drawn = generator.predict(np.random.default_rng(0).normal(size=(1000, NOISE)))
for name, images in {"drawn": drawn, "real": x}.items():
    print(f"Pixels of {name} images: mean {images.mean():.3f}, spread {images.std(0).mean():.3f}")

figure, panels = plt.subplots(1, 2, figsize=(10, 5.3), layout="constrained")
for axes, (name, images) in zip(panels, {"real": x, "drawn": drawn}.items(), strict=True):
    rows = images[:64].reshape(8, 8, 28, 28)
    axes.imshow(np.vstack([np.hstack(row) for row in rows]), cmap="gray_r", vmin=0, vmax=1)
    axes.set(title=name, xticks=[], yticks=[])
figure.savefig(options.picture)
print(f"Wrote {options.picture}")
