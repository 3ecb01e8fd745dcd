"""The workloads in xpnet, through its public interface."""

import xpnet
from xpnet import layers

from . import workloads as spec


def _apply(described, x):
    # An activation goes in the `activation` argument where it can, as users write it.
    described = list(described)
    while described:
        layer = described.pop(0)
        activation = None
        takes_activation = isinstance(layer, spec.Dense | spec.Conv | spec.SideBySide)
        if takes_activation and described and isinstance(described[0], spec.Activation):
            activation = described.pop(0).name
        x = _apply_one(layer, activation, x)
    return x


def _apply_one(layer, activation, x):
    match layer:
        case spec.Dense(units):
            return layers.Dense(units, activation=activation)(x)
        case spec.Conv(filters, size, padding):
            return layers.Conv2D(filters, size, padding=padding, activation=activation)(x)
        case spec.SideBySide(branches):
            return layers.Concatenate()([_apply_one(conv, activation, x) for conv in branches])
        case spec.Activation(name):
            return layers.Activation(name)(x)
        case spec.MaxPool():
            return layers.MaxPooling2D(2)(x)
        case spec.BatchNorm():
            settings = {"momentum": spec.NORM_MOMENTUM, "epsilon": spec.NORM_EPSILON}
            return layers.BatchNormalization(**settings)(x)
        case spec.Dropout(rate):
            return layers.Dropout(rate)(x)
        case spec.Flatten():
            return layers.Flatten()(x)
    raise TypeError(f"Unknown layer {layer!r}")


def build(workload, backend, jit="auto"):
    """The workload's model with xpnet's own initial weights, ready for `fit`."""
    inputs = xpnet.Input(workload.shape)
    model = xpnet.Model(inputs, _apply(workload.layers, inputs), backend=backend)
    rate = workload.learning_rate
    if workload.optimizer == "adam":
        optimizer = xpnet.optimizers.Adam(rate, *spec.ADAM_BETAS, epsilon=spec.ADAM_EPSILON)
    else:
        optimizer = xpnet.optimizers.SGD(rate)
    model.compile(optimizer=optimizer, loss="crossentropy", jit=jit)
    return model


def set_initial_weights(model, workload):
    model.set_weights([array for layer in spec.initial_weights(workload) for array in layer])


class Trainer:
    def __init__(self, workload, x, y, gpu, *, jit):
        xpnet.seed(0)
        backend = xpnet.get_backend("cupy" if gpu else "numpy", fallback=False)
        self.model = build(workload, backend, jit)
        set_initial_weights(self.model, workload)
        self.batch_size = workload.batch_size
        self.cupy = None
        if gpu:
            import cupy

            self.cupy = cupy
            x, y = cupy.asarray(x), cupy.asarray(y)
        self.x, self.y = x, y
        few = 2 * self.batch_size
        self.model.fit(x[:few], y[:few], epochs=1, batch_size=self.batch_size, verbose=0)

    def fit(self, epochs):
        history = self.model.fit(
            self.x, self.y, epochs=epochs, batch_size=self.batch_size, verbose=0
        )
        if self.cupy:
            self.cupy.cuda.Device().synchronize()
        return history.history["loss"][-1]

    def device_bytes(self):
        return self.cupy.get_default_memory_pool().total_bytes()
