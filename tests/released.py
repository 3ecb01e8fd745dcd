"""Programs whose files a release wrote, and what is observed when those files are opened.

`saving/files/5a8c93d` has an archive of the files, and the numbers that the release observed. This
script wrote both, from a folder outside any checkout and with Keras installed:

    git -C REPOSITORY archive --prefix=release/ 5a8c93d xpnet | tar x
    PYTHONPATH=release KERAS_BACKEND=torch python REPOSITORY/tests/released.py release NEW_FOLDER

Never write those files again, nor change a program here: a checkpoint opens only for the program
that wrote it. Everything here is public API, so it must run as it is on every later version.
"""

import contextlib
import json
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import xpnet
from xpnet import callbacks, initializers, layers, losses, metrics, optimizers, schedules
from xpnet.regularizers import L1, L1L2, L2


def numbers(*shape, seed=0):
    """Return the same bits with every NumPy and processor, as a checkpoint's checksums need."""
    return (np.random.RandomState(seed).randint(-64, 65, shape, "int32") / 32).astype("float32")


X = numbers(32, 4)
SIZE = X.sum(axis=1, keepdims=True)
INDEX = X[:, :3].argmax(axis=1).astype("int32")
ONE_HOT = np.eye(3, dtype="float32")[INDEX]
NAMES = np.array(["cat", "dog", "eel"])[INDEX]
YES = (SIZE + numbers(32, 1, seed=1) > 0).astype("float32")
ROW_WEIGHTS = 1 + np.abs(numbers(32, seed=2))


# A user's own code.


class Gate(xpnet.Layer):
    def __init__(self, noise, **options):
        super().__init__(**options)
        self._noise = noise

    def build(self, input_shape):
        self._gate = self.add_weight(shape=input_shape[-1:], initializer="ones")
        self.steps = self.add_weight(initializer="zeros", dtype="int32", trainable=False)

    def call(self, x, training=False):
        if training:
            self.steps.assign(self.steps.value + 1)
            x = x + xpnet.random.normal(x.shape, stddev=self._noise, like=x)
        return x * xpnet.array_namespace(x).tanh(self._gate.value)


class Net(xpnet.Model):
    def __init__(self, width, **options):
        super().__init__(**options)
        self._blocks = [layers.Dense(width, "tanh"), Gate(0.25)]
        self._gain = 1.0
        self.head = layers.Dense(1)

    def call(self, x):
        for block in self._blocks:
            x = block(x)
        return self.head(x) * self._gain


class Quantile(losses.Loss):
    def __init__(self, share, **options):
        super().__init__(**options)
        self._share = share

    def call(self, y_true, y_pred):
        error = y_true - y_pred
        return xpnet.array_namespace(error).maximum(self._share * error, (self._share - 1) * error)


class Power(metrics.Metric):
    def __init__(self, exponent, **options):
        super().__init__(**options)
        self.exponent = exponent

    def call(self, y_true, y_pred):
        return abs(y_true - y_pred) ** self.exponent


class Averaging(optimizers.Optimizer):
    def slots(self):
        return ["mean"]

    def update(self, weight, gradient, state, rate):
        mean = 0.75 * state[0] + 0.25 * gradient
        return weight - rate * mean, [mean]


def skewed(y_true, y_pred):
    return (1.5 * y_true - y_pred) ** 2.0


class Losses(callbacks.Callback):
    def on_train_begin(self, logs):
        self.seen, self._total = [], 0.0

    def on_epoch_end(self, epoch, logs):
        self._total += logs["loss"]
        self.seen.append(self._total)


class Counter(callbacks.Callback):
    seen = 0

    def on_epoch_end(self, epoch, logs):
        self.seen += 1

    def get_state(self):
        return {"epochs": self.seen}

    def set_state(self, state):
        self.seen = state["epochs"]


OWN = [Gate, Net, Quantile, Power, Averaging, skewed]


# Each program returns a compiled model, and the arguments of `fit` that differ from `fit` below.


def classifier(optimizer):
    stack = [layers.Dense(4, "tanh", use_bias=False), layers.BatchNormalization(momentum=0.5)]
    model = xpnet.Sequential([xpnet.Input((4,)), *stack, layers.Dropout(0.25), layers.Dense(3)])
    model.compile(optimizer, "crossentropy", ["accuracy"])
    return model, {"x": X, "y": NAMES}


