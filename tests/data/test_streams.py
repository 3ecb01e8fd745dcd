"""Streamed data gives what the same rows give from memory."""

import random
import signal
import threading

import numpy as np
import pytest

import xpnet
from nets import assert_same_weights, blobs, classifier, compiled, echo
from numerics import require
from xpnet import callbacks, layers
from xpnet.data import Labelled, LazyRows, mapped
from xpnet.data.streams import in_steps
from xpnet.errors import DataError, ModelFileError

X, Y = blobs()
QUIET = {"epochs": 2, "verbose": 0}
compiled_only = pytest.mark.parametrize(
    "backend", ["numpy-compiled", "cupy-compiled"], indirect=True
)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("xpnet.training.samples._BLOCK_BYTES", 500)
    monkeypatch.setattr(mapped, "_LARGE_BYTES", 100)
    monkeypatch.setattr(mapped, "_WINDOW_BYTES", 300)
    yield
    assert not [thread for thread in threading.enumerate() if "prefetch" in thread.name]


class Rows(LazyRows):
    def __init__(self, array):
        self.array, self.shape, self.dtype, self.sizes = array, array.shape, array.dtype, []

    def take(self, rows):
        self.sizes.append(len(rows))
        return self.array[rows]


class Batches:
    """Fills one buffer again and again, and shuffles by the epoch if `seed` is given."""

    def __init__(self, x=X, y=Y, seed=None):
        self.x, self.y, self.seed, self.order = x, y, seed, np.arange(len(x))

    def set_epoch(self, epoch):
        if self.seed is not None:
            self.order = np.random.default_rng([self.seed, epoch]).permutation(len(self.x))

    def __iter__(self):
        buffer = np.empty_like(self.x[:9])
        for rows in self.order.reshape(-1, 9):
            buffer[:] = self.x[rows]
            yield buffer, self.y[rows]


class Indexed:
    """Like Keras's PyDataset."""

    def __init__(self):
        self.rng, self.order = np.random.default_rng(0), np.arange(90)

    def __len__(self):
        return 10

    def __getitem__(self, index):
        rows = self.order[9 * index : 9 * index + 9]
        return X[rows], Y[rows]

    def on_epoch_end(self):
        self.rng.shuffle(self.order)


def memmap(folder, array=X, mode="r"):
    path = folder / f"{len(list(folder.iterdir()))}.npy"  # Windows cannot write over a mapped file.
    np.save(path, array)
    return np.load(path, mmap_mode=mode)


def outcome(backend, *data, **options):
    xpnet.seed(0)
    model = classifier(backend)
    history = model.fit(*data, **QUIET | options).history
    return history, [weight.tobytes() for weight in model.get_weights()], model


@pytest.mark.parametrize("kind", ["lazy", "memmap", "half", "columns"])
def test_streamed_rows_train_score_and_predict_as_arrays_do(backend, tmp_path, kind):
    array = {"half": X.astype("float16"), "columns": np.asfortranarray(X)}.get(kind, X)
    x = Rows(array) if kind == "lazy" else memmap(tmp_path, array)
    options = {"batch_size": 8, "validation_split": 0.2, "class_weight": "balanced"}
    *found, model = outcome(backend, x, Y, **options)
    assert found == list(outcome(backend, array, Y, **options)[:2])
    assert model.evaluate(x, Y, batch_size=16) == model.evaluate(array, Y, batch_size=16)
    np.testing.assert_array_equal(model.predict(x, 16), model.predict(array, 16))
    assert kind != "lazy" or max(x.sizes) <= 24


@compiled_only
def test_a_mapped_array_can_be_its_own_target_and_keeps_unwritten_changes(backend, tmp_path):
    for mode in ("r+", "c"):
        x = memmap(tmp_path, mode=mode)
        x[50] = 7
        assert echo(backend, 4, loss="mse").evaluate(x, x)["loss"] == 0
        assert x[50, 0] == 7


@compiled_only
def test_bad_streamed_rows_are_named(backend, tmp_path):
    bad, model = np.where(X[61, 2] == X, np.inf, X), classifier(backend)
    for array in (bad, bad.astype("float16")):
        with pytest.raises(DataError, match="inf at row 61, column 2"):
            model.fit(memmap(tmp_path, array), Y)
    assert model.optimizer.iterations == 0
    with pytest.raises(DataError, match="inf at row 61, column 2"):
        model.fit(Rows(bad), Y, batch_size=8)
    with pytest.raises(DataError, match=r"batch 7 of x: .*inf at row 7, column 2"):
        model.fit(Batches(bad))
    liar = Rows(X)
    liar.shape = (90, 4, 1)
    with pytest.raises(DataError, match=r"Rows.take gave float32\[\d+, 4\]"):
        model.predict(liar)


