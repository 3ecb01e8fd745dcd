"""Every name of `losses` and `metrics` that Keras has too, against Keras itself.

Where docs/keras-differences.md lists a difference, a case says what makes the two agree.
"""

import inspect

import numpy as np
import pytest

from keras_parity.names import keras
from xpnet import losses, metrics

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")

RNG = np.random.default_rng(0)
SHAPES = [(12, 4), (6, 5, 4), (3, 2, 5, 4), (12, 1), (3, 2, 5, 1)]


def data(kind, shape, seed=0):
    """Return targets and outputs of a kind, or `None` if it has no such shape."""
    random, units = np.random.default_rng(seed), shape[-1]
    z, other = random.normal(size=(2, *shape))
    labels, bits = random.integers(units, size=shape[:-1]), random.integers(2, size=shape)
    each, shares = 1 / (1 + np.exp(-z)), np.exp(z) / np.exp(z).sum(axis=-1, keepdims=True)
    pairs = {
        "numbers": (other, z),
        "counts": (np.round(np.exp(other)), np.exp(z)),
        "bits": (bits, each),
        "bits and logits": (bits, z),
    }
    if units == 1:
        pairs |= {"one bit": (bits, each), "flat numbers": (other[..., 0], z)}
    else:
        pairs |= {
            "one-hot": (np.eye(units)[labels], shares),
            "one-hot and logits": (np.eye(units)[labels], z),
            "several bits": (bits, each),
            "shares": (shares[::-1], shares),
            "labels": (labels, shares),
            "a column of labels and logits": (labels[..., None], z),
            "labels twice": (labels, z.argmax(axis=-1)),
        }
    if len(shape) == 2:
        pairs |= {"table": (other, z), "table of labels": pairs.get("several bits")}
    if len(shape) == 3:
        pairs["classes first"] = tuple(np.moveaxis(x, -1, 1) for x in pairs["one-hot"])
    return pairs.get(kind) and [np.array(x, "float32") for x in pairs[kind]]


def case(kind, ours=None, **options):
    """`options` go to both libraries, and `ours` to xpnet alone."""
    return kind, options, ours or {}


