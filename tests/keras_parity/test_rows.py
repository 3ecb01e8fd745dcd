"""Each row of the manual's tables of behaviour is true, of xpnet and of the installed Keras.

A row is borne out either by cases of the other tests here, which it names by their arguments, or
by an example below that has its first cell for a title.
"""

import contextlib
import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import xpnet
from keras_parity.cases import eagerly, numpy
from keras_parity.manual import BEHAVIOUR_ROWS
from keras_parity.names import SHARED, keras
from keras_parity.test_lookups import TABLES

pytestmark = pytest.mark.filterwarnings("ignore")

EXAMPLES = {}
X, Y = np.array([[[1], [2], [3], [4]], [[0], [0], [1], [1]]], "float32")


def row(topic, *, ours, theirs):
    """Register a function of a library, with what it returns or the error that it raises."""

    def register(example):
        EXAMPLES[topic] = example, {xpnet: ours, keras: theirs}
        return example

    return register


def line(k, activation=None, loss="mse", optimizer=None, **options):
    """Compile a model that multiplies by one weight, which starts at 1."""
    model = k.Sequential([k.Input((1,)), k.layers.Dense(1, activation, False, "ones")])
    model.compile(optimizer or k.optimizers.SGD(0.0), loss, **eagerly(k), **options)
    return model


def fit(model, *data, **options):
    return model.fit(*data or (X, Y), **{"verbose": 0, "shuffle": False} | options).history


def flat(value):
    return numpy(value).ravel().tolist()


def floats(*values):
    return np.array(values, "float32")


def tensor(k, *values):
    return floats(*values) if k is xpnet else keras.ops.convert_to_tensor(floats(*values))


def score(metric, y_true, y_pred):
    return flat(metric(floats(*y_true), floats(*y_pred)))


def printed(run):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        run()
    return bool(text.getvalue())


# Training


@row("`Model.fit(validation_split)`", ours=False, theirs=True)
def _(k):
    x = np.arange(40, dtype="float32")[:, None]
    return fit(line(k, loss="mae"), x, 0 * x, validation_split=0.25)["val_loss"] == [34.5]


@row("`Model.fit(class_weight, sample_weight)` together", ours=[10.5], theirs=ValueError("same"))
def _(k):
    weights = {"class_weight": {0: 1, 1: 3}, "sample_weight": floats(2, 0, 0, 1)}
    return fit(line(k, "sigmoid", lambda y, p: 0 * p[:, 0] + 8.4), **weights)["loss"]


@row("`Model.fit` when the loss becomes NaN", ours=xpnet.errors.DivergenceError("."), theirs=9)
def _(k):
    return len(fit(line(k, optimizer=k.optimizers.SGD(1e20)), epochs=9)["loss"])


@row("`Model.fit` on NaN, or on a label out of range", ours=ValueError("row 1"), theirs=1)
def _(k):
    return len(fit(line(k), floats([1], [np.nan]), Y[:2])["loss"])


@row("`Model.evaluate` without metrics", ours=True, theirs=False)
def _(k):
    return isinstance(line(k).evaluate(X, Y, verbose=0), tuple)


@row("`Model.evaluate` and `Model.predict` by default", ours=[0, 0], theirs=[1, 1])
def _(k):
    return [int(printed(lambda: line(k).evaluate(X, Y))), int(printed(lambda: line(k).predict(X)))]


@row("A `Model`'s `metrics_names`", ours="loss mae", theirs="loss compile_metrics")
def _(k):
    return " ".join(line(k, metrics=["mae"]).metrics_names)


@row(
    "A subclassed `Model` on a dict with a key that its first data lacked",
    ours=ValueError("extra"),
    theirs=[2],
)
def _(k):
    class Counting(k.Model):
        def call(self, x):
            return x["x"] * 0 + len(x)

    model = Counting()
    model.predict({"x": X[:1]}, verbose=0)
    return flat(model.predict({"x": X[:1], "extra": X[:1]}, verbose=0))


@row("A `Layer` whose `call` returns a Variable", ours="ndarray", theirs="Variable")
def _(k):
    class Own(k.Layer):
        def build(self, input_shape):
            self.weight = self.add_weight((1,), "ones")

        def call(self, x):
            return self.weight

    return type(Own()(X)).__name__


@row("`Model.save`", ours=False, theirs=True)
def _(k):
    line(k).save("model.keras")
    return zipfile.is_zipfile("model.keras")


@row("A weight's `name`, from `Layer.add_weight`", ours="out/kernel", theirs="kernel")
def _(k):
    return k.Sequential([k.Input((1,)), k.layers.Dense(1, name="out")]).weights[0].name