@pytest.mark.parametrize(
    "source",
    [Batches, lambda: Batches().__iter__, lambda: [(x.copy(), y) for x, y in Batches()]],
    ids=["iterable", "function", "list"],
)
def test_batches_train_and_score_as_unshuffled_arrays_do(backend, source):
    plain = {"batch_size": 9, "shuffle": False, "validation_data": (X, Y), "class_weight": {1: 3}}
    expected, weights, model = outcome(backend, X, Y, **plain)
    found = outcome(backend, source(), validation_data=source(), class_weight={1: 3})
    assert (found[0]["loss"], found[1]) == (expected["loss"], weights)
    assert found[0]["val_loss"] == pytest.approx(expected["val_loss"], rel=1e-5)
    assert model.evaluate(source()) == pytest.approx(model.evaluate(X, Y), rel=1e-5)


@compiled_only
def test_a_source_that_cannot_start_again_never_trains_an_empty_epoch(backend):
    class Spent:
        batches = iter(Batches())

        def __iter__(self):
            return self.batches

    model = classifier(backend)
    with pytest.raises(DataError, match="not a generator"):
        model.fit(iter(Batches()), epochs=3)
    with pytest.raises(DataError, match="gave no batches"):
        model.fit(Spent(), epochs=3, verbose=0)
    assert model.history.epoch == [0]
    assert model.evaluate(iter(Batches())) == model.evaluate(Batches())


@compiled_only
def test_validation_sees_the_same_rows_in_each_epoch(backend, monkeypatch):
    rng, model = np.random.default_rng(0), echo(backend, 4, optimizer=xpnet.optimizers.SGD(0.0))

    def noisy():
        yield X + rng.random(X.shape), Y

    def shuffled():
        yield X[order := rng.permutation(90)], Y[order]

    losses = model.fit(X, Y, validation_data=noisy, **QUIET).history["val_loss"]
    assert losses[0] == losses[1]
    monkeypatch.setattr("xpnet.training.loaders._KEPT_BYTES", 100)
    model.fit(X, Y, validation_data=shuffled, **QUIET)
    with pytest.raises(DataError, match="other rows than in the last epoch"):
        model.fit(X, Y, validation_data=noisy, **QUIET)


class Tape:
    """Has one position for all its readers, as an open file has."""

    def __iter__(self):
        self.position = 0
        while (start := self.position) < len(X):
            self.position += 9
            yield X[start : start + 9], Y[start : start + 9]


class Reshuffling(Indexed, xpnet.utils.PyDataset):
    """`fit` also shuffles its batches."""


def assert_validates_on_each_row(*data, **options):
    model = xpnet.Sequential([layers.Dense(4)])
    model.compile("sgd", "crossentropy", jit=False)
    history = model.fit(*data, **QUIET | options).history
    assert history["val_loss"][-1] == pytest.approx(model.evaluate(X, Y)[0], 1e-5)
    return model


@pytest.mark.parametrize("kept", [2**26, 100], ids=["small", "large"])
@pytest.mark.parametrize("checkpoint", [False, True])
@pytest.mark.parametrize("kind", ["object", "method", "reshuffling"])
def test_one_source_serves_to_train_and_to_validate(kind, checkpoint, kept, monkeypatch, tmp_path):
    monkeypatch.setattr("xpnet.training.loaders._KEPT_BYTES", kept)
    source = Reshuffling() if kind == "reshuffling" else Tape()
    x, held = (source.__iter__ if kind == "method" else source for _ in range(2))
    folder = tmp_path / "run" if checkpoint else None
    model = assert_validates_on_each_row(x, validation_data=held, checkpoint=folder)
    assert model.optimizer.iterations == 20


def test_a_validation_source_that_cannot_start_again_loses_no_batch(monkeypatch):
    monkeypatch.setattr("xpnet.training.loaders._KEPT_BYTES", 100)
    rest = iter(Batches())
    assert_validates_on_each_row(Batches(), validation_data=lambda: rest, epochs=1)
    assert_validates_on_each_row(Batches(), validation_data=iter(Batches()), epochs=1)