NUMBERS = [case("numbers"), case("flat numbers")]
SMOOTH = {"from_logits": True, "label_smoothing": 0.2}
BINARY = [case("bits"), case("bits and logits", **SMOOTH)]
RIVALS = [case("one-hot"), case("shares"), case("one-hot and logits", **SMOOTH)]
SPARSE = [case("labels"), case("a column of labels and logits", from_logits=True)]
COUNTS = [case("bits"), case("one-hot", thresholds=0.3)]
POOLED = [
    case("one bit"),
    case("several bits", {"average": "micro", "multi_label": True}, thresholds=0.3),
    case("one-hot", top_k=2),
    case("one-hot", thresholds=0.3, class_id=1),
]
# By a name in lower case without underscores, so that a class and its function share their cases.
BOTH = {
    "binarycrossentropy": BINARY,
    "binaryfocalcrossentropy": [*BINARY, case("bits", apply_class_balancing=True, gamma=1.5)],
    "categoricalcrossentropy": RIVALS,
    "categoricalfocalcrossentropy": [*RIVALS, case("classes first", axis=1, alpha=0.5)],
    "categoricalhinge": [case("one-hot")],
    "cosinesimilarity": [case("numbers"), case("classes first", axis=1)],
    "hinge": [case("bits and logits")],
    "huber": [*NUMBERS, case("numbers", delta=0.3)],
    "kldivergence": [case("shares")],
    "logcosh": NUMBERS,
    "meanabsoluteerror": NUMBERS,
    "meanabsolutepercentageerror": NUMBERS,
    "meansquarederror": NUMBERS,
    "meansquaredlogarithmicerror": [case("counts"), case("numbers")],
    "poisson": [case("counts")],
    "sparsecategoricalcrossentropy": SPARSE,
    "squaredhinge": [case("bits and logits")],
}
CASES = {
    losses: BOTH
    | {
        "categoricalcrossentropy": [*RIVALS, case("classes first", axis=1)],
        "dice": [case("bits"), case("bits", axis=-1)],
        "sparsecategoricalcrossentropy": [*SPARSE, case("labels", ignore_class=2)],
        "tversky": [case("bits", alpha=0.3, beta=0.7), case("one-hot", axis=-1)],
    },
    metrics: BOTH
    | dict.fromkeys(["truepositives", "truenegatives", "falsepositives", "falsenegatives"], COUNTS)
    | {
        "auc": [
            case("one bit", num_thresholds=20_000),
            case(
                "bits and logits",
                {"average": "micro", "multi_label": True},
                num_thresholds=20_000,
                from_logits=True,
            ),
        ],
        "binaryaccuracy": [case("bits"), case("bits and logits", threshold=0.0)],
        "binaryiou": [case("bits"), case("bits", target_class_ids=[1], threshold=0.3)],
        "categoricalaccuracy": [case("one-hot")],
        "f1score": [case("table of labels", {"multi_label": True}, average="micro", threshold=0.4)],
        "fbetascore": [
            case("table of labels", {"multi_label": True}, average="macro", threshold=0.4, beta=2.0)
        ],
        "iou": [case("labels", num_classes=4, target_class_ids=[0, 2], sparse_y_pred=False)],
        "logcosherror": NUMBERS,
        "meaniou": [case("labels twice", num_classes=4, ignore_class=1)],
        "meanmetricwrapper": [case("numbers", fn=lambda y, p, k: abs(y - p) ** k, k=3)],
        "onehotmeaniou": [case("one-hot", num_classes=4)],
        "precision": POOLED,
        "r2score": [case("table"), case("table", class_aggregation="variance_weighted_average")],
        "recall": POOLED,
        "rootmeansquarederror": NUMBERS,
        "sparsecategoricalaccuracy": [case("labels"), case("a column of labels and logits")],
        "sparsetopkcategoricalaccuracy": [case("labels", k=2)],
        "topkcategoricalaccuracy": [case("one-hot", k=2)],
    },
}
OWN_TEST = {"Loss", "Metric", "Mean", "Sum", "Accuracy", "get"}
REDUCTIONS = ["sum_over_batch_size", "mean", "sum", "mean_with_sample_weight", "none", None]


def key(name):
    return name.lower().replace("_", "")


def walk(module, classes):
    names = (n for n in module.__all__ if inspect.isclass(getattr(module, n)) == classes)
    return [n for n in names if key(n) in CASES[module]]


def examples(module, name):
    """Yield the arguments for Keras and for xpnet, and two batches, for each case and shape."""
    for kind, options, ours in CASES[module][key(name)]:
        shapes = [shape for shape in SHAPES if data(kind, shape)]
        assert shapes
        for shape in shapes:
            yield options, options | ours, [data(kind, shape, seed) for seed in (0, 1)]


def assert_same(keras, found, expected, context):
    expected = keras.ops.convert_to_numpy(expected)
    assert np.shape(found) == expected.shape, context
    np.testing.assert_allclose(found, expected, rtol=2e-4, atol=2e-5, err_msg=str(context))


@pytest.mark.parametrize("module", CASES, ids=["losses", "metrics"])
def test_every_shared_name_has_a_case(module):
    theirs = getattr(keras, module.__name__.removeprefix("xpnet."))
    shared = {name for name in module.__all__ if hasattr(theirs, name)} - OWN_TEST
    assert shared == {*walk(module, True), *walk(module, False)}


@pytest.mark.parametrize(
    ("module", "name"),
    [(m, n) for m in CASES for n in walk(m, False)],
    ids=lambda x: getattr(x, "__name__", x),
)
def test_functions(module, name):
    theirs = getattr(getattr(keras, module.__name__.removeprefix("xpnet.")), name)
    for options, ours, (batch, _) in examples(module, name):
        found = getattr(module, name)(*batch, **ours)
        assert_same(keras, found, theirs(*batch, **options), (options, batch[0].shape))