@row(
    "`Model.load_weights(skip_mismatch)` into a model with fewer weights",
    ours=xpnet.errors.ModelFileError("has 2"),
    theirs=[1],
)
def _(k):
    layers = [k.layers.Dense(1, None, False, "ones") for _ in range(2)]
    k.Sequential([k.Input((1,)), *layers]).save_weights("two.weights.h5")
    (model := line(k)).load_weights("two.weights.h5", skip_mismatch=True)
    return flat(model.weights[0])


@row(
    "`Model.evaluate` of several outputs",
    ours="loss z_loss a_loss z_mae a_mae",
    theirs="a_loss a_mae loss z_loss z_mae",
)
def _(k):
    x = k.Input((1,))
    model = k.Model(x, [k.layers.Dense(1, name=name)(x) for name in "za"])
    model.compile("sgd", "mse", metrics=[["mae"], ["mae"]])
    return " ".join(model.evaluate(X, [Y, Y], verbose=0, return_dict=True))


@row("`Model.compile(run_eagerly)`", ours=TypeError("debug"), theirs=True)
def _(k):
    (model := line(k)).compile("sgd", "mse", run_eagerly=True)
    return model.run_eagerly


@row("`Model.get_metrics_result` after the built-in step", ours=ValueError("."), theirs="loss")
def _(k):
    fit(model := line(k))
    return " ".join(model.get_metrics_result())


def with_step(k, step):
    """Compile a model that trains and tests by `step(model, x)`."""

    class Own(k.Model):
        def train_step(self, *given):
            if len(given) == 1:
                return step(self, given[0][0])
            state, data = given  # On JAX, Keras hands its Variables' values over.
            with k.StatelessScope(zip(self.metrics_variables, state[-1], strict=True)):
                return step(self, data[0]), state

        test_step = train_step

    model = Own(x := k.Input((1,)), k.layers.Dense(1)(x))
    model.compile("sgd", "mse", **eagerly(k))
    return model


@row(
    "A number that your own `Model.train_step` or `test_step` returns, if it is no metric's result",
    ours=2.5,
    theirs=4,
)
def _(k):
    model = with_step(k, lambda model, x: {"middle": k.ops.mean(x)})
    return fit(model, batch_size=3)["middle"][0]


@row(
    "The built-in loss tracker, if your own `Model.train_step` never updates it",
    ours="middle",
    theirs="loss middle",
)
def _(k):
    def step(model, x):
        loss = next(metric for metric in model.metrics if metric.name == "loss")
        return {"loss": loss.result(), "middle": k.ops.mean(x)}

    return " ".join(fit(with_step(k, step)))


@row("An array in what your own `Model.test_step` returns", ours=[2.5], theirs=[1, 2, 3, 4])
def _(k):
    model = with_step(k, lambda model, x: {"all": x[:, 0]})
    return flat(model.evaluate(X, Y, verbose=0, return_dict=True)["all"])


def applying(k, optimizer):
    """Compile a model whose step applies an optimizer. Keras's needs none to show the point."""

    def step(model, x):
        if k is xpnet:
            optimizer.apply([w.value for w in model.weights], model.weights)
        return {"loss": k.ops.mean(x)}

    return with_step(k, step)


@row(
    "`LearningRateScheduler` and `ReduceLROnPlateau`, with several optimizers",
    ours=0.25,
    theirs=0.5,
)
def _(k):
    model = applying(k, second := k.optimizers.SGD(0.5))
    model.second = second
    fit(model, callbacks=[k.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)])
    return float(numpy(second.learning_rate))


@row(
    "An optimizer that your own `Model.train_step` applies",
    ours=xpnet.errors.TraceError("attribute"),
    theirs=1,
)
def _(k):
    return len(fit(applying(k, k.optimizers.SGD()))["loss"])


# Callbacks


@row(
    "`EarlyStopping(monitor)` and the like, of a score that is not logged",
    ours=ValueError("val_loss"),
    theirs=1,
)
def _(k):
    return len(fit(line(k), callbacks=[k.callbacks.EarlyStopping("val_loss")])["loss"])


@row("`ModelCheckpoint` that saves only the best, over an earlier run's file", ours=2, theirs=1)
def _(k):
    for _run in range(2):
        saving = k.callbacks.ModelCheckpoint("best.keras", "loss", save_best_only=True)
        fit(line(k), callbacks=[saving])
    return len(list(Path().glob("*.keras")))


@row("`CSVLogger` without validation", ours="epoch,loss", theirs="epoch,loss,val_loss")
def _(k):
    fit(line(k), callbacks=[k.callbacks.CSVLogger("log.csv")])
    return Path("log.csv").read_text().splitlines()[0]


# Layers


@row("`BatchNormalization`'s stored statistics", ours=[5, 13], theirs=[0.05, 0.99 + 0.26 / 3])
def _(k):
    (layer := k.layers.BatchNormalization())(floats([2], [4], [9]), training=True)
    return flat(layer.moving_mean) + flat(layer.moving_variance)