def regressor(optimizer):
    model = xpnet.Sequential([xpnet.Input((4,)), layers.Dense(1)])
    model.compile(optimizer, "mse", jit=False)
    return model, {"x": X, "y": SIZE}


def functional():
    """Named inputs and outputs, a layer that is used twice, and models inside the model."""
    left, right = xpnet.Input((4,), name="left"), xpnet.Input((4,), name="right")
    shared, inner = layers.Dense(3, "tanh", name="shared"), xpnet.Input((3,))
    residual = xpnet.Model(inner, inner + layers.Dense(3, trainable=False)(inner), name="residual")
    tower = xpnet.Sequential([residual, layers.Dense(3, "elu")], name="tower")
    both = layers.concatenate([tower(shared(left)), 2 * shared(right)])
    outputs = {"kind": layers.Dense(3, "softmax")(both), "size": layers.Dense(1)(both)}
    model = xpnet.Model({"left": left, "right": right}, outputs)
    loss, scores = {"kind": "crossentropy", "size": skewed}, {"kind": ["accuracy"], "size": ["mae"]}
    model.compile(optimizers.RMSprop(0.02), loss, scores, loss_weights={"size": 0.25})
    return model, {"x": {"left": X, "right": X[::-1]}, "y": {"kind": NAMES, "size": SIZE}}


def subclass():
    model = Net(3)
    model._gain = 1.5
    model.compile(Averaging(0.1), Quantile(0.75), [Power(1.5), skewed])
    return model, {"x": X, "y": SIZE}


def frame():
    import pandas

    x, scaler = pandas.DataFrame(X * 8 + 3, columns=list("dcba")), layers.Normalization()
    scaler.adapt(x)
    model = xpnet.Sequential([scaler, layers.Dense(3)])
    model.compile(optimizers.Adam(0.05), "crossentropy", ["accuracy"])
    return model, {"x": x, "y": NAMES, "class_weight": "balanced", "validation_split": 0.25}


def pooled():
    """Metrics that are not means over rows."""
    model = xpnet.Sequential([xpnet.Input((4,)), layers.Dense(1, "sigmoid")])
    scores = [metrics.AUC(), metrics.Precision(), metrics.RootMeanSquaredError(), metrics.R2Score()]
    weighted = [metrics.AUC(curve="PR", name="pr"), metrics.F1Score()]
    model.compile(optimizers.Adam(0.1), "binary_crossentropy", scores, weighted_metrics=weighted)
    return model, {"x": X, "y": YES, "sample_weight": ROW_WEIGHTS}


def watched():
    """Validation only gets worse, so the end depends on what each callback remembers."""
    model, data = regressor(optimizers.SGD(0.02))
    watchers = [
        callbacks.EarlyStopping(patience=5, restore_best_weights=True),
        callbacks.ReduceLROnPlateau(factor=0.5, patience=2),
        callbacks.CSVLogger("log.csv"),
        callbacks.ModelCheckpoint("best.xpnet", save_best_only=True),
        Losses(),
        Counter(),
    ]
    return model, data | {"validation_data": (X, -4 * SIZE), "callbacks": watchers, "epochs": 9}


def scheduled():
    """Callbacks change the rate and a layer's setting."""
    model, data = classifier(optimizers.SGD(0.2))

    def drop_more(epoch, logs):
        model.layers[2].rate += 0.125

    halving = callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
    return model, data | {"callbacks": [halving, callbacks.LambdaCallback(on_epoch_end=drop_more)]}


def batches(**options):
    """A source that shuffles with a generator of its own."""
    model, rng = regressor(optimizers.SGD(0.05, 0.5))[0], np.random.RandomState(0)

    def source():
        for rows in np.split(rng.permutation(32), 4):
            yield X[rows], SIZE[rows]

    return model, {"x": source, "validation_data": [(X, SIZE)], "batch_size": None} | options


