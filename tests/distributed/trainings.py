"""Trainings that one process and any number of ranks must agree on.

As a script, it runs those that it is given, and leaves each rank's results in a file.
"""

import functools
import pickle
import sys

import numpy as np

import emulator
import own_models
import xpnet
from xpnet import callbacks, layers, ops, optimizers, regularizers


def data(rows, shape=(6,), classes=3, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, *shape)).astype(np.float32)
    return x, (x.reshape(rows, -1) @ rng.normal(size=(x[0].size, classes))).argmax(axis=1)


def dense(*middle, optimizer="adam", jit="auto", units=3, **settings):
    stack = [xpnet.Input((6,)), layers.Dense(8, "tanh"), *middle, layers.Dense(units)]
    model = xpnet.Sequential(stack)
    model.compile(optimizer, "crossentropy", jit=jit, **settings)
    return model


def outcome(model, history):
    return model.get_weights(), history.history, model.optimizer.iterations


def mlp(**how):
    """Twenty steps. Batches of 13 divide unevenly, and the last, of 1, leaves ranks empty.

    With its usual epsilon, Adam would hide a gradient of the wrong size.
    """
    model = dense(
        layers.Dense(8, use_bias=False, kernel_regularizer=regularizers.L2(0.01)),
        layers.BatchNormalization(),
        layers.Dropout(0.3),
        optimizer=optimizers.Adam(0.01, epsilon=0.01, global_clipnorm=0.5),
        metrics=["accuracy", "auc"],
        weighted_metrics=["accuracy"],
    )
    x, y = data(9 * 13 + 1)
    weights = {"sample_weight": np.linspace(0, 2, len(x)), "class_weight": {0: 3, 1: 1, 2: 0.5}}
    held = *data(23, seed=1), np.linspace(1, 2, 23)
    history = model.fit(x, y, epochs=2, batch_size=13, validation_data=held, **weights, **how)
    return outcome(model, history)


def padded(**how):
    """Rows of different lengths, so that the ranks have different numbers of steps."""
    stack = [layers.Embedding(5, 3, mask_zero=True), layers.BatchNormalization(), layers.Dense(3)]
    model = xpnet.Sequential([xpnet.Input((4,)), *stack])
    model.compile(optimizers.SGD(0.1), "crossentropy", ["accuracy", "f1"], jit=False)
    x = np.random.default_rng(0).integers(1, 5, (11, 4)) * (np.arange(4) < np.c_[:11] % 5)
    return outcome(model, model.fit(x, x % 3, 5, 2, validation_data=(x, x % 3), **how))


def cnn(**how):
    """Twenty steps, each fifth on 2 rows."""
    model = xpnet.Sequential(
        [
            xpnet.Input((7, 7, 2)),
            layers.RandomFlip(),
            layers.RandomCrop(6, 6),
            layers.Conv2D(4, 3, use_bias=False),
            layers.BatchNormalization(),
            layers.ReLU(),
            layers.MaxPooling2D(2),
            layers.Flatten(),
            layers.Dropout(0.25),
            layers.Dense(3),
        ]
    )
    model.compile(optimizers.SGD(0.05, momentum=0.9), "crossentropy", ["accuracy"])
    return outcome(model, model.fit(*data(50, (7, 7, 2)), epochs=4, batch_size=12, **how))


class Own(xpnet.Layer):
    """It uses the batch's mean, and draws for a weight, and with the rows on a later axis."""

    def build(self, input_shape):
        self.scale = self.add_weight((2, 4), "ones")

    def call(self, x, training=False):
        xp = xpnet.array_namespace(x)
        if not training:
            return x
        scale = xp.reshape(self.scale.value + xpnet.random.normal((2, 4), stddev=0.1), (8,))
        x = x * scale + xpnet.random.uniform((8, x.shape[0])).T
        halves = xp.reshape(x, (-1, 4))
        return xp.reshape(halves - ops.batch_mean(halves * halves), x.shape)


