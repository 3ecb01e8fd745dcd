"""Checks that every rank runs, in one job, whose errors reach all ranks and so do not end it."""

import contextlib
import copy
import io
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from trainings import data, dense

import own_models
import xpnet
from xpnet import callbacks, distributed, layers
from xpnet._base import cores
from xpnet.data import LazyRows, arrays
from xpnet.distributed.strategy import world
from xpnet.errors import DataError, DivergenceError, RankError
from xpnet.optimizers import SGD
from xpnet.training import batches

RANK, (X, Y) = distributed.rank(), data(40)


def fit(model=None, x=X, y=Y, **how):
    model = model or dense(jit=False)
    return model.fit(x, y, **{"distributed": True, "verbose": 0} | how)


def assert_same_everywhere(value):
    first, *others = world().gather(value, "checking")
    for other in others:
        np.testing.assert_equal(other, first)


def on_last_rank(hook, action):
    return [callbacks.LambdaCallback(**{hook: lambda *_: action()})] * (RANK == 1)


def check_unseeded_ranks_start_from_rank_0():
    def trained(**how):
        xpnet.seed(how.pop("seed"))
        fit(model := dense(layers.Dropout(0.5), jit=False), epochs=2, batch_size=8, **how)
        return model.get_weights()

    together = trained(seed=RANK)
    assert_same_everywhere(together)
    for actual, expected in zip(together, trained(seed=0, distributed=False), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def check_automatic_names_may_differ():
    def two_heads():
        hidden = layers.Dropout(0.5)(layers.BatchNormalization()(inputs := xpnet.Input((6,))))
        model = xpnet.Model(inputs, [layers.Dense(3)(hidden), layers.Dense(3)(hidden)])
        model.compile("adam", "crossentropy", jit=False)
        return model

    for _ in range(RANK):
        two_heads()
    for epochs in (1, 2):
        history = fit(model := two_heads(), y=[Y, Y], epochs=epochs, checkpoint="names")
    assert_same_everywhere([model.get_weights(), list(history.history.values())])
    assert [len(scores) for scores in history.history.values()] == [2, 2, 2]


def check_disagreements_are_refused():
    other = X.copy()
    other[17, 3] += RANK
    for message, how in {
        r"units is 3 and 4": {"model": dense(units=3 + RANK, jit=False)},
        "the values of x differ": {"x": other},
        "the values of validation x differ": {"validation_data": (other, Y)},
        r"the shape of x is float32\[40, 6\] and float32\[39, 6\]": {"x": X[RANK:], "y": Y[RANK:]},
        "class weights differ": {"class_weight": {0: 1 + RANK, 1: 1, 2: 1}},
        "the learning rate is 1.0 and 2.0": {"model": dense(optimizer=SGD(1 + RANK), jit=False)},
        "batch_size is 8 and 9": {"batch_size": 8 + RANK},
        "epochs is 1 and 2": {"epochs": 1 + RANK},
        "checkpoint is False and True": {"checkpoint": "folder" if RANK else None},
    }.items():
        before = (model := how.setdefault("model", dense(jit=False))).get_weights()
        with pytest.raises(RankError, match=f"Ranks 0 and 1 disagree: .*{message}"):
            fit(**how)
        np.testing.assert_equal(model.get_weights(), before)


def check_sources_must_give_the_same_batches():
    with pytest.raises(RankError, match="the values of a batch differ"):
        fit(x=[(X, Y), (X + RANK, Y)], y=None)
    with pytest.raises(RankError, match="0 is past the last batch, while rank 1 is reading a"):
        fit(x=lambda: iter([(X, Y)] * (1 + RANK)), y=None)


def check_one_ranks_bad_data_is_named_on_all():
    bad = X.copy()
    bad[5, 1] = np.nan if RANK else bad[5, 1]
    with pytest.raises(DataError if RANK else RankError, match="x holds nan at row 5, column 1"):
        fit(x=bad)


def check_a_callbacks_error_reaches_all():
    with pytest.raises(Exception, match="division by zero") as caught:
        fit(epochs=3, callbacks=on_last_rank("on_train_batch_end", lambda: 1 / 0))
    assert caught.type is (ZeroDivisionError if RANK else RankError)


def check_one_rank_can_stop_all():
    for hook, steps in {"on_epoch_end": 5, "on_train_batch_end": 1, "on_train_begin": 0}.items():
        model = dense(jit=False)
        stop = on_last_rank(hook, lambda model=model: setattr(model, "stop_training", True))
        fit(model, epochs=3, batch_size=8, callbacks=stop)
        assert model.optimizer.iterations == steps


def check_a_change_on_one_rank_is_noticed():
    model = dense(jit=False)
    slower = on_last_rank("on_epoch_end", lambda: setattr(model.optimizer, "learning_rate", 1e-4))
    with pytest.raises(RankError, match=r"'learning_rate'.* differ"):
        fit(model, epochs=2, callbacks=slower)
    model = dense(jit=False)
    freeze = on_last_rank("on_epoch_begin", lambda: setattr(model.layers[-1], "trainable", False))
    with pytest.raises(RankError, match="would run different steps at step 1"):
        fit(model, callbacks=freeze)


def check_own_steps_take_rank_0s_optimizers_and_variables():
    def trained(seed, **how):
        xpnet.seed(seed)
        outsider, steps = own_models.mlp(1), xpnet.Variable(float(seed), trainable=False)
        generator = xpnet.random.SeedGenerator(seed)

        class Guided(own_models.GAN):
            def generator_loss(self, scores):
                steps.assign(steps.value + 1)
                noise = xpnet.random.normal((len(scores), 4), seed=generator)
                return xpnet.ops.mean(scores * outsider(noise)) / steps.value

        model = own_models.gan(Guided, jit=False)
        model.train_on_batch(X[seed:, :4])
        draw = callbacks.LambdaCallback(
            on_batch_end=lambda *_: xpnet.random.normal(1, seed=generator)
        )
        fit(model, X[:, :4], None, batch_size=9, epochs=2, callbacks=[draw] * (not seed), **how)
        return model.get_weights()

    together = trained(RANK)
    assert_same_everywhere(together)
    for actual, expected in zip(together, trained(0, distributed=False), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def check_every_optimizer_is_compared():
    model = own_models.gan(jit=False)

    def slower():
        model.g_optimizer.learning_rate = 1e-4

    with pytest.raises(RankError, match=r"'learning_rate'.* differ"):
        fit(model, X[:, :4], None, callbacks=on_last_rank("on_epoch_end", slower))
    with pytest.raises(RankError, match=r"disagree: .*learning rate"):
        fit(model, X[:, :4], None)


def check_own_steps_resume_within_an_epoch():
    def fail():
        if model.d_optimizer.iterations == 7:
            raise OSError("The power is cut.")

    how = {"x": X[:, :4], "y": None, "batch_size": 9, "epochs": 2}
    xpnet.seed(0)
    expected = fit(whole := own_models.gan(jit=False), **how).history
    how |= {"checkpoint": "gan", "checkpoint_every": 0}
    xpnet.seed(0)
    model = own_models.gan(jit=False)
    with pytest.raises((OSError, RankError), match="power"):
        fit(model, callbacks=on_last_rank("on_train_batch_end", fail), **how)
    model, steps = own_models.gan(jit=False), []
    history = fit(
        model, callbacks=on_last_rank("on_train_batch_end", lambda: steps.append(1)), **how
    )
    np.testing.assert_equal([history.history, model.get_weights()], [expected, whole.get_weights()])
    assert len(steps) == 4 * RANK


def check_divergence_is_explained_on_the_whole_batch():
    class Pairs(own_models.GAN):
        def generator_loss(self, scores):
            return xpnet.ops.mean(xpnet.ops.log(xpnet.ops.reshape(scores, (-1, 2)) * 0))

    with pytest.raises(DivergenceError, match=r"at step 1.*came from log"):
        fit(own_models.gan(Pairs, jit=False), X[:, :4], None, batch_size=10)


def check_taps_see_whole_batches():
    seen = []

    def tapped(x):
        xpnet.debug.callback(seen.append, x)
        return x

    model = xpnet.Sequential([xpnet.Input((6,)), layers.Activation(tapped), layers.Dense(3)])
    model.compile("sgd", "crossentropy")
    fit(model, batch_size=13, shuffle=False, validation_data=(X[:5], Y[:5]))
    np.testing.assert_equal(seen, [X[:13], X[13:26], X[26:39], X[39:], X[:5]])


def check_ranks_with_other_clocks_keep_step():
    def trained(seconds):
        xpnet.seed(0)
        model = dense(metrics=["auc"], jit=False)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(batches, "_CALL_SECONDS", seconds)
            how = {"validation_data": (X, Y), "validation_batch_size": 2, "batch_size": 3}
            how |= {"checkpoint": f"clock{seconds == 9}", "checkpoint_every": seconds}
            return fit(model, epochs=2, **how).history, model.get_weights()

    np.testing.assert_equal(trained(9 if not RANK else 10), trained(1e-9 if RANK else 10))


def check_divergence_names_the_row_and_goes_back_alike():
    model, y = dense(jit=False, units=1), np.ones(40, np.float32)
    model.compile("sgd", lambda y, p: p[:, 0] / y[:, 0], jit=False)
    y[15] = 0
    with pytest.raises(DivergenceError, match=r"at step 2.*Row 15 has no finite loss"):
        fit(model, y=y, batch_size=8, shuffle=False)
    assert_same_everywhere(model.get_weights())
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


def check_each_rank_reads_its_share():
    x, y = data(400)
    taken = []

    class Counted(LazyRows):
        shape, dtype = x.shape, x.dtype

        def take(self, rows):
            taken.append(rows)
            return x[rows]

    class Own(xpnet.Sequential):
        def compute_loss(self, x, y, y_pred, sample_weight):
            return xpnet.ops.var(y_pred)

    own = Own([layers.Dense(3)])
    own.compile("sgd", jit=False)
    held = {"validation_split": 0.2, "validation_batch_size": 40}
    for how in ({}, held, held | {"model": own}):
        taken.clear()
        fit(x=Counted(), y=y, batch_size=40, **how)
        rows = np.concatenate([rows for rows in taken if len(rows) > 8])  # The others are samples.
        assert sorted(np.concatenate(world().gather(rows, "checking"))) == list(range(400))
        assert len(rows) == 200

    np.save(f"{RANK}.npy", x)
    scanned, scan = [], arrays._surely_finite
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "_surely_finite", lambda part: scanned.append(part) or scan(part))
        fit(x=np.load(f"{RANK}.npy", mmap_mode="r"), y=y, batch_size=400)
    np.testing.assert_equal(scanned[0], x[200 * RANK :][:200])
    x[333, 2] = np.inf
    np.save(f"{RANK}.npy", x)
    with pytest.raises((DataError, RankError), match="row 333, column 2"):
        fit(x=np.load(f"{RANK}.npy", mmap_mode="r"), y=y)


def check_rank_0_alone_prints_and_writes():
    os.makedirs("all", exist_ok=True)
    with contextlib.chdir("all"), contextlib.redirect_stdout(io.StringIO()) as printed:
        writers = [
            callbacks.CSVLogger("log.csv"),
            callbacks.ModelCheckpoint("epochs/{epoch}.xpnet", verbose=1),
            callbacks.LearningRateScheduler(lambda epoch: 0.1, verbose=1),
        ]
        fit(model := dense(jit=False), epochs=2, callbacks=writers, checkpoint="run", verbose=1)
        model.save("model.xpnet")
    assert printed.getvalue() == "" if RANK else printed.getvalue().count("Epoch 2/2") == 1
    np.testing.assert_equal(xpnet.load("all/model.xpnet").get_weights(), model.get_weights())
    distributed.barrier()
    assert sorted(os.listdir("all")) == ["epochs", "log.csv", "model.xpnet", "run"]
    assert len(Path("all/log.csv").read_text().splitlines()) == 3


def check_what_one_rank_writes_is_kept():
    writers = [callbacks.CSVLogger(f"log{RANK}.csv"), *[callbacks.ModelCheckpoint("last")] * RANK]
    fit(model := dense(jit=False), epochs=2, callbacks=writers)
    assert len(Path(f"log{RANK}.csv").read_text().splitlines()) == 3
    np.testing.assert_equal(xpnet.load("last").get_weights(), model.get_weights())
    for writer in (0, 1, 1):
        distributed.barrier()
        for _ in range(2 * (writer == RANK)):
            model.train_on_batch(X, Y)
            model.save("turns")
            np.testing.assert_equal(xpnet.load("turns").get_weights(), model.get_weights())


def check_a_checkpoint_keeps_one_ranks_callback():
    for epochs in (1, 2, 9, 9):
        xpnet.seed(0)
        stopping = [callbacks.EarlyStopping("loss", min_delta=9, patience=2)] * RANK
        history = fit(epochs=epochs, callbacks=stopping, checkpoint="stopped")
    assert history.epoch == [0, 1, 2]


def check_ranks_divide_the_image_headers():
    from PIL import Image

    from xpnet.data.images import folder

    os.makedirs("photos/cat", exist_ok=True)
    for number in range(RANK, 40, 2):
        Image.new("RGB", (4, 4 + number)).save(f"photos/cat/{number:02}.png")
    distributed.barrier()
    read, measure = [], folder.measure
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(folder, "_MEASURED", 4)
        patch.setattr(folder, "measure", lambda path: read.append(path) or measure(path))
        assert_same_everywhere(folder.ImageFolder("photos").x.shape)
    assert len(read) <= 24
    assert len(set().union(*world().gather(read, "checking"))) == 40


def check_the_model_can_be_copied_and_trained_alone():
    fit(model := dense(layers.BatchNormalization(), jit=False))
    for each in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model):
        for _ in range(1 + RANK):
            each.train_on_batch(X, Y)
        assert each.optimizer.iterations == 3 + RANK


