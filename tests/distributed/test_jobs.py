"""What a job refuses, what it writes, and how it ends."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import launching
import xpnet

HERE = Path(__file__).parent


def test_refusals_errors_reading_and_writing(tmp_path):
    job = launching.run(2, HERE / "checks.py", cwd=tmp_path)
    assert (job.returncode, job.stdout, job.stderr) == (0, "passed\n", ""), job.stderr


@pytest.mark.parametrize(
    ("mishap", "cause"),
    [
        ("before MPI", "ValueError: a mistake before MPI"),
        ("exit", "another rank has exited before MPI started"),
        ("script", "ValueError: a mistake in the script"),
        ("callback", "ValueError: a mistake in a callback"),
        ("leave", "Rank 1 failed with SystemExit: 0"),
        ("interrupt", "KeyboardInterrupt"),
        ("sum", "OSError: the network is down"),
    ],
)
def test_an_error_on_one_rank_ends_the_job_with_its_cause(mishap, cause, tmp_path):
    job = launching.run(2, HERE / "mishaps.py", mishap, cwd=tmp_path)
    assert job.returncode
    assert job.stderr.count(cause) == 1
    assert not list(tmp_path.glob("*.pickle"))


def test_a_checkpoint_outlasts_signals_and_resumes_on_other_ranks(tmp_path, monkeypatch):
    killed = launching.run(2, HERE / "mishaps.py", "kill", cwd=tmp_path)
    assert killed.returncode
    assert "Killed" in killed.stdout + killed.stderr
    stopped = launching.run(3, HERE / "mishaps.py", "terminate", cwd=tmp_path)
    assert stopped.returncode == 143
    assert stopped.stdout.count("after epoch 1.") == 1
    assert stopped.stdout.count("after step 3 of epoch 3. Run again to resume.") == 1
    assert not list(tmp_path.glob("*.pickle"))

    monkeypatch.syspath_prepend(HERE)
    train = runpy.run_path(HERE / "mishaps.py")["train"]
    steps = []
    (weights, history, _), expected = train(steps.append, checkpoint=tmp_path / "run"), train()
    assert steps == [14, 15]
    pairs = zip([*weights, *history.values()], [*expected[0], *expected[1].values()], strict=True)
    for actual, wanted in pairs:
        np.testing.assert_allclose(actual, wanted, atol=1e-4)


def test_the_command_line_trains_one_model(tmp_path):
    rng = np.random.default_rng(0)
    rows = [f"{a},{b},{'yes' if a > b else 'no'}" for a, b in rng.normal(size=(120, 2))]
    (tmp_path / "table.csv").write_text("\n".join(["a,b,higher", *rows]))
    options = ["--target", "higher", "--epochs", 4, "--no-refit", "--json", "--distributed"]
    job = launching.run(2, "-m", "xpnet", "train", "table.csv", *options, cwd=tmp_path)
    assert job.returncode == 0, job.stderr
    assert job.stderr.count("Training on") == job.stderr.count("Saved the model") == 1
    assert json.loads(job.stdout)["model"] == "table.xpnet"
    alone = xpnet.auto.train(tmp_path / "table.csv", "higher", epochs=4, refit=False, verbose=0)
    together = xpnet.load(tmp_path / "table.xpnet")
    for actual, wanted in zip(together.get_weights(), alone.model.get_weights(), strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-4)


def test_the_manuals_examples_run(tmp_path):
    text = (HERE.parents[1] / "docs" / "distributed.md").read_text(encoding="utf-8")
    (tmp_path / "train.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)))
    job = launching.run(2, "train.py", cwd=tmp_path)
    assert (job.returncode, job.stderr, job.stdout.count("Epoch 2/2")) == (0, "", 1)
    data = xpnet.datasets.load("fashion-sample")
    assert xpnet.load(tmp_path / "model.xpnet").evaluate(data.x_test, data.y_test)["accuracy"] > 0.6