def spatial_layers(rank):
    def make(name, *args, **options):
        return getattr(layers, name.format(f"{rank}D"))(*args, **options)

    yield make("ZeroPadding{}", 1)
    yield make("Conv{}", 2, 2, strides=2, activation="tanh", kernel_regularizer=L2(0.01))
    yield make("Conv{}Transpose", 2, 2, strides=2, padding="same")
    yield make("AveragePooling{}", 3, 1, "same")
    yield make("Cropping{}", 1)
    yield make("MaxPooling{}", 2, ceil_mode=True)
    yield make("UpSampling{}", 2)
    yield make("SpatialDropout{}", 0.25)
    if rank < 3:
        yield make("DepthwiseConv{}", 2, depth_multiplier=2, depthwise_regularizer=L1(0.01))
        yield make("SeparableConv{}", 2, 2, padding="same")


def every_layer():
    inputs = [xpnet.Input((4,) * rank + (2,)) for rank in (1, 2, 3)]
    inputs += [xpnet.Input((4,)), xpnet.Input((2,), dtype="int32")]
    augmenting = [
        layers.RandomFlip("vertical"),
        layers.RandomRotation(0.125, "constant"),
        layers.RandomTranslation(0.25, (0.0, 0.25)),
        layers.RandomZoom(0.25, seed=5),
        layers.RandomCrop(3, 3),
    ]
    plain = [
        layers.Rescaling(0.5, 0.25),
        layers.Normalization(mean=0.5, variance=0.25),
        layers.GaussianNoise(0.125),
        layers.Dense(4, kernel_regularizer=L1L2(0.01, 0.02)),
        layers.PReLU(initializers.Constant(0.25)),
        layers.BatchNormalization(momentum=0.5),
        layers.LeakyReLU(0.5),
        layers.LayerNormalization(epsilon=0.125),
        layers.ELU(0.5),
        layers.GroupNormalization(2, epsilon=0.25),
        layers.ReLU(2.0, 0.25),
        layers.Dropout(0.125, seed=3),
        layers.Activation("mish"),
        layers.Lambda(xpnet.activations.elu),
        layers.Identity(),
    ]
    words = [layers.Embedding(3, 2), layers.Permute((2, 1)), layers.Reshape((1, 4))]
    stacks = [spatial_layers(1), [*augmenting, *spatial_layers(2)], spatial_layers(3), plain]
    ends = []
    for x, stack in zip(inputs, [*stacks, [*words, layers.Flatten()]], strict=True):
        for layer in stack:
            x = layer(x)
        ends.append(x)
    pools = [
        getattr(layers, f"Global{kind}Pooling{rank}D")()(ends[rank - 1])
        for kind in ("Average", "Max")
        for rank in (1, 2, 3)
    ]
    merges = ["Add", "Average", "Maximum", "Minimum", "Multiply", "Subtract"]
    x = layers.Concatenate()(pools + [getattr(layers, name)()(ends[3:]) for name in merges])
    model = xpnet.Model(inputs, layers.Softmax()(layers.Dense(3)(x)))
    model.compile(optimizers.SGD(0.05), "sparse_categorical_crossentropy", jit=False)
    x = [numbers(32, *[4] * rank, 2) for rank in (1, 2, 3)]
    return model, {"x": [*x, X, np.stack([INDEX, INDEX[::-1]], axis=1)], "y": INDEX}


