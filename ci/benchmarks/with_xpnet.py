"""The workloads in xpnet, through its public interface."""

import numpy as np

import xpnet
from xpnet import layers

from . import workloads as spec


class Gate(xpnet.Layer):
    def build(self, input_shape):
        self.slope = self.add_weight(shape=input_shape[-1:], initializer="ones")
        self.shift = self.add_weight(shape=input_shape[-1:], initializer="zeros")

    def call(self, x):
        return x * xpnet.ops.sigmoid(self.slope * x + self.shift)


def own_loss(y_true, y_pred):
    xp = xpnet.array_namespace(y_pred)
    right = xp.reshape(y_true, (-1, 1)) == xp.arange(y_pred.shape[1], dtype=y_true.dtype)
    log_chance = xp.sum(xp.where(right, xpnet.ops.log_softmax(y_pred), 0), axis=1)
    return 1 - xp.exp(log_chance) - log_chance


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
    def of_rank(name):
        return getattr(layers, name.format(len(x.shape) - 2))

    match layer:
        case spec.Dense(units):
            return layers.Dense(units, activation=activation)(x)
        case spec.Conv(filters, size, padding, stride):
            return of_rank("Conv{}D")(filters, size, stride, padding, activation=activation)(x)
        case spec.Depthwise(size, stride):
            return of_rank("DepthwiseConv{}D")(size, stride, "same")(x)
        case spec.Transposed(filters, size):
            return layers.Conv2DTranspose(filters, size, 2, "same")(x)
        case spec.Embedding(ids, width):
            return layers.Embedding(ids, width)(x)
        case spec.Residual(main, shortcut):
            return layers.Add()([_apply(main, x), _apply(shortcut, x)])
        case spec.SideBySide(branches):
            return layers.Concatenate()([_apply_one(conv, activation, x) for conv in branches])
        case spec.Activation(name):
            return layers.Activation(name)(x)
        case spec.MaxPool():
            return of_rank("MaxPooling{}D")(2)(x)
        case spec.AveragePool():
            return of_rank("AveragePooling{}D")(2)(x)
        case spec.GlobalAverage():
            return of_rank("GlobalAveragePooling{}D")()(x)
        case spec.LayerNorm():
            return layers.LayerNormalization(epsilon=spec.NORM_EPSILON)(x)
        case spec.GroupNorm(groups):
            return layers.GroupNormalization(groups, epsilon=spec.NORM_EPSILON)(x)
        case spec.Gate():
            return Gate()(x)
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
    takes_ids = isinstance(workload.layers[0], spec.Embedding)
    inputs = xpnet.Input(workload.shape, dtype="int32" if takes_ids else "float32")
    model = xpnet.Model(inputs, _apply(workload.layers, inputs), backend=backend)
    if workload.optimizer == "momentum":
        optimizer = xpnet.optimizers.SGD(momentum=0.9)
    elif workload.optimizer == "rmsprop":  # Its epsilon is under the root, and the rivals' is not.
        optimizer = xpnet.optimizers.RMSprop(epsilon=spec.ADAM_EPSILON**2)
    else:
        optimizer = xpnet.optimizers.get(workload.optimizer)
    optimizer.learning_rate = workload.learning_rate
    model.compile(optimizer, own_loss if workload.own_loss else "crossentropy", jit=jit)
    return model


def weighted_layers(model):
    """Return the layers that have weights, in the order of `workloads.initial_weights`."""
    # `model.layers` goes by depth, which mixes a block with its shortcut.
    met = {}

    def visit(call):
        if call.layer not in met:
            for source in call.sources:
                visit(source.call)
            met[call.layer] = call.layer.weights

    visit(model.outputs[0].call)
    return [layer for layer, weights in met.items() if weights]


def set_initial_weights(model, workload):
    pairs = zip(weighted_layers(model), spec.initial_weights(workload), strict=True)
    for layer, (_, arrays) in pairs:
        layer.set_weights(arrays)


def own_step(model, workload):
    """A training step as users write one, from `grad` and `jit`."""
    loss = own_loss if workload.own_loss else xpnet.losses.get("crossentropy")

    @xpnet.jit
    def step(x, y):
        def mean_loss():
            return xpnet.array_namespace(x).mean(loss(y, model(x, training=True)))

        value, gradients = xpnet.value_and_grad(mean_loss, wrt=model.trainable_weights)()
        model.optimizer.apply(gradients, model.trainable_weights)
        return value

    return step


class Trainer:
    def __init__(self, workload, x, y, gpu, *, jit, loop=None, tf32=False):
        xpnet.seed(0)
        backend = xpnet.get_backend("cupy" if gpu else "numpy", fallback=False)
        self.model = build(workload, backend.with_tf32() if tf32 else backend, jit)
        set_initial_weights(self.model, workload)
        self.batch_size = workload.batch_size
        self.cupy = None
        if gpu:
            import cupy

            self.cupy = cupy
            x, y = cupy.asarray(x), cupy.asarray(y)
        self.x, self.y = x, y
        self.step = loop and (
            own_step(self.model, workload) if loop == "jit" else self.model.train_on_batch
        )
        self.rng = np.random.default_rng(0)
        self._train(x[: 2 * self.batch_size], y[: 2 * self.batch_size], 1)

    def _train(self, x, y, epochs):
        if not self.step:
            history = self.model.fit(x, y, epochs=epochs, batch_size=self.batch_size, verbose=0)
            return history.history["loss"][-1]
        for _ in range(epochs):
            for rows in self.rng.permutation(len(x)).reshape(-1, self.batch_size):
                loss = self.step(x[rows], y[rows])
        return float(loss)

    def fit(self, epochs):
        loss = self._train(self.x, self.y, epochs)
        if self.cupy:
            self.cupy.cuda.Device().synchronize()
        return loss

    def device_bytes(self):
        return self.cupy.get_default_memory_pool().total_bytes()
