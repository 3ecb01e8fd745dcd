"""What takes NumPy arrays takes CuPy's too, and computes on the GPU that holds them.

They are on the last GPU, which is not the current one if there are two.
"""

import operator

import numpy as np
import pytest

import emulator
import xpnet
from keras_parity.ops_cases import CASES
from numerics import sample
from xpnet import activations, layers, losses, metrics, ops, schedules
from xpnet.backends import backend_of, is_array, to_numpy
from xpnet.graph.tracing import leaves, map_leaves

# With peer access, CuPy only warns about an array on another GPU.
pytestmark = pytest.mark.filterwarnings("error:.*device where the array resides")

X, Y, W = sample((12, 4)), np.arange(12) % 3, np.linspace(1, 2, 12)
IMAGES, KERNEL = sample((2, 6, 6, 3)), sample((3, 3, 3, 3))
ONE_HOT = np.eye(3, dtype="float32")[Y]


def variable(put):
    return xpnet.Variable(put(X))


def drawn(draw):
    def call(put):
        with xpnet.random.Stream(5, backend_of(put(X))).active():
            return draw((3, 2))

    return call


def of_x(function):
    return lambda put: function(put(X))


def up_to_sign(call):
    return lambda put: map_leaves(ops.abs, call(put))


def as_in_keras(name, call):
    def placed(put):
        given = call.args, call.kwargs
        args, kwargs = map_leaves(lambda x: put(x) if is_array(x) else x, given)
        return operator.attrgetter(name)(xpnet)(*args, **kwargs)

    return placed


# These make an array from nothing, or say something about one.
NO_DEVICE = {
    *("zeros", "ones", "empty", "full", "arange", "linspace", "logspace", "eye", "tri", "identity"),
    *("shape", "ndim", "size", "dtype", "is_tensor", "batch_size", "convert_to_numpy"),
}
SHARED = {
    f"{part}.{name}": calls[0]
    for part in ("ops", "ops.image")
    for name, calls in CASES[part].items()
    if name not in NO_DEVICE
}
FACTORISATIONS = {f"ops.{name}" for name in ("svd", "qr", "eigh", "pinv", "lstsq", "matrix_rank")}
ON_THE_DEVICE = {
    **{name: as_in_keras(name, call) for name, call in SHARED.items()},
    "ops.batch_mean": of_x(ops.batch_mean),
    "ops.cond": lambda put: ops.cond(put(X[0, 0] > 9), lambda: put(X), lambda: -put(X)),
    **{
        f"activations.{name}": of_x(activations.get(name))
        for name in activations.__all__
        if name not in ("get", "threshold")
    },
    "ops.logsumexp": lambda put: ops.logsumexp(put(X), -1),
    "ops.one_hot": lambda put: ops.one_hot(put(Y), 3),
    "ops.pad": lambda put: ops.pad(put(Y), [(1, 2)]),
    "ops.conv": lambda put: ops.conv(put(IMAGES.astype("int8")), put(KERNEL), 2, "same"),
    "ops.conv_transpose": lambda put: ops.conv_transpose(put(IMAGES), put(KERNEL), 2),
    "ops.max_pool": lambda put: ops.max_pool(put(IMAGES.astype("int8")), 2),
    "ops.average_pool": lambda put: ops.average_pool(put(IMAGES), 3, 2, "same"),
    "a keyword": lambda put: ops.softmax(x=put(X)),
    "a list": lambda put: ops.concatenate([put(X), put(X)], 1),
    "ops on a Variable": lambda put: ops.square(variable(put)),
    "a Variable's operators": lambda put: (
        *(variable(put) * 2, 1 - variable(put), -variable(put), variable(put)[[0, 2]]),
    ),
    **{
        f"random.{draw.__name__} like": lambda put, draw=draw: draw((3, 2), like=put(X))
        for draw in (xpnet.random.uniform, xpnet.random.normal, xpnet.random.bernoulli)
    },
    **{
        f"random.{draw.__name__} from a stream": drawn(draw)
        for draw in (xpnet.random.uniform, xpnet.random.normal, xpnet.random.bernoulli)
    },
    "a draw's parameters": lambda put: (
        xpnet.random.bernoulli(12, put(W - 1)),
        xpnet.random.uniform(12, maxval=put(W)),
        xpnet.random.normal(12, put(W)),
    ),
    "regularizer": of_x(xpnet.regularizers.L1L2(0.1, 0.2)),
    "exponential schedule": lambda put: schedules.ExponentialDecay(0.1, 5, 0.5)(put(X[0, 0] + 9)),
    "piecewise schedule": lambda put: schedules.PiecewiseConstantDecay([3], [1, 2])(put(X[0, 0])),
    "cosine schedule": lambda put: schedules.CosineDecay(0.1, 20)(put(X[0, 0] + 9)),
    "one-cycle schedule": lambda put: schedules.OneCycle(0.1, 20)(put(X[0, 0] + 9)),
    "loss": lambda put: losses.Crossentropy(from_logits=True)(put(Y), put(X)),
    "layer": lambda put: layers.Dense(3, "gelu")(put(X)),
    "dropout": lambda put: layers.Dropout(0.5)(put(X), training=True),
    "grad": of_x(xpnet.grad(lambda x: ops.sum(ops.sigmoid(x)))),
    "jit": of_x(xpnet.jit(ops.softmax)),
    "to_categorical": lambda put: xpnet.utils.to_categorical(put(Y)),
    "model": lambda put: model(put)(put(X)),
    "penalty": lambda put: model(put).penalty(),
    "predict": lambda put: model(put).predict(put(X)),
    "predict of rows": lambda put: model(put).predict(list(put(X))),
    "predict_proba": lambda put: model(put).predict_proba(put(X)),
    "predict_classes": lambda put: model(put).predict_classes(put(X)),
    "predict of batches": lambda put: model(put).predict(iter([put(X), put(X)])),
    "encoder": lambda put: xpnet.data.TableEncoder.fit(X).transform(put(X.astype("float64"))),
}