def every_loss_metric_and_initializer():
    m = metrics
    binary = [m.BinaryAccuracy(threshold=0.25), m.AUC(), m.Precision(0.25), m.Recall()]
    sparse = [m.SparseCategoricalAccuracy(), m.SparseTopKCategoricalAccuracy(2)]
    values = [m.MeanAbsoluteError(), m.MeanSquaredError(), m.RootMeanSquaredError(), m.R2Score()]
    heads = [
        (losses.BinaryCrossentropy(pos_weight=2.0), YES, binary),
        (losses.BinaryFocalCrossentropy(True, 0.5, 1.5), YES, []),
        (losses.CategoricalCrossentropy(True, 0.125), ONE_HOT, [m.CategoricalAccuracy()]),
        (losses.CategoricalFocalCrossentropy(), ONE_HOT, [m.TopKCategoricalAccuracy(2)]),
        (losses.CategoricalHinge(), ONE_HOT, []),
        (losses.Crossentropy(), NAMES, [m.Accuracy(), m.F1Score("macro")]),
        (losses.FocalCrossentropy(1.5), INDEX, [m.FBetaScore("weighted", 2.0)]),
        (losses.Hinge(), 2 * YES - 1, []),
        (losses.Huber(0.5), SIZE, []),
        (losses.KLDivergence(), ONE_HOT, []),
        (losses.LogCosh(), SIZE, []),
        (losses.MeanAbsoluteError(), SIZE, []),
        (losses.MeanAbsolutePercentageError(), SIZE + 64, []),
        (losses.MeanSquaredError(), SIZE, values),
        (losses.Poisson(), YES, []),
        (losses.SparseCategoricalCrossentropy(), INDEX, sparse),
        (losses.SquaredHinge(), 2 * YES - 1, []),
        (losses.huber, SIZE, []),
    ]
    starts = (
        "Constant GlorotNormal GlorotUniform HeNormal HeUniform LecunNormal LecunUniform Ones "
        "Orthogonal RandomNormal RandomUniform TruncatedNormal VarianceScaling Zeros"
    )
    starts = [getattr(initializers, name) for name in starts.split()]
    x, outputs, loss, scores, y = xpnet.Input((4,)), {}, {}, {}, {}
    for number, head in enumerate(heads):
        name = f"head_{number}"
        loss[name], y[name], scores[name] = head
        units = 1 if y[name].shape == (32, 1) else 3
        ending = "softplus" if isinstance(loss[name], losses.Poisson) else None
        start = starts[number % len(starts)]()
        outputs[name] = layers.Dense(units, ending, kernel_initializer=start)(x)
    model = xpnet.Model(x, outputs)
    model.compile(optimizers.SGD(0.05), loss, scores, jit=False)
    return model, {"x": X, "y": y}


PROGRAMS = {
    "sequential": lambda: classifier(optimizers.Adam(0.05)),
    "averaged": lambda: classifier(
        optimizers.Adam(0.05, use_ema=True, ema_momentum=0.5, gradient_accumulation_steps=3)
    ),
    "functional": functional,
    "subclass": subclass,
    "frame": frame,
    "pooled": pooled,
    "watched": watched,
    "scheduled": scheduled,
    "batches": batches,
    "steps": lambda: batches(steps_per_epoch=3),
    "layers": every_layer,
    "losses": every_loss_metric_and_initializer,
    "sgd": lambda: regressor(optimizers.SGD(schedules.CosineDecay(0.05, 40, 0.1), 0.5, True)),
    "adadelta": lambda: regressor(optimizers.Adadelta(schedules.StepDecay(40.0, 8, 0.5))),
    "adagrad": lambda: regressor(optimizers.Adagrad(schedules.ExponentialDecay(0.2, 8, 0.5))),
    "adamw": lambda: regressor(optimizers.AdamW(schedules.OneCycle(0.1), 0.25, amsgrad=True)),
    "adamax": lambda: regressor(optimizers.Adamax(0.05, global_clipnorm=0.5)),
    "lion": lambda: regressor(optimizers.Lion(schedules.PiecewiseConstantDecay([8], [0.1, 0.02]))),
    "nadam": lambda: regressor(optimizers.Nadam(0.05, clipvalue=0.5)),
    "rmsprop": lambda: regressor(optimizers.RMSprop(0.02, momentum=0.5, centered=True)),
}
WEIGHTS = ["sequential", "functional", "subclass", "layers"]
# A folder's name is its program's, and the number of steps that it holds. An epoch has 4.
CHECKPOINTS = [f"{name}-7" for name in PROGRAMS]
CHECKPOINTS += ["sequential-8", "sequential-12", "batches-8", "watched-24"]


def start(name, seed=1):
    xpnet.seed(seed)
    return PROGRAMS[name]()


def fit(model, data, **options):
    usual = {"epochs": 3, "batch_size": 8, "verbose": 0}
    arguments = {k: v for k, v in (usual | data | options).items() if v is not None}
    return model.fit(**arguments).history


def first_rows(predictions):
    if isinstance(predictions, dict):
        return {name: rows[:4] for name, rows in predictions.items()}
    return predictions[:4]