@row("`BatchNormalization` training on one value for each channel", ours=[1], theirs=[0.99])
def _(k):
    (layer := k.layers.BatchNormalization())(floats([2]), training=True)
    return flat(layer.moving_variance)


@row("`Normalization` of a constant feature", ours=[0.5], theirs=[5e6])
def _(k):
    (layer := k.layers.Normalization()).adapt(floats([4], [4]))
    return flat(layer(floats([4.5])))


@row("`Normalization` before `adapt`", ours=ValueError("adapt"), theirs=[3])
def _(k):
    return flat(k.layers.Normalization()(floats([3])))


@row("`Input(batch_size)`", ours="(None, 2)", theirs="(8, 2)")
def _(k):
    return str(k.Input((2,), batch_size=8).shape)


def adding(k, **options):
    """Make a recurrent layer whose output is the sum of its inputs so far."""
    ones = {"kernel_initializer": "ones", "recurrent_initializer": "ones"}
    return k.layers.SimpleRNN(1, None, **ones, **options)


def stateful_sum(k, rows):
    model = k.Sequential([k.Input((1, 1), rows), adding(k, stateful=True)])
    model.compile(k.optimizers.SGD(0.0), "mse", **eagerly(k))
    return model


@row("A stateful `LSTM` or other `RNN` in `fit`", ours=[10], theirs=[20])
def _(k):
    model = stateful_sum(k, 1)
    fit(model, X[..., None], Y, batch_size=1, validation_data=(X[..., None], Y))
    return flat(model.layers[0].states[0])


@row("A stateful `RNN` on a short batch", ours=[1, 2, 3, 5], theirs=ValueError("batch size"))
def _(k):
    return flat(stateful_sum(k, 3).predict(X[..., None], batch_size=3, verbose=0))


@row(
    "The mask of the sequence that an `RNN` returns with `go_backwards`",
    ours=[0, 1],
    theirs=[1, 0],
)
def _(k):
    layer = adding(k, go_backwards=True, return_sequences=True)
    return flat(layer.compute_mask(X[None, :2], np.array([[True, False]])).astype(int))


@row("An `RNN` with `zero_output_for_mask` that returns only its last output", ours=[1], theirs=[0])
def _(k):
    return flat(adding(k, zero_output_for_mask=True)(X[None, :2], mask=np.array([[True, False]])))


@row("`Lambda(output_shape)`, or your own `compute_output_shape`", ours=2, theirs=5)
def _(k):
    return k.layers.Lambda(lambda x: x, output_shape=(5,))(k.Input((2,))).shape[1]


@row(
    "The order of `SpectralNormalization`'s weights",
    ours="vector_u kernel bias",
    theirs="kernel vector_u bias",
)
def _(k):
    (layer := k.layers.SpectralNormalization(k.layers.Dense(1)))(X)
    return " ".join(weight.name.split("/")[-1] for weight in layer.weights)


@row(
    "`layers.serialize` and the like",
    ours="class_name config",
    theirs="class_name config module registered_name",
)
def _(k):
    return " ".join(sorted(k.layers.serialize(k.layers.Dense(1))))


@row("`Concatenate`, `UpSampling2D` and the like, on integers", ours="float32", theirs="int32")
def _(k):
    return numpy(k.layers.Concatenate()([np.ones((1, 1), "int32")] * 2)).dtype.name


IMAGES = np.tile(np.arange(9, dtype="float32").reshape(3, 3, 1), (60, 1, 1, 1))


@row("`RandomFlip` in both directions", ours=4, theirs=2)
def _(k):
    return len(np.unique(numpy(k.layers.RandomFlip()(IMAGES, training=True)), axis=0))


@row("`RandomCrop` in training", ours=4, theirs=1)
def _(k):
    return len(np.unique(numpy(k.layers.RandomCrop(2, 2)(IMAGES, training=True)), axis=0))


@row("`RandomCrop` outside training", ours=[4], theirs=list(range(9)))
def _(k):
    return flat(k.layers.RandomCrop(1, 1)(IMAGES[:1], training=False))


@row(
    "`RandomFlip` or another layer that moves pixels, inside a segmenter",
    ours=ValueError("augment"),
    theirs=1,
)
def _(k):
    model = k.Sequential(
        [k.Input((3, 3, 1)), k.layers.RandomFlip(), k.layers.Conv2D(1, 1, activation="sigmoid")]
    )
    model.compile("sgd", "binary_crossentropy")
    return len(fit(model, IMAGES[:2], (IMAGES[:2] > 4).astype("float32"))["loss"])


