"""Rebuild simpleCNN, whose one convolution layer mixes kernel sizes and activations.

Eight 3x3 and eight 5x5 kernels look at each digit side by side. Every third of the sixteen is
followed by tanh, the rest by ReLU. Pooling and four dense layers lead to a softmax. The original
reached 98.96% on MNIST in 7 epochs, and 98.11% as a plain perceptron, which --mlp builds.
"""

import argparse

import xpnet
from xpnet import activations, layers

L2 = 1e-6

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--backend", help="numpy (the default), cupy, cupy:1 or auto")
parser.add_argument("--data", choices=xpnet.datasets.names(), default="mnist")
parser.add_argument("--mlp", action="store_true", help="leave out convolution and pooling")
parser.add_argument("--epochs", type=int, default=7)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()


def tanh_or_relu(x):
    """An activation is any function of an array. xpnet derives its gradient and compiles it."""
    xp = xpnet.array_namespace(x)
    return xp.where(xp.arange(x.shape[-1]) % 3 == 2, activations.tanh(x), activations.relu(x))


def convolution(size):
    return layers.Conv2D(
        8,
        size,
        padding="same",
        kernel_initializer="he_normal",
        kernel_regularizer=xpnet.regularizers.L2(L2),
        name=f"kernels_{size}x{size}",
    )


def dense(units, activation, **settings):
    return layers.Dense(units, activation, kernel_regularizer=xpnet.regularizers.L2(L2), **settings)


xpnet.seed(options.seed)
data = xpnet.datasets.load(options.data)

image = xpnet.Input((28, 28, 1), name="image")
# In training, these two move each image by up to a pixel. At other times they cancel out.
x = layers.ZeroPadding2D(1, name="pad")(image)
x = layers.RandomCrop(28, 28, name="shift")(x)
x = layers.Rescaling(1 / 78, offset=-0.42, name="standardize")(x)  # MNIST: mean 33, deviation 78.
if not options.mlp:
    x = layers.Concatenate(name="side_by_side")([convolution(3)(x), convolution(5)(x)])
    x = layers.Activation(tanh_or_relu, name="tanh_or_relu")(x)
    x = layers.MaxPooling2D(2, ceil_mode=True, name="pool")(x)
x = layers.Flatten(name="flatten")(x)
x = dense(512, "tanh", name="wide")(x)
x = dense(128, "tanh", name="middle")(x)
# A ReLU that is never positive stops learning, and this layer has none to spare.
x = dense(10, "relu", name="narrow", bias_initializer="ones")(x)
x = dense(10, "softmax", name="probabilities")(x)
model = xpnet.Model(image, x, name="simple_cnn", backend=options.backend)

# The rate climbs for a tenth of the steps, and then falls to almost zero.
rate = xpnet.schedules.OneCycle(0.002, pct_start=0.1)
loss = xpnet.losses.CategoricalCrossentropy(label_smoothing=0.1)
model.compile(xpnet.optimizers.Adam(rate), loss, metrics=["accuracy"])
model.summary()
model.fit(data.x_train, data.y_train, epochs=options.epochs, batch_size=100, validation_split=0.1)
print(f"Test accuracy: {model.evaluate(data.x_test, data.y_test)['accuracy']:.2%}")