@pytest.mark.parametrize("name", walk(losses, True))
def test_losses(name):
    for options, ours, ((y, p), _) in examples(losses, name):
        shape = np.shape(getattr(losses, name)(**ours, reduction=None)(y, p))
        some = (
            [RNG.uniform(0.5, 2, shape).astype("float32")]
            if shape and "axis" not in options
            else []
        )
        for reduction in REDUCTIONS:
            loss = getattr(losses, name)(**ours, reduction=reduction)
            theirs = getattr(keras.losses, name)(**options, reduction=reduction)
            for weights in [None, *some]:
                context = options, y.shape, reduction, np.shape(weights)
                assert_same(keras, loss(y, p, weights), theirs(y, p, weights), context)


@pytest.mark.parametrize("name", walk(metrics, True))
def test_metrics(name):
    for options, ours, batches in examples(metrics, name):
        # Keras takes weights of other shapes for some metrics only, and rounds those of IoU.
        weighable = batches[0][1].ndim == 2 and batches[0][0].ndim == batches[0][1].ndim
        weighable &= "IoU" not in name
        for weighted in {False, weighable}:
            metric, theirs = getattr(metrics, name)(**ours), getattr(keras.metrics, name)(**options)
            for y, p in batches:
                weights = RNG.uniform(0.5, 2, (len(y), 1)).astype("float32") if weighted else None
                metric.update_state(y, p, weights)
                theirs.update_state(
                    y, p, weights[:, 0] if weighted and "Score" in name else weights
                )
            assert_same(keras, metric.result(), theirs.result(), (options, y.shape, weighted))


@pytest.mark.parametrize("name", ["Mean", "Sum"])
def test_means_and_sums(name):
    metric, theirs = getattr(metrics, name)(), getattr(keras.metrics, name)()
    for shape in [(), (3,), (3, 2), (3, 2, 4)]:
        for ndim in [None, *range(1, len(shape) + 1)]:
            values = np.array(RNG.normal(size=shape), "float32")
            weights = ndim and RNG.random(shape[:ndim], "float32")
            assert_same(keras, metric(values, weights), theirs(values, weights), (shape, ndim))


def test_accuracy_of_two_classes():
    y, p = data("one bit", (12, 1))
    found = metrics.Accuracy()(y, p.round())
    assert_same(keras, found, keras.metrics.Accuracy()(y, p.round()), "")


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_a_subclass_of_loss(reduction):
    def made(module):
        call = lambda self, y, p: abs(y[..., 0] - p[..., 1]) * p[..., 0]  # noqa: E731
        return type("Mine", (module.Loss,), {"call": call})("mine", reduction)

    for shape in SHAPES[:3]:
        (y, p), weights = data("counts", shape), RNG.random(shape[:-1], "float32")
        batch = y[..., :3], p, weights
        assert_same(keras, made(losses)(*batch), made(keras.losses)(*batch), shape)


def test_a_subclass_of_metric():
    def run(module):
        class Total(module.Metric):
            def __init__(self):
                super().__init__(name="total")
                self.total = self.add_variable(shape=(4,), initializer="ones")

            def update_state(self, values):
                self.total.assign(self.total + values)

            def result(self):
                return self.total * 2

        metric, values = Total(), np.arange(4, dtype="float32")
        first = [metric(values), metric(values)]
        metric.reset_state()
        return [*first, metric(values)]

    for found, expected in zip(run(metrics), run(keras.metrics), strict=True):
        assert_same(keras, found, expected, "")


@pytest.mark.parametrize("module", CASES, ids=["losses", "metrics"])
@pytest.mark.parametrize("name", ["mse", "mae", "mape", "msle", "MeanSquaredError"])
def test_get(module, name):
    theirs, batch = getattr(keras, module.__name__.removeprefix("xpnet.")), data("counts", (12, 4))
    expected = keras.ops.mean(theirs.get(name)(*batch))
    assert_same(keras, module.get(name)(*batch), expected, name)