def extras(**how):
    """Interpreted, with accumulation, averaging, a schedule and early stopping."""
    rate = xpnet.schedules.CosineDecay(0.3)
    optimizer = optimizers.SGD(rate, gradient_accumulation_steps=3, use_ema=True, ema_momentum=0.8)
    shared = layers.Dropout(0.2, noise_shape=(1, None), seed=3)
    norm = layers.BatchNormalization(momentum=0.5)
    model = dense(Own(), shared, norm, layers.GaussianNoise(0.1), optimizer=optimizer, jit=False)
    stopping = callbacks.EarlyStopping(min_delta=10, patience=2, restore_best_weights=True)
    how |= {"validation_split": 0.25, "class_weight": "balanced", "callbacks": [stopping]}
    return outcome(model, model.fit(*data(48), epochs=9, batch_size=5, **how))


def mixing(**how):
    """Layers and a loss that compare rows, pick among them and count them."""

    def layer(x):
        xp = xpnet.array_namespace(x)
        x = x - xp.max(x, axis=0) + xp.roll(x, 1, axis=0) / len(x)
        return x + xp.take(x, xp.argmax(x, axis=0)[:1], axis=0) * xp.count_nonzero(x > 0) / x.size

    def loss(y, p):
        xp = xpnet.array_namespace(p)
        return ops.logsumexp(p @ p.T / 9, axis=1) - xp.sum(y * p, axis=1)

    model, (x, y) = dense(layers.Activation(layer)), data(23)
    model.compile("sgd", loss, ["accuracy"])
    y = np.eye(3, dtype=np.float32)[y]
    return outcome(model, model.fit(x, y, epochs=2, batch_size=7, validation_data=(x, y), **how))


def sampling(**how):
    """It draws in validation too, and adds a term to the loss."""

    class Sample(xpnet.Layer):
        def call(self, x):
            self.add_loss(xpnet.array_namespace(x).mean(x * x))
            return x + xpnet.random.normal(x.shape)

    noisy = layers.Activation(lambda x: x + xpnet.random.uniform(x.shape))
    results = []
    for layer in (Sample(), noisy):
        model = dense(layer, optimizer="sgd", jit=False, metrics=["auc"])
        held = {"validation_data": data(11, seed=1), "validation_batch_size": 4}
        results.append(outcome(model, model.fit(*data(9), epochs=2, batch_size=5, **held, **how)))
    return together(results)


def together(results):
    weights, histories, steps = zip(*results, strict=True)
    scores = {f"{n} {name}": row for n, each in enumerate(histories) for name, row in each.items()}
    return [weight for each in weights for weight in each], scores, steps


class Steady(xpnet.Layer):
    """Its sum over the ranks depends on no input, and must still happen in every step."""

    def call(self, x):
        return x * ops.batch_mean(xpnet.array_namespace(x).full_like(x, 2.0))


def steady(**how):
    model = dense(Steady(), optimizer="sgd")
    if how.get("distributed") and xpnet.distributed.rank():  # Only this rank's prologue goes stale.
        other = xpnet.Variable(0.0)
        how["callbacks"] = callbacks.LambdaCallback(on_batch_end=lambda *_: other.assign(1.0))
    return outcome(model, model.fit(*data(15), batch_size=5, **how))


def images(**how):
    model = xpnet.Sequential(
        [
            xpnet.Input((5, 5, 2)),
            layers.RandomTranslation(0.3, 0.3),
            layers.DepthwiseConv2D(3),
            layers.SpatialDropout2D(0.3),
            layers.GroupNormalization(1),
            layers.GlobalAveragePooling2D(),
            layers.Dense(3, "softmax"),
        ]
    )
    known = xpnet.losses.Crossentropy()
    model.compile("sgd", lambda y, p: known.compare(y, p), ["f1_score"], jit=False)
    return outcome(model, model.fit(*data(12, (5, 5, 2)), batch_size=7, **how))


def masks(**how):
    """Images move with their masks, by the model's draws and by a layer's own."""
    model = xpnet.Sequential([xpnet.Input((None, None, 2)), layers.Conv2D(2, 1)])
    model.compile("sgd", "crossentropy")
    x, augment = data(12, (5, 5, 2))[0], [layers.RandomFlip(seed=1), layers.RandomCrop(4, 4)]
    return outcome(model, model.fit(x, x.argmax(-1), batch_size=7, augment=augment, **how))