def test_counting_the_batches_of_a_source_leaks_no_validation_rows():
    rng, model = np.random.default_rng(0), xpnet.Sequential([layers.Dense(4)])
    schedule = xpnet.schedules.ExponentialDecay(0.1, 10, 0.5)
    model.compile(xpnet.optimizers.SGD(schedule), "crossentropy", jit=False)

    def drawn(seen, rng):
        for _ in range(10):
            seen.add((x := rng.random(X[:9].shape))[0, 0])
            yield x, Y[:9]

    trained, scored = set(), set()
    held = {"validation_data": lambda: drawn(scored, rng)}
    model.fit(lambda: drawn(trained, rng), initial_epoch=1, **held, **QUIET)
    assert len(scored) == 10 and trained.isdisjoint(scored)


def test_predictions_keep_the_order_of_the_source(backend):
    model, data = echo(backend, 4, optimizer=xpnet.optimizers.SGD(0.0)), Labelled(Rows(X), Y)
    model.fit(data, **QUIET)
    for x in (data, Batches(), (X[start : start + 40] for start in (0, 40, 80))):
        np.testing.assert_array_equal(model.predict(x), X)


@compiled_only
def test_a_torch_loader_trains_but_does_not_predict_shuffled(backend):
    torch = require("torch")
    torch.manual_seed(0)
    rows = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y))
    loader, model = torch.utils.data.DataLoader(rows, 9, shuffle=True), classifier(backend)
    assert model.fit(loader, epochs=5, verbose=0).history["accuracy"][-1] > 0.9
    with pytest.raises(DataError, match="shuffle=False"):
        model.predict(loader)
    assert model.predict_classes(torch.utils.data.DataLoader(rows, 9)).tolist() == Y.tolist()


@compiled_only
def test_labelled_data_names_classes_and_is_matched_by_name(backend):
    model = compiled(backend, [layers.Dense(3)], optimizer=xpnet.optimizers.Adam(0.1))
    held = Labelled(X[Y != 1], Y[Y != 1] // 2, ["ant", "cow"])
    model.fit(Labelled(X, Y, ["ant", "bee", "cow"]), validation_data=held, epochs=9, verbose=0)
    assert model.classes == ["ant", "bee", "cow"]
    assert model.evaluate(held) == model.evaluate(X[Y != 1], Y[Y != 1])
    with pytest.raises(DataError, match="'dog'"):
        model.evaluate(Labelled(held.x, held.y, ["ant", "dog"]))


@compiled_only
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation_split": 0.2}, "cannot split batches"),
        ({"batch_size": 8}, "leave batch_size out"),
        ({"class_weight": "balanced"}, "must be a dict"),
        ({"sample_weight": np.ones(90)}, "come with each batch"),
    ],
)
def test_options_that_batches_cannot_obey_are_refused(backend, options, message):
    with pytest.raises(ValueError, match=message):
        classifier(backend).fit(Batches(), **options)


@compiled_only
@pytest.mark.parametrize("kind", ["lazy", "memmap", "set_epoch", "on_epoch_end"])
def test_streams_resume_within_an_epoch(backend, tmp_path, kind):
    def script(folder, **options):
        data = {
            "lazy": lambda: (Rows(X), Y),
            "memmap": lambda: (memmap(tmp_path), Y),
            "set_epoch": lambda: (Batches(seed=0),),
            "on_epoch_end": lambda: (Indexed(),),
        }[kind]()
        size = 9 if data[1:] else None
        return outcome(backend, *data, batch_size=size, epochs=3, checkpoint=folder, **options)[:2]

    steps = iter(range(99))
    stop = callbacks.LambdaCallback(
        on_batch_end=lambda *_: next(steps) == 14 and signal.raise_signal(signal.SIGINT)
    )
    with pytest.raises(KeyboardInterrupt):
        script(tmp_path / "run", callbacks=stop)
    assert script(tmp_path / "run") == script(None)


class Augmented(Indexed):
    """Draws from NumPy's global generator, as Keras scripts do."""

    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x + np.random.rand(), y

    def on_epoch_end(self):
        np.random.shuffle(self.order)


def shuffling(kind, x=X):
    """Return a source without set_epoch, in the state that a seeded script begins with."""
    np.random.seed(0)
    random.seed(0)
    rng = np.random.default_rng(0)
    if kind == "torch":
        torch = require("torch")
        torch.manual_seed(0)
        rows = torch.utils.data.TensorDataset(torch.tensor(x), torch.tensor(Y))
        return torch.utils.data.DataLoader(rows, 9, shuffle=True)

    def batches():
        order = rng.permutation(90) if kind == "own" else random.sample(range(90), 90)
        return ((x[rows], Y[rows]) for rows in np.reshape(order, (10, 9)))

    if kind == "steps":
        return in_steps((batch for _ in range(99) for batch in batches()), 9, "steps_per_epoch")
    return Augmented() if kind == "keras" else batches


