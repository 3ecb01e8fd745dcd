"""Learn digits from a Kaggle-style CSV file with a 784-10-10 network, in two ways.

First `fit` does the work. Then the same network, loss and gradient descent are written out by hand,
with only the derivative left to `xpnet.grad`. Both start from the same weights and see the same
batches, so they agree to within rounding. ReLU, tanh and sigmoid take turns in the hidden layer.
"""

import argparse

import digit_files
import numpy as np

import xpnet
from xpnet import activations, layers

BATCH = 32

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("csv", nargs="?", help="rows of label,pixel0,...,pixel783 (default: MNIST)")
parser.add_argument("--test", metavar="CSV", help="rows to test on (default: a fifth of csv)")
parser.add_argument("--backend", help="numpy (the default), cupy, cupy:1 or auto")
parser.add_argument("--epochs", type=int, default=20)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()


def rate(epoch):
    """Long steps at first, and short ones at the end."""
    return 0.2 * (1 - epoch / options.epochs)


def train_with_fit(model, x, y):
    model.compile("sgd", "crossentropy")
    schedule = xpnet.callbacks.LearningRateScheduler(rate)
    model.fit(
        x,
        y,
        epochs=options.epochs,
        batch_size=BATCH,
        shuffle=False,
        callbacks=[schedule],
        verbose=0,
    )


def forward(weights, pixels, activation):
    xp = xpnet.array_namespace(pixels)
    w1, b1, w2, b2 = weights
    return activation(xp.astype(pixels, xp.float32) / 255 @ w1 + b1) @ w2 + b2


def loss(weights, pixels, labels, activation):
    """Cross-entropy: the mean of -log(the probability that softmax gives the true digit)."""
    xp = xpnet.array_namespace(pixels)
    scores = forward(weights, pixels, activation)
    scores = scores - xp.max(scores, axis=1, keepdims=True)  # Keeps exp from overflowing.
    true_scores = xp.sum(xp.where(labels[:, None] == xp.arange(10), scores, 0), axis=1)
    return xp.mean(xp.log(xp.sum(xp.exp(scores), axis=1)) - true_scores)


@xpnet.jit  # Compiles the step. It also runs without this line, more slowly.
def descend(weights, pixels, labels, activation, rate):
    gradients = xpnet.grad(loss)(weights, pixels, labels, activation)
    return [weight - rate * gradient for weight, gradient in zip(weights, gradients, strict=True)]


def train_by_hand(weights, x, y, activation):
    for epoch in range(options.epochs):
        for start in range(0, len(x), BATCH):
            batch = slice(start, start + BATCH)
            weights = descend(weights, x[batch], y[batch], activation, rate(epoch))
    return weights


(x, y), (x_test, y_test) = digit_files.load(options.csv, options.test)
order = np.random.default_rng(options.seed).permutation(len(x))  # The file may be sorted.
x, y = x[order], y[order]

print(f"Test accuracy on {len(x_test):,} rows, after training on {len(x):,}")
print(f"{'':8}{'fit':>9}{'by hand':>9}")
for activation in [activations.relu, activations.tanh, activations.sigmoid]:
    xpnet.seed(options.seed)
    model = xpnet.Sequential(
        [
            xpnet.Input((784,)),
            layers.Rescaling(1 / 255),
            layers.Dense(10, activation),
            layers.Dense(10),
        ],
        backend=options.backend,
    )
    put = model.backend.asarray  # A loop of your own runs wherever its arrays are.
    weights = train_by_hand([put(w) for w in model.get_weights()], put(x), put(y), activation)
    guesses = forward(weights, put(x_test), activation).argmax(axis=1)
    by_hand = float((guesses == put(y_test)).mean())

    train_with_fit(model, x, y)
    fitted = np.mean(model.predict_classes(x_test) == y_test)
    print(f"{activation.__name__:8}{fitted:9.2%}{by_hand:9.2%}")
