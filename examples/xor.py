"""Learn XOR one sample at a time, and draw what goes on inside the network.

No straight line separates (0, 1) and (1, 0) from (0, 0) and (1, 1). Each hidden layer has two
units, so its output is a plane again, and the picture shows it bent until one line is enough. The
script also races three optimizers, and measures how gradients fade through ten sigmoid layers.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import xpnet
from xpnet import layers, optimizers

X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32)
Y = np.array([0, 1, 1, 0])
LEARNED = 0.05  # A loss this low needs all four answers right.

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--backend", help="numpy (the default), cupy, cupy:1 or auto")
parser.add_argument("--epochs", type=int, default=500)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--picture", default="xor.png", help="the file to write (default: xor.png)")
options = parser.parse_args()
if options.epochs < 1:
    parser.error("--epochs must be at least 1")


def network(depth, width, activation):
    xpnet.seed(options.seed)  # Networks of one shape start from the same weights.
    hidden = [layers.Dense(width, activation) for _ in range(depth)]
    return xpnet.Sequential(
        [xpnet.Input((2,)), layers.Rescaling(2, offset=-1), *hidden, layers.Dense(1, "sigmoid")],
        backend=options.backend,
    )


def race(axes):
    """Train with each optimizer, and return the model with the lowest loss."""
    rivals = {
        "SGD": optimizers.SGD(0.05),
        "momentum": optimizers.SGD(0.05, momentum=0.9),
        "Adam": optimizers.Adam(0.05),
    }
    models = []
    for name, optimizer in rivals.items():
        model = network(2, 2, "tanh")
        model.compile(optimizer, "binary_crossentropy")
        losses = model.fit(X, Y, epochs=options.epochs, batch_size=1, verbose=0).history["loss"]
        if losses[-1] < LEARNED:
            print(f"{name} learned XOR in {np.argmax(np.less(losses, LEARNED)) + 1} epochs")
        else:  # So narrow a network has local minima.
            print(f"{name} is still at loss {losses[-1]:.2f}: try another --seed or more --epochs")
        axes.semilogy(losses, label=name)
        models.append(model)
    axes.set(title="Optimizers", xlabel="epoch", ylabel="loss")
    axes.legend()
    return min(models, key=lambda model: model.history.history["loss"][-1])


def square(low, high):
    return np.stack(np.meshgrid(*[np.linspace(low, high, 101)] * 2), axis=-1)


def through(stack, plane):
    """Send a plane of points through some of a network's layers."""
    part = xpnet.Sequential([xpnet.Input((2,)), *stack], backend=options.backend)
    return part.predict(plane.reshape(-1, 2)).reshape(101, 101, -1).transpose(2, 0, 1)


def draw_plane(axes, model, done, title):
    """Draw a grid as the first `done` layers leave it, shaded by what the others answer there."""
    background = square(-1.2, 1.2)
    (answers,) = through(model.layers[done:], background)
    axes.contourf(
        *background.transpose(2, 0, 1), answers, [-1, 0.5, 2], colors=["C0", "C1"], alpha=0.2
    )
    u, v = through(model.layers[:done], square(0, 1))
    axes.plot(u[::10].T, v[::10].T, u[:, ::10], v[:, ::10], color="grey", linewidth=0.5)
    axes.scatter(u[::100, ::100], v[::100, ::100], c=[f"C{label}" for label in Y], zorder=3)
    axes.set(title=title, aspect="equal", xticks=[-1, 0, 1], yticks=[-1, 0, 1])


def draw_gradients(axes):
    """A sigmoid's slope is at most 1/4, so each one shrinks the gradient that passes back."""
    for activation in ["sigmoid", "tanh", "relu"]:
        model = network(10, 16, activation)
        kernels = [layer.kernel for layer in model.layers[-11:-1]]

        def loss(x, y, model=model):
            return xpnet.losses.BinaryCrossentropy()(y, model(x))

        sizes = [np.linalg.norm(g) for g in xpnet.grad(loss, wrt=kernels)(X[:1], Y[:1])]
        print(f"{activation}: gradient {sizes[0]:.1e} in layer 1, {sizes[-1]:.1e} in layer 10")
        axes.semilogy(range(1, 11), sizes, marker="o", label=activation)
    axes.set(title="Gradients in a deep network", xlabel="layer", ylabel="norm")
    axes.legend()


figure, panels = plt.subplot_mosaic("aabbcc;dddeee", figsize=(10, 6.5), layout="constrained")
best = race(panels["d"])
for (a, b), answer in zip(X, best.predict(X)[:, 0], strict=True):
    print(f"{a:.0f} xor {b:.0f} = {answer:.3f}")
draw_plane(panels["a"], best, 1, "Input, centred")
draw_plane(panels["b"], best, 2, "After hidden layer 1")
draw_plane(panels["c"], best, 3, "After hidden layer 2")
draw_gradients(panels["e"])
figure.savefig(options.picture, dpi=90)
print(f"Wrote {options.picture}")
