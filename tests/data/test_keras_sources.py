"""`tf.data.Dataset`, `PyDataset` and generators give what the same rows give from memory."""

import functools
import itertools
import signal
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import xpnet
from nets import assert_same_weights, blobs
from xpnet import callbacks, layers
from xpnet.data.eager_array import EagerArray
from xpnet.data.pydataset import PyDataset
from xpnet.errors import DataError, ModelFileError
from xpnet.graph.tracing import leaves, map_leaves

X, Y = blobs(36)


class Tensor:
    """As a `tf.Tensor` of TensorFlow 2.22, it refuses a DLPack device, and has its own dtypes."""

    def __init__(self, values):
        self.values, self.shape, self.ndim = values, values.shape, values.ndim
        self.dtype = f"<dtype: '{values.dtype}'>"

    def __array__(self, dtype=None, copy=None):
        return self.values

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, *, dl_device=None, **options):
        if dl_device is not None:
            raise RuntimeError("no export to a named device")
        return self.values.__dlpack__()


class Shape:
    def __init__(self, *lengths):
        self.lengths, self.rank = lengths, len(lengths)

    def __getitem__(self, axis):
        return self.lengths[axis]


class Dataset:
    """Behaves as a `tf.data.Dataset` of TensorFlow 2.22 was seen to.

    `len` raises TypeError if the cardinality is infinite (-1) or unknown (-2). With a shuffle, each
    new iterator has the next order, and no attribute holds the generator.
    """

    def __init__(self, data, size=9, shuffle=False, seed=None, cardinality=None):
        rows, rng = len(leaves(data)[0]), np.random.default_rng(seed)
        self.count = cardinality or rows // (size or 1)
        lead = (None,) if size else ()
        self.element_spec = map_leaves(
            lambda x: SimpleNamespace(shape=Shape(*lead, *x.shape[1:])), data
        )

        def begin():
            order = rng.permutation(rows) if shuffle else np.arange(rows)
            parts = order.reshape(-1, size) if size else order
            parts = itertools.cycle(parts) if cardinality == -1 else parts
            return (map_leaves(lambda x, part=part: x[part], data) for part in parts)

        self.as_numpy_iterator = iter(begin, None).__next__

    def __iter__(self):
        return (map_leaves(Tensor, batch) for batch in self.as_numpy_iterator())

    def cardinality(self):
        return np.int64(self.count)

    def __len__(self):
        if self.count < 0:
            raise TypeError("The length is infinite or unknown.")
        return self.count


def new_model():
    xpnet.seed(0)
    model = xpnet.Sequential([xpnet.Input((4,), name="a"), layers.Dense(3)])
    model.compile("adam", "crossentropy", jit=False)
    return model


def trained(*data, epochs=2, **options):
    model = new_model()
    model.fit(*data, epochs=epochs, verbose=0, **options)
    return model.get_weights()


def from_arrays(**options):
    return trained(X, Y, batch_size=9, shuffle=False, **options)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda: Dataset((X, Y)), {}),
        (lambda: Dataset((X, Y)), {"batch_size": 9}),
        (lambda: Dataset(({"a": X}, Y)), {}),
        (lambda: Dataset((X, Y), cardinality=-2), {}),
        (lambda: Dataset((X, Y), cardinality=-1), {"steps_per_epoch": 4}),
        (lambda: iter(Dataset((X, Y), cardinality=-1)), {"steps_per_epoch": 4}),
    ],
)
def test_a_dataset_trains_as_its_rows_do(make, options):
    assert_same_weights(trained(make(), **options), from_arrays())


def test_a_dataset_may_name_its_classes():
    model, names = new_model(), ["ant", "bee", "cigarrón"]
    model.classes = names
    as_tensorflow_gives_them = np.array([name.encode() for name in names], object)[Y]
    model.fit(Dataset((X, as_tensorflow_gives_them)), epochs=2, verbose=0)
    assert_same_weights(model.get_weights(), from_arrays())


def test_tensors_serve_as_arrays():
    model, x, y = new_model(), Tensor(X), Tensor(Y)
    assert_same_weights(trained(x, y, batch_size=9, shuffle=False), from_arrays())
    assert model.evaluate(x, y) == model.evaluate(X, Y)
    np.testing.assert_array_equal(model.predict(x), model.predict(X))
    np.testing.assert_array_equal(model(x), model(X))