def weights_of(model):
    return np.concatenate([w.reshape(-1) for w in model.get_weights()])


def rows_for(data):
    """Return what a model predicts from. A frame's columns have to be matched by name."""
    x = data["x"]
    return X if callable(x) else x[sorted(x.columns)] if hasattr(x, "columns") else x


# Each of these finds the samples in the current directory.


def open_model(name):
    data = start(name, seed=2)[1] | {"callbacks": None, "epochs": 1}
    model, x = xpnet.load(f"{name}.xpnet", custom_objects=OWN), rows_for(data)
    return {
        "classes": model.classes,
        "predictions": first_rows(model.predict(x)),
        "scores": model.evaluate(x, data.get("y", SIZE), verbose=0, return_dict=True),
        "history": fit(model, data),
        "weights": weights_of(model),
        "iterations": model.optimizer.iterations,
    }


def open_weights(name):
    model, data = start(name, seed=2)
    model.predict(data["x"])  # This builds it.
    model.load_weights(f"{name}.weights")
    return {"predictions": first_rows(model.predict(data["x"]))}


def resume(folder):
    """Count the steps too, as a run that ignored the folder would come to the same end."""
    (model, data), steps = start(folder.split("-")[0]), []
    watchers = data.get("callbacks", [])
    counting = callbacks.LambdaCallback(on_train_batch_end=lambda *_: steps.append(1))
    with contextlib.chdir(folder):
        found = {"history": fit(model, data, checkpoint=".", callbacks=[*watchers, counting])}
        if Path("log.csv").exists():
            found["log"] = np.loadtxt("log.csv", delimiter=",", skiprows=1)
            found["best"] = weights_of(xpnet.load("best.xpnet"))
            found["seen"] = [each.seen for each in watchers[-2:]]
    return found | {"steps": len(steps), "weights": weights_of(model)}


TABLE = {
    "length": X[:, 0],
    "width": np.where(X[:, 3] > 1.5, np.nan, X[:, 1]),
    "colour": np.where(X[:, 2] > 0, "red", "blue"),
}
IMAGES = numbers(32, 4, 4, 2)
# Models that no program above makes, with their inputs and targets.
MADE = {
    "auto-classes": (TABLE, NAMES),
    "auto-numbers": (TABLE, SIZE),
    "keras": (IMAGES, INDEX),
    "no-optimizer": (X, NAMES),
}


def open_made(name):
    model, (x, y) = xpnet.load(f"{name}.xpnet"), MADE[name]
    return {
        "classes": model.classes,
        "predictions": model.predict(x)[:8],
        "scores": model.evaluate(x, y, verbose=0, return_dict=True),
        "history": fit(model, {"x": x, "y": y}, epochs=2),
    }


ESTIMATORS = {
    "classifier-adam": (NAMES, {"dropout": 0.25, "class_weight": {"cat": 2.0}}),
    "classifier-sgd": (YES[:, 0], {"solver": "sgd", "learning_rate": "invscaling"}),
    "classifier-labels": ((X[:, :2] > 0).astype("int32"), {"dtype": "float32"}),
    "classifier-stopping": (NAMES, {"early_stopping": True, "validation_fraction": 0.25}),
    "regressor-adam": (X[:, :2] * SIZE, {}),
    "regressor-sgd": (SIZE[:, 0], {"solver": "sgd", "learning_rate": "adaptive"}),
    "regressor-stopping": (SIZE[:, 0], {"early_stopping": True, "validation_fraction": 0.25}),
}


def open_estimator(name):
    x, (y, options) = X.astype("float64"), ESTIMATORS[name]

    def unpickled():
        return pickle.loads(Path(f"{name}.pickle").read_bytes())

    def described(estimator):
        fitted = ["n_iter_", "t_", "loss_curve_", "best_loss_", "validation_scores_"]
        predict = getattr(estimator, "predict_proba", estimator.predict)
        outputs = {"outputs": predict(x[:4]), "answers": estimator.predict(x[:4])}
        return outputs | {key: getattr(estimator, key) for key in fitted}

    found = {"loaded": described(unpickled()), "score": unpickled().score(x, y)}
    found["warm_start"] = described(unpickled().set_params(warm_start=True).fit(x, y))
    if "early_stopping" not in options:
        found["partial_fit"] = described(unpickled().partial_fit(x, y))
    return found