def interrupt(step):
    steps = iter(range(99))
    return callbacks.LambdaCallback(
        on_batch_end=lambda *_: next(steps) == step and signal.raise_signal(signal.SIGINT)
    )


@compiled_only
@pytest.mark.parametrize("kind", ["own", "global", "torch", "keras", "steps"])
def test_a_source_that_shuffles_by_itself_resumes_exactly(backend, tmp_path, kind):
    def script(folder, epochs=4, **options):
        return outcome(backend, shuffling(kind), epochs=epochs, checkpoint=folder, **options)[:2]

    for step in (3, 15, 3):
        with pytest.raises(KeyboardInterrupt):
            script(tmp_path, callbacks=interrupt(step))
    script(tmp_path, epochs=3)
    assert script(tmp_path) == script(None)


@compiled_only
@pytest.mark.parametrize("kind", ["lazy", "batches", "own", "torch", "validation"])
def test_a_checkpoint_notices_one_changed_row_of_a_stream(backend, tmp_path, kind):
    def script(x):
        if kind == "validation":
            order = np.random.default_rng().permutation(90)
            held = Batches(x[order], Y[order])
            return outcome(backend, X, Y, validation_data=held, checkpoint=tmp_path)[:2]
        data = {"lazy": (Rows(x), Y), "batches": (Batches(x),)}.get(kind) or [shuffling(kind, x)]
        return outcome(backend, *data, checkpoint=tmp_path)[:2]

    expected = script(X)
    with pytest.raises(ModelFileError, match=r"of (x|validation_data) differ"):
        script(X + (np.arange(90) == 85)[:, None])
    assert script(X) == expected


@compiled_only
def test_a_source_that_cannot_be_repeated_resumes_only_on_trust(backend, tmp_path):
    def noisy():
        yield X + np.random.default_rng().random(X.shape), Y

    first = outcome(backend, noisy, checkpoint=tmp_path)[2]
    with pytest.raises(ModelFileError, match="trust_data=True"):
        outcome(backend, noisy, checkpoint=tmp_path)
    second = outcome(backend, noisy, checkpoint=tmp_path, trust_data=True)[2]
    assert_same_weights(first.get_weights(), second.get_weights())


@compiled_only
def test_a_stream_of_other_data_does_not_resume(backend, tmp_path):
    def script(x):
        stream = ((x, Y) for _ in range(1000))
        return outcome(backend, stream, steps_per_epoch=2, checkpoint=tmp_path)[:2]

    expected = script(X)
    with pytest.raises(ModelFileError, match="may be from another run"):
        script(X + 1)
    assert script(X) == expected


@compiled_only
def test_rows_that_are_shuffled_by_chance_are_recognised(backend, tmp_path):
    def shuffled():
        order = np.random.default_rng().permutation(90)
        yield from ((X[rows], Y[rows]) for rows in np.split(order, 3))

    first, second = (outcome(backend, shuffled, checkpoint=tmp_path)[:2] for _ in range(2))
    assert first == second


@compiled_only
def test_an_error_in_a_source_comes_through_and_the_run_resumes(backend, tmp_path):
    class Failing(Batches):
        def set_epoch(self, epoch):
            if epoch:
                raise ConnectionError("The disk is gone.")

    with pytest.raises(ConnectionError, match="disk is gone"):
        outcome(backend, Failing(), checkpoint=tmp_path)
    assert outcome(backend, Batches(), checkpoint=tmp_path)[:2] == outcome(backend, Batches())[:2]


@compiled_only
def test_steps_cut_an_endless_generator_into_epochs(backend):
    def endless():
        while True:
            yield from Batches()

    expected = outcome(backend, Batches())[1]
    for source in (endless(), endless, Batches()):
        held = in_steps(endless(), 3, "validation_steps")
        x = in_steps(source, 4, "steps_per_epoch")
        assert outcome(backend, x, epochs=5, validation_data=held)[1] == expected
    with pytest.raises(DataError, match="ran out before steps_per_epoch=7"):
        outcome(backend, in_steps(iter(Batches()), 7, "steps_per_epoch"))