@row("`RandomCrop` of a smaller image", ours=True, theirs=False)
def _(k):
    image = np.tile(floats(0, 1, 2, 2, 1, 0)[:, None], (1, 2, 1, 1))
    cropped = numpy(k.layers.RandomCrop(4, 4)(image, training=True))
    return np.allclose(cropped, cropped[:, :, ::-1])


@row("Calling a `Model` that has weights and augments, without `training`", ours=1, theirs=2)
def _(k):
    model = k.Sequential([k.layers.RandomFlip("horizontal"), k.layers.Dense(1)])
    return len(np.unique(numpy(model(IMAGES)), axis=0))


@row(
    "`RandomFlip` or another image layer, on three axes",
    ours=ValueError("channel"),
    theirs=(2, 9, 9),
)
def _(k):
    return tuple(k.layers.RandomFlip()(np.ones((2, 9, 9), "float32"), training=True).shape)


@row("`RandomContrast` with one number as `factor`", ours=True, theirs=False)
def _(k):
    changed = numpy(k.layers.RandomContrast(0.4)(IMAGES + 100, training=True))
    return bool((changed.std((1, 2)) < 0.9 * IMAGES.std()).any())


@row("`RandomSaturation` with one number as `factor`", ours=False, theirs=True)
def _(k):
    reds = np.tile(floats(200, 100, 100), (60, 1, 1, 1))
    changed = numpy(k.layers.RandomSaturation(0.4)(reds, training=True))
    return bool((changed[..., 0] <= changed[..., 1]).any())


@row('`RandomTranslation(fill_value)` and the like, in `"segmentation_masks"`', ours=0, theirs=7)
def _(k):
    layer = k.layers.RandomTranslation((0.7, 0.7), 0.0, "constant", "nearest", fill_value=7.0)
    moved = layer({"images": IMAGES[:1], "segmentation_masks": IMAGES[:1] + 1}, training=True)
    return flat(moved["segmentation_masks"])[0]


@row('`regularizers.get` of `"L1L2"`', ours=ValueError("l1_l2"), theirs=[0])
def _(k):
    return flat(k.regularizers.get("L1L2")(floats(3)))


# Masks

PADDED = floats([[-2], [-4], [0]])


def after_masking(k, function, data=PADDED, pool="Average"):
    """Pool what a function makes of symbols for the masked steps and for the plain ones."""
    x, pool = k.Input((3, 1)), getattr(k.layers, f"Global{pool}Pooling1D")()
    return flat(k.Model(x, pool(function(k.layers.Masking()(x), x)))(data))[0]


@row("`GlobalMaxPooling1D`, `GroupNormalization` and the like, given a mask", ours=-2, theirs=0)
def _(k):
    return after_masking(k, lambda x, _: x, pool="Max")


@row("`GlobalAveragePooling1D` of a row that is all padding", ours=False, theirs=True)
def _(k):
    return bool(np.isnan(after_masking(k, lambda x, _: x, 0 * PADDED)))


@row("`Softmax` over the last axis, where its `mask` allows nothing", ours=0.5, theirs=0)
def _(k):
    return flat(k.layers.Softmax()(floats([1, 2]), mask=np.zeros((1, 2), bool)))[0]


@row(
    "A query of `MultiHeadAttention` that `query_mask` hides, or that sees no key",
    ours=[0, 0],
    theirs=[2, 2],
)
def _(k):
    layer, x = k.layers.MultiHeadAttention(1, 1, kernel_initializer="ones"), floats([[2]])
    masks = ({name: np.zeros((1, 1), bool)} for name in ("query_mask", "value_mask"))
    return [flat(layer(x, x, **mask))[0] for mask in masks]


@row("The key's mask in `Attention` and `AdditiveAttention`", ours=[1], theirs=[2])
def _(k):
    inputs = [floats([[0]]), floats([[1], [3]]), floats([[0], [0]])]
    return flat(k.layers.Attention()(inputs, mask=[None, None, np.array([[True, False]])]))


@row("`Add`, `Concatenate` and the like, if only some inputs have a mask", ours=-6, theirs=-4)
def _(k):
    return after_masking(k, lambda *both: k.layers.Add()(list(both)))


@row("An operator, or a function such as `ops.tanh`, on a symbol with a mask", ours=-6, theirs=-4)
def _(k):
    return after_masking(k, lambda x, _: 2 * x)


@row(
    "`TimeDistributed`, `LSTM`, `Reshape` and the like, on a sequence with a mask",
    ours=-3,
    theirs=-2,
)
def _(k):
    return after_masking(k, lambda x, _: k.layers.TimeDistributed(k.layers.Identity())(x))


@row("A masked input of `MultiHeadAttention` that is used again", ours=-3, theirs=-2)
def _(k):
    k.layers.MultiHeadAttention(1, 1)(x := k.layers.Masking()(PADDED), x)
    return flat(k.layers.GlobalAveragePooling1D()(x))[0]