def test_a_dataset_is_scored_and_predicted():
    model, endless = new_model(), Dataset((X, Y), cardinality=-1)
    history = model.fit(X, Y, validation_data=Dataset((X, Y), shuffle=True), verbose=0).history
    assert history["val_loss"] == pytest.approx(list(model.evaluate(X, Y)))
    assert model.evaluate(endless, steps=2) == pytest.approx(model.evaluate(X[:18], Y[:18]))
    for source, steps in [(Dataset(X), None), (Dataset({"a": X}), 99), (endless, 4)]:
        np.testing.assert_allclose(model.predict(source, steps=steps), model.predict(X), atol=1e-6)


def test_a_normalization_adapts_to_a_dataset():
    single_rows = Dataset(X, size=None)
    single_rows.batch = lambda size: Dataset(X)
    for source in (Dataset(X), Dataset((X, Y), shuffle=True), single_rows):
        (layer := layers.Normalization()).adapt(source)
        np.testing.assert_allclose(layer(X), (X - X.mean(0)) / X.std(0), atol=1e-5)


class Symbolic:
    def __init__(self, *shape):
        self.shape, self.dtype = Shape(*shape), SimpleNamespace(as_numpy_dtype=np.uint8)

    def set_shape(self, shape):
        self.shape = shape


@pytest.fixture
def deferred(monkeypatch):
    """Stand in for TensorFlow, and list each function that it is handed, with its dtypes."""

    def numpy_function(function, tensors, dtypes):
        deferred.extend([function, dtypes])
        return [Symbolic() for _ in dtypes]

    deferred = []
    tf = SimpleNamespace(
        is_symbolic_tensor=lambda x: isinstance(x, Symbolic), numpy_function=numpy_function
    )
    monkeypatch.setitem(sys.modules, "tensorflow", tf)
    return deferred


@pytest.mark.parametrize("mapped", [None, xpnet.ops.map, xpnet.ops.vectorized_map])
def test_a_layer_in_a_map_learns_from_the_elements_alone(deferred, mapped):
    class Shifted(layers.BatchNormalization):
        def build(self, input_shape):
            super().build(input_shape)
            self.beta.assign([3, 3])

    layer, rows = Shifted(), np.uint8([[[1, 10], [3, 30]]])
    training = functools.partial(layer, training=True)
    mapped(training, Symbolic(None, 2, 2)) if mapped else training(Symbolic(None, 2, 2))
    assert np.array(layer.get_weights()).tolist() == [[1, 1], [3, 3], [0, 0], [1, 1]]
    deferred[0](rows)
    np.testing.assert_allclose(layer.moving_mean, [2, 20], rtol=1e-5)


@pytest.mark.parametrize(
    ("kind", "tokens"),
    [(layers.StringLookup, ["no", "yes", "?"]), (layers.IntegerLookup, [5, 7, 9])],
)
def test_a_lookup_in_a_map_refuses_only_real_unknown_tokens(deferred, kind, tokens):
    given, tokens = Symbolic(None), np.array(tokens, object if kind is layers.StringLookup else int)
    given.dtype.as_numpy_dtype = tokens.dtype
    assert kind(vocabulary=tokens[:2], num_oov_indices=0)(given).shape == [None]
    assert deferred[0](tokens[1::-1])[0].tolist() == [1, 0]
    with pytest.raises(DataError, match=r"not in .* vocabulary"):
        deferred[0](tokens)


def test_layers_run_on_each_element_of_a_map(deferred):
    stack = xpnet.Sequential([layers.RandomFlip("horizontal"), layers.Rescaling(0.5)])
    assert layers.CenterCrop(4, 5)(Symbolic(None, None, 3)).shape == [4, 5, 3]
    assert stack(Symbolic(None, 1, 2, 1)).shape == [None, 1, 2, 1]
    function, dtypes = deferred[-2:]
    (found,) = function(np.tile(np.uint8([[2], [4]]), (50, 1, 1, 1)))
    assert dtypes == [found.dtype]
    assert np.unique(found.reshape(50, 2), axis=0).tolist() == [[1, 2], [2, 1]]
    for rows in ((None,), ()):
        pair = {"images": Symbolic(*rows, 6, 8, 3), "segmentation_masks": Symbolic(*rows, 6, 8)}
        assert layers.CenterCrop(4, 5)(pair)["segmentation_masks"].shape == [*rows, 4, 5]
    pair = {"images": Symbolic(*[None] * 3, 3), "segmentation_masks": Symbolic(*[None] * 3)}
    assert layers.CenterCrop(4, 5)(pair)["images"].shape == [None, 4, 5, 3]