def check_ranks_that_train_apart_keep_their_files():
    def refused(write):
        distributed.barrier()
        try:
            write()
        except FileExistsError as error:
            assert "distributed=True" in str(error)
            return True
        return False

    with contextlib.nullcontext() if RANK else pytest.warns(match="each trains a model of its own"):
        fit(model := dense(jit=False), distributed=None)
    for write, losers in {
        lambda: model.save("same.xpnet"): 1,
        lambda: fit(distributed=False, epochs=2, callbacks=callbacks.CSVLogger("same.csv")): 1,
        lambda: [model.save(f"own{RANK}.xpnet") for _ in range(2)]: 0,
    }.items():
        assert sum(world().gather(refused(write), "checking")) == losers
    assert len(Path("same.csv").read_text().splitlines()) == 3


def check_ranks_share_the_cores():
    from xpnet.compiler.cpu.threads import thread_count

    with pytest.MonkeyPatch.context() as patch:
        for name in ("XPNET_THREADS", "OMP_NUM_THREADS"):
            patch.delenv(name, raising=False)
        assert thread_count() == max(1, min(len(cores.usable_cores()), cores.core_quota()) // 2)


def check_a_rank_that_leaves_is_missed():
    if RANK:
        sys.exit()
    with pytest.raises(RankError, match="Rank 0 is starting fit, while rank 1 is exiting"):
        fit()


for name, check in list(globals().items()):
    if name.startswith("check_"):
        check()
print("passed")