@row("`Masking` of steps that are masked already", ours=-2, theirs=-1)
def _(k):
    return after_masking(k, lambda x, _: k.layers.Masking()(k.layers.Rescaling(1, 1)(x)))


@row("A masked sequence for an `RNN` that is given an `initial_state`", ours=-6, theirs=-5)
def _(k):
    x = k.layers.Rescaling(1, 1)(k.layers.Masking()(PADDED))
    adding = k.layers.SimpleRNN(1, None, kernel_initializer="ones", recurrent_initializer="ones")
    return flat(adding(x, initial_state=k.ops.convert_to_tensor(floats([-2]))))[0]


@row("A query of `MultiHeadAttention` that is padding or sees no key", ours=0, theirs=-2)
def _(k):
    x = k.layers.Masking()(PADDED)
    return round(flat(k.layers.MultiHeadAttention(1, 1, kernel_initializer="ones")(x, x))[2], 4)


@row("`BatchNormalization` inside `TimeDistributed`, in training", ours=True, theirs=False)
def _(k):
    layer = k.layers.TimeDistributed(k.layers.BatchNormalization())
    return flat(layer(floats([[0], [2]], [[0], [2]]), training=True))[1] > 0.5


@row("`Model.evaluate`'s loss of masked outputs over several batches", ours=4, theirs=4.5)
def _(k):
    model = k.Sequential([k.Input((3, 1)), k.layers.Masking()])
    model.compile("sgd", "mae", **eagerly(k))
    x = floats([[2], [4], [0]], [[6], [0], [0]])
    return float(model.evaluate(x, 0 * x, batch_size=1, verbose=0))


# Losses and metrics

CLASSES = [[1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]]
GUESSES = [[0.8, 0.1, 0.1], [0.4, 0.3, 0.3], [0.6, 0.3, 0.1], [0.1, 0.1, 0.8]]


@row(
    "`losses.*Crossentropy` after a linear last layer",
    ours=np.log1p(np.exp(-0.5)),
    theirs=np.log(2),
)
def _(k):
    model = line(k, loss="binary_crossentropy")
    return model.evaluate(floats([0.5]), floats([1]), verbose=0, return_dict=True)["loss"]


@row(
    "`losses.CategoricalCrossentropy` and the like in `fit`, on rows that mark several classes",
    ours=ValueError("."),
    theirs=1,
)
def _(k):
    model = k.Sequential([k.layers.Dense(3, "softmax")])
    model.compile("sgd", "categorical_crossentropy", **eagerly(k))
    return len(fit(model, X[:2], floats([1, 1, 0], [0, 0, 1]))["loss"])


@row("`losses.*Hinge` after a sigmoid", ours=ValueError("sign"), theirs=1)
def _(k):
    return len(fit(line(k, "sigmoid", "hinge"))["loss"])


@row("`losses.CategoricalHinge`", ours=[0], theirs=[0.5])
def _(k):
    return score(k.losses.CategoricalHinge(), [[1, 0]], [[0.5, -2]])


@row(
    "`losses.KLDivergence` of one unit, or of sigmoids",
    ours=np.log(4 / 3) / 2,
    theirs=np.log(2 / 3) / 2,
)
def _(k):
    model = line(k, "sigmoid", "kl_divergence")
    return model.evaluate(floats([np.log(3)]), floats([0.5]), verbose=0, return_dict=True)["loss"]


def evaluated(k, metric, y_true=CLASSES, y_pred=GUESSES):
    """Score probabilities of classes that exclude each other."""
    model = k.Sequential([k.Input((len(y_pred[0]),)), k.layers.Softmax()])
    model.compile("sgd", "categorical_crossentropy", metrics=[metric], **eagerly(k))
    return flat(model.evaluate(np.log(floats(*y_pred)), floats(*y_true), verbose=0)[1])


@row("`Precision` and `Recall` of several classes", ours=[2 / 3], theirs=[0.5])
def _(k):
    return evaluated(k, k.metrics.Recall())


@row(
    "`Precision(class_id)` and `Recall(class_id)`, where classes exclude each other",
    ours=[1],
    theirs=[0.5],
)
def _(k):
    return evaluated(k, k.metrics.Recall(class_id=0))


@row("`F1Score` by default", ours=[0.6], theirs=[0.8, 0, 1])
def _(k):
    return evaluated(k, k.metrics.F1Score())


@row("`F1Score(average)` of one unit", ours=1, theirs=2 / 3)
def _(k):
    model = line(k, "sigmoid", "binary_crossentropy", metrics=[k.metrics.F1Score("macro")])
    return model.evaluate(X - 2.5, Y, verbose=0)[1]