def batches(**how):
    """From a source, with a batch hook."""
    x, y = data(31)
    source = [(x[a:b], y[a:b]) for a, b in [(0, 10), (10, 11), (11, 31)]]
    seen, model = [], dense(layers.BatchNormalization(), optimizer="sgd", jit=False)
    hook = callbacks.LambdaCallback(on_train_batch_end=lambda _, logs: seen.append(logs["loss"]))
    history = model.fit(source, epochs=2, validation_data=source, callbacks=hook, **how)
    history.history["steps"] = seen
    return outcome(model, history)


def gan(**how):
    """Two optimizers. The last batch has one row."""
    model = own_models.gan()
    history = model.fit(data(22, (4,))[0], epochs=2, batch_size=7, **how)
    return model.get_weights(), history.history, model.d_optimizer.iterations


def vae(**how):
    """Its layers are built by its first step, and its test step draws too."""

    class Tested(own_models.VAE):
        def test_step(self, x):
            self.error.update_state(ops.square(self(x + xpnet.random.normal(x.shape)) - x))
            return {"error": self.error.result(), "largest": ops.max(x), "rows": len(x)}

    model, x = Tested(), own_models.images()
    model.compile("sgd", jit=False)
    how |= {"validation_split": 0.275, "validation_batch_size": 5}
    return outcome(model, model.fit(x, epochs=2, batch_size=7, **how))


def stateful(**how):
    """A model's own loss, with stateful and pooled metrics, from a source and with test hooks."""

    class Worst(xpnet.metrics.Metric):
        def __init__(self):
            super().__init__(name="worst")
            self.largest = self.add_variable(shape=(), initializer="zeros", name="largest")

        def update_state(self, y_true, y_pred, sample_weight=None):
            self.largest.assign(ops.maximum(self.largest, ops.max(y_pred)))

        def result(self):
            return 1 * self.largest

    model = own_models.Distiller(own_models.mlp(3), own_models.mlp(3))
    model.compile("sgd", "crossentropy", ["accuracy", "auc", Worst()])
    (x, y), seen = data(31, (4,)), []
    source = [(x[a:b], y[a:b]) for a, b in [(0, 10), (10, 11), (11, 31)]]
    hook = callbacks.LambdaCallback(on_test_batch_end=lambda _, logs: seen.append(logs["loss"]))
    history = model.fit(source, epochs=2, validation_data=source, callbacks=hook, **how)
    history.history["steps"] = seen
    return outcome(model, history)


def counting(x):
    """The ranks must gather rows, and add up integers."""
    xp = xpnet.array_namespace(x)
    return xp.flip(x, axis=0) * xp.count_nonzero(x > 0) / x.size


def on_gpus(jit, **how):
    """The ranks have an emulated GPU each, and one process has the CPU."""
    distributed = how.get("distributed")
    if distributed:
        emulator.install()
        emulator.computer.switched_on = True
    with xpnet.use_backend(xpnet.get_backend("cupy" if distributed else "numpy", fallback=False)):
        stack = layers.BatchNormalization(), layers.Dropout(0.3), layers.Activation(counting)
        model = dense(*stack, optimizer="sgd", jit=jit)
    found = outcome(model, model.fit(*data(35), batch_size=7, validation_split=0.2, **how))
    if distributed:
        assert emulator.computer.contexts == {xpnet.distributed.rank()}
        assert bool(emulator.computer.counts.pop("replay", 0)) == bool(jit)
    return found


def cuda_gan(**how):
    name = "cupy" if how.get("distributed") else "numpy"  # `cuda` has installed the emulator.
    with xpnet.use_backend(xpnet.get_backend(name, fallback=False)):
        model = own_models.gan()
    history = model.fit(data(10, (4,))[0], batch_size=5, **how)
    return model.get_weights(), history.history, model.d_optimizer.iterations


cuda, cuda_interpreted = functools.partial(on_gpus, "auto"), functools.partial(on_gpus, False)


def result(name, **how):
    xpnet.seed(1)
    return globals()[name](verbose=0, **how)


if __name__ == "__main__":
    found = {name: result(name, distributed=True) for name in sys.argv[1:]}
    with open(f"{xpnet.distributed.rank()}.pickle", "wb") as file:
        pickle.dump(found, file)