def test_single_examples_and_an_endless_dataset_are_refused():
    model, endless = new_model(), Dataset((X, Y), cardinality=-1)
    for run in (model.fit, model.evaluate, model.predict):
        with pytest.raises(DataError, match="never ends"):
            run(endless)
        for y in (Y, np.eye(3)[Y]):
            with pytest.raises(DataError, match=r"dataset\.batch\(32\)"):
                run(Dataset((X, y), size=None))


def interrupt(step):
    steps = itertools.count()
    return callbacks.LambdaCallback(
        on_batch_end=lambda *_: next(steps) == step and signal.raise_signal(signal.SIGINT)
    )


def test_a_seeded_shuffle_changes_in_each_epoch_and_resumes_exactly(tmp_path):
    def script(**options):
        return trained(Dataset((X, Y), shuffle=True, seed=1), epochs=3, **options)

    rng, model = np.random.default_rng(1), new_model()
    for order in (rng.permutation(36) for _ in range(3)):
        model.fit(X[order], Y[order], 9, shuffle=False, verbose=0)
    with pytest.raises(KeyboardInterrupt):
        script(checkpoint=tmp_path, callbacks=interrupt(5))
    assert_same_weights(script(checkpoint=tmp_path), model.get_weights())


def test_another_order_resumes_only_between_epochs(tmp_path):
    def script(x, seed, epochs, **options):
        source = Dataset((x, Y), shuffle=True, seed=seed)
        return trained(source, epochs=epochs, checkpoint=tmp_path, **options)

    script(X, 0, 1)
    with pytest.raises(ModelFileError, match="another run"):
        script(X + 1, 1, 3)
    with pytest.raises(KeyboardInterrupt):
        script(X, 1, 3, callbacks=interrupt(1))
    with pytest.raises(ModelFileError, match="trust_data"):
        script(X, 2, 3)


class Logged(PyDataset):
    def __init__(self, **options):
        super().__init__(**options)
        self.log, self.order = [], np.arange(36)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        self.log.append(index)
        rows = self.order[9 * index :][:9]
        return X[rows], Y[rows]

    def on_epoch_begin(self):
        self.log.append("begin")

    def on_epoch_end(self):
        self.log.append("end")


def test_a_pydataset_gets_its_hooks_and_is_shuffled_by_batch():
    ordered, shuffled = Logged(workers=2), Logged()
    assert_same_weights(trained(ordered, shuffle=False), from_arrays())
    assert ordered.log == ["begin", 0, 1, 2, 3, "end"] * 2
    trained(shuffled)
    first, second = shuffled.log[1:5], shuffled.log[7:11]
    assert sorted(first) == sorted(second) == [0, 1, 2, 3]
    assert first != second


def test_a_pydataset_that_shuffles_its_rows_resumes_exactly(tmp_path):
    class Shuffling(Logged):
        def on_epoch_end(self):
            np.random.shuffle(self.order)

    def script(**options):
        np.random.seed(0)
        return trained(Shuffling(), epochs=3, **options)

    with pytest.raises(KeyboardInterrupt):
        script(checkpoint=tmp_path, callbacks=interrupt(5))
    assert_same_weights(script(checkpoint=tmp_path), script())


def test_a_pydataset_may_be_endless():
    class Endless(PyDataset):
        num_batches = None

        def __getitem__(self, index):
            return Logged()[index % 4]

    assert_same_weights(trained(Endless(), steps_per_epoch=4), from_arrays())
    with pytest.raises(DataError, match="steps_per_epoch"):
        trained(Endless())


def test_a_generator_serves_for_one_epoch(tmp_path):
    def script(**options):
        generators = iter(Dataset((X, Y))), iter(Dataset((X, Y)))
        return trained(generators[0], validation_data=generators[1], epochs=1, **options)

    assert_same_weights(script(), from_arrays(epochs=1))
    with pytest.raises(KeyboardInterrupt):
        script(checkpoint=tmp_path, callbacks=interrupt(1))
    assert_same_weights(script(checkpoint=tmp_path), from_arrays(epochs=1))


def test_a_layer_s_result_has_numpy_if_its_input_has():
    halve = xpnet.Sequential([layers.Rescaling(0.5)])
    for batch in (X.view(EagerArray), type("EagerTensor", (Tensor,), {})(X)):
        np.testing.assert_allclose(halve(batch)[0].numpy(), X[0] / 2)
    assert type(halve(X)) is np.ndarray