@row("`AUC`", ours=1, theirs=0.5)
def _(k):
    model = line(k, "sigmoid", "binary_crossentropy", metrics=[k.metrics.AUC()])
    return model.evaluate(X - 12, Y, verbose=0)[1]


@row("`AUC` of several units", ours=[(3 / 4 + 5 / 6 + 1) / 3], theirs=[29 / 32])
def _(k):
    return evaluated(k, k.metrics.AUC())


@row("`Accuracy`", ours=[0.75], theirs=[0])
def _(k):
    return evaluated(k, k.metrics.Accuracy())


@row("`TopKCategoricalAccuracy` on a tie", ours=[0], theirs=[1])
def _(k):
    return evaluated(k, k.metrics.TopKCategoricalAccuracy(1), [[0, 1, 0]], [[0.4, 0.4, 0.2]])


@row("Calling a `Metric` other than `Mean` and `Sum`", ours=[3], theirs=[2])
def _(k):
    (metric := k.metrics.MeanAbsoluteError())(floats([0]), floats([1]))
    return score(metric, [[0]], [[3]])


@row(
    "`Metric.result` with no data, except for `Mean`, `Sum` and the counts", ours=True, theirs=False
)
def _(k):
    return bool(np.isnan(numpy(k.metrics.MeanAbsoluteError().result())))


@row("`losses.*Crossentropy` of a probability of exactly 0", ours=[85], theirs=[16])
def _(k):
    return np.round(score(k.losses.BinaryCrossentropy(), [[1]], [[0]])).tolist()


@row(
    "`losses.*Crossentropy` called on probabilities or labels out of range",
    ours=xpnet.errors.DataError("."),
    theirs=[0],
)
def _(k):
    return score(k.losses.BinaryCrossentropy(), [[1]], [[2]])


@row("`losses.CategoricalCrossentropy(axis)` in `compile`", ours=ValueError("axis"), theirs=1)
def _(k):
    model = k.Sequential([k.Input((2, 3)), k.layers.Dense(3)])
    model.compile("sgd", k.losses.CategoricalCrossentropy(True, axis=1))
    return len(fit(model, np.ones((1, 2, 3), "f4"), np.full((1, 2, 3), 0.5, "f4"))["loss"])


@row("`losses.KLDivergence` of outputs that do not sum to 1", ours=[0], theirs=[np.log(2)])
def _(k):
    return score(k.losses.KLDivergence(), [[0.5, 0.5]], [[0.25, 0.25]])


@row(
    "Integer targets of your own `Loss`, in another shape than the output",
    ours="int",
    theirs="float",
)
def _(k):
    def loss(y_true, y_pred):
        seen.append(keras.backend.standardize_dtype(y_true.dtype))
        return y_pred[:, 0]

    seen = []
    fit(line(k, loss=loss), X, np.ones((4, 2), "int32"))
    return seen[-1].rstrip("2346")


@row("Your own `Loss` or metric sets `(n,)` against `(n, 1)`", ours=ValueError("."), theirs=1.25)
def _(k):
    model = line(
        k, loss=lambda y, p: k.ops.abs(k.ops.reshape(y, (-1,)) - k.ops.reshape(p, (-1, 1)))
    )
    return fit(model, X, X)["loss"][0]


@row("A metric function in `Model.compile` returns a batch's mean", ours=2.5, theirs=3)
def _(k):
    def middle(y_true, y_pred):
        return k.ops.mean(y_pred)

    return fit(line(k, metrics=[middle]), batch_size=3)["middle"][0]


@row("A `Loss` with a `sample_weight` of fewer axes than its values", ours=[0.75], theirs=[1])
def _(k):
    errors = floats([[1], [2]], [[3], [4]])
    return flat(k.losses.MeanAbsoluteError()(0 * errors, errors, floats(1, 0)))


@row("`Precision(thresholds)` and the like", ours=ValueError("threshold"), theirs=[0.5, 1])
def _(k):
    return score(k.metrics.Precision([0.1, 0.5]), [[0], [1]], [[0.3], [0.8]])


@row("`Precision(top_k)` and `Recall(top_k)`, of units that tie at the edge", ours=[0], theirs=[1])
def _(k):
    return score(k.metrics.Recall(top_k=1), [[1, 0, 0]], [[0.4, 0.4, 0.2]])


@row("`MeanIoU` and the like, of probabilities", ours=[1], theirs=[0.25])
def _(k):
    return score(k.metrics.MeanIoU(2), [[0], [1]], [[0.3], [0.8]])


# Arrays


@row("`ops.sum` of many small integers", ours=True, theirs=False)
def _(k):
    return int(numpy(k.ops.sum(np.full(70_000, 2**15 - 1, "int16")))) > 2**31


