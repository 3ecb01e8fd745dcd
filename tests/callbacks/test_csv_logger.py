import csv

import numpy as np
import pytest

import xpnet
from stepping import scripted
from xpnet.callbacks import CSVLogger, EarlyStopping, LambdaCallback


def fit(*callbacks, epochs=2):
    """Train for nothing: the loss is always 4."""
    model = xpnet.Sequential([xpnet.layers.Dense(1, use_bias=False)])
    model.compile("sgd", "mse", jit=False)
    model.fit([0.0], [2.0], epochs=epochs, callbacks=callbacks, verbose=0)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log.csv"


def test_each_row_is_in_the_file_when_its_epoch_ends(log):
    log.write_text("old\n")
    seen = []
    fit(CSVLogger(log, ";"), LambdaCallback(on_epoch_end=lambda *_: seen.append(log.read_text())))
    assert seen == ["epoch;loss\n0;4.0\n", "epoch;loss\n0;4.0\n1;4.0\n"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "epoch,loss\n0,4.0\n"),
        ("loss,f1,epoch\n1,2,3", "loss,f1,epoch\n1,2,3\n4.0,,0\n"),
        ('epoch,note\n7,"a,b"\n', 'epoch,note,loss\n7,"a,b",\n0,,4.0\n'),
    ],
)
def test_appending_keeps_old_rows_and_matches_columns_by_name(log, before, after):
    log.write_text(before)
    fit(CSVLogger(log, append=True), epochs=1)
    assert log.read_text() == after
    assert list(log.parent.iterdir()) == [log]


def test_text_is_never_a_formula_and_numbers_stay_numbers(log):
    extra = [scripted([np.float32(-0.5)], "=1+1"), scripted([" @SUM(A1)"], 'a,"b"\n\x1b[31m')]
    for _ in range(2):
        fit(*extra, CSVLogger(log, append=True), epochs=1)
    assert list(csv.reader(log.read_text().splitlines())) == [
        ["epoch", "loss", "'=1+1", 'a,"b"\\n\\x1b[31m'],
        *[["0", "4.0", "-0.5", "' @SUM(A1)"]] * 2,
    ]


def test_a_refused_fit_leaves_the_file_alone(log):
    log.write_text("age,dose\n1,2\n")
    with pytest.raises(ValueError, match="val_loss"):
        fit(CSVLogger(log), EarlyStopping())
    with pytest.raises(ValueError, match="no column 'epoch'"):
        fit(CSVLogger(log, append=True))
    assert log.read_text() == "age,dose\n1,2\n"


def test_a_bad_destination_is_refused_before_training(tmp_path):
    never = LambdaCallback(on_train_begin=lambda logs: pytest.fail("Training began."))
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        fit(never, CSVLogger(tmp_path / "missing" / "log.csv"))
    with pytest.raises(ValueError, match="not a plain file"):
        fit(never, CSVLogger(tmp_path))