OPENERS = {
    "model": (open_model, PROGRAMS),
    "weights": (open_weights, WEIGHTS),
    "checkpoint": (resume, CHECKPOINTS),
    "made": (open_made, MADE),
    "estimator": (open_estimator, ESTIMATORS),
}


def observe(samples, kind, name, scratch):
    """Unpack the samples, open one of them, and return what is seen as plain data."""
    shutil.unpack_archive(samples / "samples.zip", scratch)
    with contextlib.chdir(scratch):
        found = OPENERS[kind][0](name)
    text = json.dumps(found, default=lambda array: array.tolist())
    return json.loads(text, parse_float=lambda digits: float(f"{float(digits):.7g}"))


# The rest runs only under the release.


class Crash(Exception):
    pass


def write_checkpoint(folder):
    name, steps = folder.split("-")
    (model, data), begun = start(name), []

    def crash(*_):
        if len(begun) == int(steps):
            raise Crash
        begun.append(1)

    watchers = [*data.get("callbacks", []), callbacks.LambdaCallback(on_train_batch_begin=crash)]
    Path(folder).mkdir()
    with contextlib.chdir(folder), contextlib.suppress(Crash):
        fit(model, data, checkpoint=".", checkpoint_every=1e-9, callbacks=watchers)
    Path(folder, "checkpoint.lock").unlink(missing_ok=True)


def write_keras_import():
    import keras

    keras.utils.set_random_seed(0)
    images = keras.Input((4, 4, 2))
    x = keras.layers.Resizing(5, 5)(images)
    x = keras.layers.Conv2D(2, 2, use_bias=False, kernel_regularizer="l2")(x)
    x = keras.layers.BatchNormalization()(x)
    x = keras.ops.tanh(x[:, 1:3]) * 2 + 1
    x = keras.layers.Flatten(data_format="channels_first")(x)
    keras.Model(images, keras.layers.Dense(3, "softmax")(x)).save("a.keras")
    model = xpnet.interop.from_keras("a.keras", classes=range(3))
    Path("a.keras").unlink()
    model.compile(optimizers.SGD(0.05), "crossentropy", ["accuracy"])
    model.save("keras.xpnet")


def write_samples():
    for name in PROGRAMS:
        model, data = start(name)
        fit(model, data, epochs=2, callbacks=None)
        model.save(f"{name}.xpnet")
        if name in WEIGHTS:
            model.save_weights(f"{name}.weights")
        if name == "sequential":
            model.save("no-optimizer.xpnet", include_optimizer=False)
    for folder in CHECKPOINTS:
        write_checkpoint(folder)
    write_keras_import()
    for name in ("auto-classes", "auto-numbers"):
        table = TABLE | {"target": MADE[name][1].reshape(-1)}
        model = xpnet.auto.train(table, "target", epochs=2, verbose=0).model
        # Weights of few digits make the archive much smaller.
        model.set_weights([np.round(w * 4) / 4 + 0 for w in model.get_weights()])
        model.save(f"{name}.xpnet", include_optimizer=False)
    for name, (y, options) in ESTIMATORS.items():
        kind = xpnet.sklearn.MLPClassifier if "classifier" in name else xpnet.sklearn.MLPRegressor
        usual = {"max_iter": 3, "batch_size": 8, "learning_rate_init": 0.03, "random_state": 0}
        estimator = kind(hidden_layer_sizes=(3,), **usual, **options).fit(X.astype("float64"), y)
        Path(f"{name}.pickle").write_bytes(pickle.dumps(estimator))


def main(release, samples):
    assert Path(xpnet.__file__).resolve().is_relative_to(release), xpnet.__file__
    samples.mkdir()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_samples()
        shutil.make_archive(str(samples / "samples"), "zip")
    lines = []
    for kind, (_, names) in OPENERS.items():
        for name in names:
            with tempfile.TemporaryDirectory() as scratch:
                found = observe(samples, kind, name, scratch)
            lines.append(f'"{kind} {name}": {json.dumps(found)}')
    (samples / "observed.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