@row(
    "`ops.svd`, `qr`, `eigh`, `pinv`, `lstsq`, `matrix_rank` and `nonzero`",
    ours=AttributeError("not available"),
    theirs=(2, 2),
)
def _(k):
    return k.layers.Lambda(lambda x: k.ops.qr(x)[0])(k.Input((2, 2))).shape[1:]


@row(
    "`ops.conv` with a kernel for a part of the channels",
    ours=ValueError("pass groups="),
    theirs=[3, 8],
)
def _(k):
    return flat(k.ops.conv(tensor(k, [[[1, 2]]]), tensor(k, [[[3, 4]]])))


@row("`ops.image.resize` of integers", ours=[1.25, 1.75], theirs=[1, 2])
def _(k):
    return flat(k.ops.image.resize(np.uint8([[[1], [2]]]), (1, 4)))[1:3]


@row("`activations.softmax` over one unit", ours=ValueError("sigmoid"), theirs=[1])
def _(k):
    return flat(k.activations.softmax(tensor(k, [3])))


@row("Arithmetic on an `Input` of integers or bool", ours="float32", theirs="uint8")
def _(k):
    return str((k.Input((1,), dtype="uint8") * 2).dtype)


@row("An `Input` or another symbol `==` a number", ours=False, theirs=True)
def _(k):
    return isinstance(k.Input((1,)) == 0, bool)


@row("Operations on symbols, in a `Model`'s `layers`", ours=3, theirs=2)
def _(k):
    return len(k.Model(x := k.Input((1,)), k.layers.Dense(1)(k.ops.exp(x))).layers)


@row("A `Variable` made from whole numbers", ours="float32", theirs="int32")
def _(k):
    return str(k.Variable([1, 2], trainable=False).dtype).replace("64", "32")


@row("`Variable.assign` returns", ours=True, theirs=False)
def _(k):
    return k.Variable(floats(1)).assign(floats(2)) is None


@row("`==` between one `Variable` and another", ours=False, theirs=True)
def _(k):
    return bool(k.Variable(floats(1)) == k.Variable(floats(1)))


# Helpers


@row("`to_categorical`", ours="float32", theirs="float64")
def _(k):
    return k.utils.to_categorical([1]).dtype.name


@row("`load_img` of a photo that is stored on its side", ours=(2, 3), theirs=(3, 2))
def _(k):
    (tags := Image.Exif())[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (3, 2)).save("photo.jpg", exif=tags)
    return k.utils.load_img("photo.jpg").size


@row("`load_img` of what is transparent", ours=(255, 255, 255), theirs=(9, 9, 9))
def _(k):
    Image.new("RGBA", (1, 1), (9, 9, 9, 0)).save("clear.png")
    return k.utils.load_img("clear.png").getpixel((0, 0))


@row("`load_img` of 16-bit values, in colour", ours=(51, 51, 51), theirs=(255, 255, 255))
def _(k):
    Image.fromarray(np.array([[0, 13107, 65535]], "uint16")).save("deep.png")
    return k.utils.load_img("deep.png").getpixel((1, 0))


@row("`array_to_img(scale)` set to false, on values outside 0 to 255", ours=255, theirs=44)
def _(k):
    return k.utils.array_to_img(np.full((1, 1, 3), 300), scale=False).getpixel((0, 0))[0]


@row("`metrics.Hinge` of `(n,)` targets and an `(n, 1)` output", ours=0, theirs=1)
def _(k):
    return float(k.metrics.Hinge()(np.float32([1, -1]), np.float32([[1], [-1]])))


@row("`pack_x_y_sample_weight` of weights without targets", ours=[1, 0, 2], theirs=[1, 0, 0])
def _(k):
    batch = k.utils.pack_x_y_sample_weight(1, None, 2)
    return [part or 0 for part in k.utils.unpack_x_y_sample_weight(batch)]


@row("`get_file(extract)` of a file that is no archive", ours=ValueError("archive"), theirs=True)
def _(k):
    Path("plain.txt").write_text("text")
    origin = Path("plain.txt").resolve().as_uri()
    return bool(k.utils.get_file(origin=origin, extract=True, cache_dir=str(Path.cwd())))


@row("`vgg16.preprocess_input` and the like, of a float array", ours=False, theirs=True)
def _(k):
    k.applications.xception.preprocess_input(image := np.zeros((1, 1, 3), "float32"))
    return bool(image.any())


@row("`ResNet50`", ours=False, theirs=True)
def _(k):
    model = k.applications.ResNet50(weights=None, input_shape=(32, 32, 3), classes=2)
    return getattr(model.layers[-1].activation, "__name__", None) == "softmax"


# Optimizers


@row("Your own `Optimizer`", ours=TypeError("defines `update`"), theirs=[7])
def _(k):
    class Own(k.optimizers.SGD):
        def update_step(self, gradient, variable, learning_rate):
            self.assign(variable, gradient)

    Own().apply([tensor(k, 7)], [weight := k.Variable(floats(0))])
    return flat(weight)


