import io
import re
import sys

import pytest

import xpnet
from nets import blobs
from xpnet.training import progress

X, Y = blobs()
SCORES = r"loss: \d\.\d{4} - \[red\]: \d\.\d{4}"


def fit(**options):
    model = xpnet.Sequential([xpnet.layers.Dense(3)])
    model.compile("sgd", "crossentropy", [xpnet.metrics.Accuracy(name="[red]")], jit=False)
    model.fit(X, Y, **options)
    return model


def test_a_log_gets_one_plain_line_for_each_epoch(capsys):
    fit(epochs=2)
    assert re.fullmatch(rf"(Epoch [12]/2 - [\d.]+ m?s - {SCORES}\n){{2}}", capsys.readouterr().out)


@pytest.mark.parametrize(("verbose", "shown"), [(1, True), (2, False)])
def test_a_long_epoch_adds_lines(capsys, monkeypatch, verbose, shown):
    monkeypatch.setattr(progress, "_LINE_SECONDS", 0)
    fit(verbose=verbose)
    assert bool(re.match(f"Epoch 1/1 - step 1/3 - {SCORES}\n", capsys.readouterr().out)) == shown


def test_a_terminal_gets_a_bar_and_its_cursor_back(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stdout", terminal)
    monkeypatch.setattr(progress, "_BAR_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setattr("rich.console.detect_legacy_windows", lambda: False)
    fit()
    bar, _, rest = terminal.getvalue().rpartition("\x1b[?25h")
    assert "━" in bar
    assert re.search(f"1/3.*{SCORES}", bar)
    assert re.search(f"Epoch 1/1 - .* - {SCORES}\n$", rest)


def test_silence_unless_asked(capsys):
    model = fit(verbose=0)
    model.predict(X)
    model.evaluate(X, Y)
    assert capsys.readouterr() == ("", "")
    model.evaluate(X, Y, verbose=2)
    assert re.fullmatch(f"{SCORES}\n", capsys.readouterr().out)


def test_small_scores_keep_three_digits_without_an_exponent():
    logs = {"a": 0.0009743, "b": 0.0031, "c": 0.5, "d": -250000.0, "e": 3e-12, "f": float("nan")}
    assert progress.describe(logs) == (
        "a: 0.000974 - b: 0.00310 - c: 0.5000 - d: -250000.0000 - e: 3.00e-12 - f: nan"
    )


def test_scores_too_wide_for_a_line_break_before_validation(capsys):
    model = xpnet.Sequential([xpnet.layers.Dense(3)])
    model.compile("sgd", "crossentropy", ["precision", "recall", "f1"], jit=False)
    model.fit(X, Y, validation_split=0.2)
    lines = capsys.readouterr().out.splitlines()
    assert [re.findall(r"(\w+): ", line) for line in lines] == [
        ["loss", "precision", "recall", "f1"],
        ["val_loss", "val_precision", "val_recall", "val_f1"],
    ]
    assert max(map(len, lines)) <= 100