def model(put, *first, **options):
    stack = [xpnet.Input((4,)), *first, layers.Dense(3, kernel_regularizer="l2")]
    made = xpnet.Sequential(stack, backend=backend_of(put(X)), **options)
    made.compile("adam", "crossentropy", ["accuracy", "f1"])
    return made


def fitted(put, *data, **options):
    return model(put).fit(*data, verbose=0, **options).history


def weighing(weights):
    return losses.BinaryCrossentropy(from_logits=True, pos_weight=weights)


def adapted(put):
    layer = layers.Normalization()
    layer.adapt(put(X))
    return layer(X)


def assigned(put):
    made = model(put)
    made.set_weights([put(X[:4, :3]), put(X[0, :3])])
    return made.get_weights()


def encoded(put):
    made = model(put)
    made.preprocessing = xpnet.data.TableEncoder.fit(put(X))
    return made.fit(put(X), put(Y), verbose=0).history, made.predict(put(X))


def pictured(put):
    made = xpnet.Sequential([layers.Flatten(), layers.Dense(3)], backend=backend_of(put(X)))
    made.preprocessing = xpnet.data.ImagePreprocessing(6)
    pixels = (abs(IMAGES) * 50).astype("uint8")
    return (
        made.predict(put(pixels)),
        made.predict(put(pixels[:, 1:])),
        made.predict(list(put(pixels))),
    )


def estimator(name, put):
    from xpnet import sklearn

    made = getattr(sklearn, name)(max_iter=2, random_state=0, backend=backend_of(put(X)))
    made.fit(put(X), put(Y), sample_weight=put(W))
    made.partial_fit(put(X), put(Y), **{"classes": put(Y[:3])} if "Class" in name else {})
    return made.predict(put(X)), made.score(put(X), put(Y), sample_weight=put(W))


def drawing(name, put, *arguments):
    figure = getattr(xpnet.plots, name)(model(put), *arguments)
    return [line.get_xydata() for axes in figure.axes for line in axes.lines]


def boundary(put):
    made = xpnet.Sequential([xpnet.Input((2,)), layers.Dense(3)], backend=backend_of(put(X)))
    made.compile("adam", "crossentropy")
    figure = xpnet.plots.decision_boundary(made, put(X[:, :2]), put(Y), resolution=8)
    return [each.get_offsets().data for each in figure.axes[0].collections]