@row("`Optimizer(gradient_accumulation_steps)` in `fit`", ours=2, theirs=1)
def _(k):
    optimizer = k.optimizers.SGD(0.01, gradient_accumulation_steps=3)
    fit(line(k, optimizer=optimizer), batch_size=1)
    return int(numpy(optimizer.iterations))


@row("`Optimizer(use_ema)` in `fit`", ours=True, theirs=False)
def _(k):
    model = line(k, optimizer=k.optimizers.SGD(0.02, use_ema=True, ema_momentum=0.5))
    validated = fit(model, batch_size=1, validation_data=(X, Y))["val_loss"]
    return validated == pytest.approx([model.evaluate(X, Y, verbose=0, return_dict=True)["loss"]])


@row(
    "`Optimizer(clipvalue, clipnorm, global_clipnorm)` together",
    ours=[-0.6, -0.8],
    theirs=ValueError("Only one"),
)
def _(k):
    weight = k.Variable(floats(0, 0))
    k.optimizers.SGD(1.0, clipvalue=4.0, clipnorm=1.0).apply([floats(3, 9)], [weight])
    return flat(weight)


@row(
    "An `Optimizer`'s `learning_rate` and `iterations`",
    ours="float int",
    theirs="Variable Variable",
)
def _(k):
    optimizer = k.optimizers.SGD()
    return f"{type(optimizer.learning_rate).__name__} {type(optimizer.iterations).__name__}"


@row("The step that your own `LearningRateSchedule` gets", ours="float32", theirs="int32")
def _(k):
    class Own(k.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            seen.append(keras.backend.standardize_dtype(step.dtype))
            return 0.0 * k.ops.cast(step, "float32")

    seen = []
    fit(line(k, optimizer=k.optimizers.SGD(Own())))
    return seen[-1]


def constrained(k, constraint, **options):
    """Return a weight that starts at 1 and has a constraint, and an optimizer for it."""
    (layer := k.layers.Dense(1, None, False, "ones", kernel_constraint=constraint))(X)
    return layer.kernel, k.optimizers.SGD(1.0, **options)


@row("A `Constraint` with `gradient_accumulation_steps`", ours=[1], theirs=[0.5])
def _(k):
    weight, optimizer = constrained(k, k.constraints.MaxNorm(0.5), gradient_accumulation_steps=2)
    optimizer.apply([tensor(k, [3])], [weight])
    return flat(weight)


@row("A `Constraint` with `use_ema`", ours=[0], theirs=[-2])
def _(k):
    weight, optimizer = constrained(k, "non_neg", use_ema=True)
    optimizer.apply([tensor(k, [3])], [weight])
    optimizer.finalize_variable_values([weight])
    return flat(weight)


@row("`pad_sequences` of values that its `dtype` cannot hold", ours=ValueError("0.5"), theirs=[0])
def _(k):
    return flat(k.utils.pad_sequences([[0.5]]))


@row("A schedule at `Model.fit(initial_epoch)`, with a fresh optimizer", ours=1e-4, theirs=1e-2)
def _(k):
    optimizer = k.optimizers.SGD(k.optimizers.schedules.ExponentialDecay(0.1, 1, 0.1))
    fit(line(k, optimizer=optimizer), epochs=3, initial_epoch=2)
    return float(numpy(optimizer.learning_rate))


@pytest.mark.parametrize("row", BEHAVIOUR_ROWS, ids=str)
def test_a_row_names_what_we_share_and_has_evidence(row):
    assert any(shared.matches(each.name) for each in row.mentions for shared in SHARED)
    if row.topic not in EXAMPLES:
        assert row.is_bare, "Add an example that shows this difference."
        for mention in row.mentions:
            cases = (case for table in TABLES.values() for case in table.cases)
            assert any(case.is_meant_by(mention) for case in cases), f"No case shows {mention}."


@pytest.mark.parametrize("library", [xpnet, keras], ids=["xpnet", "keras"])
@pytest.mark.parametrize("topic", EXAMPLES)
def test_an_example(topic, library, tmp_path, monkeypatch):
    assert topic in map(str, BEHAVIOUR_ROWS), "The manual does not list this difference."
    monkeypatch.chdir(tmp_path)
    keras.utils.set_random_seed(0)
    example, outcomes = EXAMPLES[topic]
    assert outcomes[xpnet] != outcomes[keras]
    if isinstance(wanted := outcomes[library], Exception):
        with pytest.raises(type(wanted), match=str(wanted)):
            example(library)
    elif isinstance(wanted, str):
        assert example(library) == wanted
    else:
        assert example(library) == pytest.approx(wanted, rel=1e-3, abs=1e-6)