ANYWHERE = {
    "split_rows": lambda put: xpnet.data.split_rows(12, 0.25, strata=put(Y)),
    "pos_weight": lambda put: weighing(put(W[:3]))(ONE_HOT, X[:, :3]),
    "one pos_weight": lambda put: weighing(put(W[5]))(ONE_HOT, X[:, :3]),
    "Rescaling": lambda put: layers.Rescaling(put(W[:4]), put(W[4:8]))(X),
    "Normalization": lambda put: layers.Normalization(mean=put(W[:4]), variance=put(W[4:8]))(X),
    "adapt": adapted,
    "Constant": lambda put: xpnet.initializers.Constant(put(W[:4]))((2, 4)),
    "Embedding": lambda put: layers.Embedding(12, 4, weights=[put(X)])(Y),
    "boundaries": lambda put: schedules.PiecewiseConstantDecay(put(Y[1:3]), put(W[:3]))(W[5]),
    "set_weights": assigned,
    "classes": lambda put: model(put, classes=put(Y[:3] + 5)).predict_classes(put(X)),
    "classes in a list": lambda put: model(put, classes=list(put(Y[:3] + 5))).classes,
    "class weights": lambda put: fitted(put, X, Y, class_weight=dict(enumerate(put(W[:3])))),
    "fit": lambda put: fitted(put, put(X), put(Y), validation_split=0.25, class_weight="balanced"),
    "fit on lists": lambda put: fitted(put, list(put(X)), list(put(Y)), sample_weight=list(put(W))),
    "fit on one-hot rows": lambda put: fitted(
        put, put(X), put(ONE_HOT), validation_split=0.25, class_weight={0: 2}, sample_weight=put(W)
    ),
    "fit on batches": lambda put: fitted(put, lambda: iter([(put(X), put(Y), put(W))])),
    "Labelled": lambda put: fitted(put, xpnet.data.Labelled(put(X), put(Y), put(Y[:3] + 5))),
    "evaluate": lambda put: model(put).evaluate(put(X), put(Y), sample_weight=put(W)),
    "train_on_batch": lambda put: model(put).train_on_batch(put(X), put(Y)),
    "table": lambda put: [
        xpnet.data.read_table(data)[name]
        for data, name in ((put(X), "1"), ({"a": put(W), "b": put(Y)}, "a"))
    ],
    "encoded": encoded,
    "images": pictured,
    "metric": lambda put: metrics.get("auc")(put(Y), put(ops.softmax(X[:, :3])), put(W)),
    "confusion_matrix": lambda put: metrics.confusion_matrix(put(Y), put(Y[::-1])).counts,
    "report": lambda put: str(metrics.classification_report(put(Y), put(Y[::-1]))),
    "a model's matrix": lambda put: model(put).confusion_matrix(put(X), put(Y)).counts,
    "a Labelled's matrix": lambda put: (
        model(put, classes=[*"abc"])
        .confusion_matrix(xpnet.data.Labelled(put(X), put(Y), [*"abc"]))
        .counts
    ),
    "worst_mistakes": lambda put: [m.inputs for m in model(put).worst_mistakes(put(X), put(Y))],
    "layer_outputs": lambda put: model(put).layer_outputs(put(X), rows=put(Y[:2])),
    "layer_statistics": lambda put: len(str(model(put).layer_statistics(put(X), put(Y)))) > 0,
    "profile": lambda put: [layer.flops for layer in model(put).profile(put(X), put(Y)).layers],
    "plot of mistakes": lambda put: drawing("worst_mistakes", put, put(X), put(Y)),
    "decision_boundary": boundary,
    "MLPClassifier": lambda put: estimator("MLPClassifier", put),
    "MLPRegressor": lambda put: estimator("MLPRegressor", put),
}


def compare(call, backend):
    """Require the results that NumPy arrays give, and return those of the backend's."""
    found = []
    for put in (np.array, backend.asarray):
        xpnet.seed(0)
        found.append(leaves(call(put)))
    for expected, actual in zip(*found, strict=True):
        if isinstance(expected, str):
            assert actual == expected
        else:
            np.testing.assert_allclose(to_numpy(actual), expected, rtol=1e-4, atol=1e-6)
    return found[1]


@pytest.mark.parametrize("name", ON_THE_DEVICE)
def test_results_stay_on_the_arguments_gpu(last_gpu, cupy, name):
    current, call = cupy.cuda.runtime.getDevice(), ON_THE_DEVICE[name]
    if name in FACTORISATIONS and emulator.computer.switched_on:
        pytest.skip("The emulator has no cuSOLVER.")
    results = compare(up_to_sign(call) if name in FACTORISATIONS else call, last_gpu)
    assert all(is_array(result) and last_gpu.owns(result) for result in results)
    assert cupy.cuda.runtime.getDevice() == current


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
@pytest.mark.parametrize("name", ANYWHERE)
def test_cupy_arrays_give_what_numpy_arrays_do(last_gpu, name):
    compare(ANYWHERE[name], last_gpu)


def test_every_function_of_ops_has_a_case():
    assert {name for name in ops.__all__ if f"ops.{name}" not in ON_THE_DEVICE} == NO_DEVICE


def test_int8_export_calibrates_on_cupy_rows(last_gpu, tmp_path):
    made = model(np.array)
    for name, put in (("host", np.array), ("device", last_gpu.asarray)):
        xpnet.interop.to_c(made, tmp_path / name, quantize="int8", calibration=put(X))
    assert (tmp_path / "device/net.c").read_text() == (tmp_path / "host/net.c").read_text()


def test_rows_of_different_shapes_are_refused(gpu):
    with pytest.raises(xpnet.errors.DataError, match="must all have the same shape"):
        model(gpu.asarray).predict([gpu.asarray(X[0]), gpu.asarray(X[1, :3])])
