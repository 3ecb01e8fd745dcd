"""The command line, used as from a shell."""

import contextlib
import csv
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import xpnet
from numerics import require
from xpnet.cli import main
from xpnet.cli.outputs import model_path

CLASSES = ["=1+1", "<script>", "\x1b[31mred", "-1"]
IN_CSV = ["'=1+1", "<script>", "\\x1b[31mred", "-1"]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def run(line):
    out, err = io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as stop,
    ):
        main(shlex.split(line))
    return Outcome(stop.value.code, out.getvalue(), err.getvalue())


def rows_of(text, **options):
    return list(csv.DictReader(io.StringIO(text), **options))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with a table whose class is the quadrant of (x, y), and a model of it."""
    folder = tmp_path_factory.mktemp("trained")
    rng = np.random.default_rng(0)
    lines = ["id,x,y,kind,depth"]
    for row in range(400):
        x, y = (2 * np.array(divmod(row % 4, 2)) - 1) * rng.uniform(1, 2, 2)
        lines.append(f"r{row},{x:.3f},{y:.3f},{CLASSES[row % 4]},{x - 100:.3f}")
    (folder / "points.csv").write_text("\n".join(lines))
    with contextlib.chdir(folder):
        return folder, run("train points.csv --target kind --ignore depth --epochs 15 --json")


@pytest.fixture(autouse=True)
def here(trained, tmp_path, monkeypatch):
    shutil.copytree(trained[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def test_train_prints_its_result_alone_on_standard_output(trained):
    status, out, err = trained[1]
    result = json.loads(out)
    assert (status, result["model"], result["baseline"]["accuracy"]) == (0, "points.xpnet", 0.25)
    assert result["accuracy"] > 0.95
    assert "'id'" in err and "Saved the model as points.xpnet" in err


def test_evaluate_counts_the_right_rows():
    Path("new.csv").write_text("y;kind;x\n-1,5;=1+1;-1,5\n1,5;-1;1,5\n1,5;-1;1,4\n1,5;=1+1;1,5\n")
    assert json.loads(run("evaluate points.xpnet new.csv --json").out)["accuracy"] == 0.75
    assert run("evaluate points.xpnet new.csv").out.split()[:2] == ["accuracy", "0.7500"]


def test_predictions_keep_their_order_and_text_stays_text():
    status, out, err = run("predict points.xpnet points.csv --copy id")
    rows = rows_of(out)
    assert (status, err) == (0, "")
    assert [row["id"] for row in rows] == [f"r{n}" for n in range(400)]
    assert [row["prediction"] for row in rows] == IN_CSV * 100
    assert run("predict points.xpnet points.csv --copy id --out p.tsv").out == ""
    assert rows_of(Path("p.tsv").read_text(), delimiter="\t") == rows


def test_a_regression_predicts_negative_numbers_and_writes_a_report():
    require("matplotlib")
    line = "train points.csv --target 5 --epochs 15 --no-refit --quiet --out d --report r.html"
    assert run(line).err.endswith("pass --keep x.\n")  # The target is x, shifted.
    status, out, err = run(f"{line} --keep x")
    assert status == 0 and "baseline" in out and "Epoch" not in err
    assert "<html" in Path("r.html").read_text(encoding="utf-8")
    assert json.loads(run("evaluate d points.csv --json").out)["r2"] > 0.9
    assert -103 < float(rows_of(run("predict d points.csv").out)[0]["prediction"]) < -100


def test_scores_come_with_intervals_and_the_columns_that_matter(trained):
    result = json.loads(trained[1].out)
    assert set(result["importance"]) == {"x", "y"} and result["split"] == "random"
    assert result["intervals"]["accuracy"][0] < result["accuracy"] <= result["intervals"]["auc"][1]
    line = "train points.csv --target x --target y --ignore depth --epochs 5 --split time --quiet"
    _, out, err = run(f"{line} --no-refit --max-size 1MB --out two")
    assert re.search(r"r2 of y +[\d.]+ +[\d.]+ to [\d.]+", out) and re.search(r"kind .*#", out)
    assert "last 80 rows" in err and "pass --split random." in err
    wide, narrow = (rows_of(run(f"predict two points.csv --coverage {c}").out) for c in (0.9, 0.5))
    assert float(wide[0]["lower_y"]) < float(narrow[0]["lower_y"]) < float(wide[0]["prediction_y"])


def test_a_threshold_and_weights_name_their_class():
    line = "train points.csv --target kind --epochs 1 --no-refit --out m --quiet"
    status, out, _ = run(f"{line} --class-weight =1+1=3 --threshold=-1=0")
    assert status == 0 and "how much worse the probabilities get" in out and "R2" not in out
    _, out, err = run("predict m points.csv")
    assert {row["prediction"] for row in rows_of(out)} == {"-1"} and "The answer is '-1'" in err
    assert (
        json.loads(run("evaluate m points.csv --threshold =1+1=0 --json").out)["accuracy"] == 0.25
    )


def test_a_blank_input_is_named_by_predict_and_evaluate():
    Path("new.csv").write_text("x,y,kind\n" + "1.5,,-1\n-1.5,,-1\n" * 15)
    for command in ("predict", "evaluate"):
        assert re.search("Note: .*'y'", run(f"{command} points.xpnet new.csv").err)


@pytest.mark.parametrize(
    ("data", "name"),
    [("sales.2023.csv", "sales.2023"), ("a/b.v2.CSV.gz", "b.v2"), ("photos.old/", "photos.old")],
)
def test_a_model_is_named_for_its_data_without_the_format(data, name):
    assert model_path(data, None) == f"{name}.xpnet"


def test_reading_options_reach_the_reader_and_notes_come_once():
    Path("new.csv").write_text("x,y\n1,none at all\n1\n,\n-200,1\n")
    status, _, err = run("predict points.xpnet new.csv")
    assert status == 2 and "new.csv, line 3" in err and err.endswith("with --skip 3.\n")
    status, out, err = run("predict points.xpnet new.csv --skip 2-3 --missing -200")
    assert (status, len(rows_of(out)), err.count("line 4 has none of")) == (0, 2, 1)


def test_a_folder_of_images_is_trained_on_and_never_written_over():
    image = require("PIL.Image")
    for name, level in (("dark", 20), ("light", 230)):
        Path("photos", name).mkdir(parents=True)
        for n in range(10):
            image.new("L", (8, 8), level + n).save(f"photos/{name}/{n}.png")
    assert "is an input" in run("train photos --out photos/dark/0.png").err
    assert run("train photos --epochs 20 --quiet").status == 0
    rows = rows_of(run("predict photos.xpnet photos").out)
    assert [row["prediction"] for row in rows] == ["dark"] * 10 + ["light"] * 10


def test_the_summary_shows_escape_codes_and_does_not_send_them():
    out = run("summary points.xpnet").out
    assert "Total params" in out and "Inputs: 'x', 'y'" in out
    assert "\\x1b[31mred" in out and "\x1b" not in out


def test_the_onnx_file_predicts_the_quadrants():
    runtime = require("onnxruntime")
    assert run("export points.xpnet m.onnx").status == 0
    session = runtime.InferenceSession("m.onnx")
    (entry,) = session.get_inputs()
    x = np.array([[-1.5, -1.5], [-1.5, 1.5], [1.5, -1.5], [1.5, 1.5]])
    y = session.run(None, {entry.name: x.astype("f8" if "double" in entry.type else "f4")})[0]
    assert [xpnet.load("points.xpnet").classes[n] for n in y.argmax(axis=1)] == CLASSES


def test_c_is_exported_with_and_without_quantizing():
    plain = run("export points.xpnet net.c").out
    small = run("export points.xpnet q.c --quantize int8 --calibration points.csv").out
    assert "net_predict" in Path("net.h").read_text() and "q_predict" in Path("q.c").read_text()
    flash = [int(re.search(r"Flash: ([\d,]+)", out)[1].replace(",", "")) for out in (plain, small)]
    assert flash[1] < flash[0] / 2
    assert "of its spread" in small and small.count("% agreement on") == len(CLASSES)


def test_info_names_every_backend():
    facts = json.loads(run("info --json").out)
    assert facts["NumPy"] == np.__version__ and facts["backend numpy"].startswith("CPU")
    assert ("backend cupy:0" in facts) == ("cupy" in xpnet.available_backends())
    assert "backend cupy:0" in facts or "No GPU is usable" in facts["backend cupy"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train points.csv", "needs a target"),
        ("train points.csv --target knid", "Did you mean 'kind'"),
        ("train point.csv --target kind", "Did you mean 'points.csv'"),
        ("train fashion-mnst", "Did you mean 'fashion-mnist'"),
        ("train points.csv --target kind --epoch 3", "--epochs"),
        ("train points.csv --target kind --task sorting", "--task"),
        ("train points.csv --target kind --skip 5-2", "'5-2'"),
        ("train points.csv --target kind --skip 1-99999999999", "--skip takes up to"),
        ("train points.csv --target kind --backend gpu", "Unknown backend"),
        ("train points.csv --target kind --out other.csv", "name it other.xpnet"),
        ("train points.csv --target kind --out no/m.xpnet", "folder does not exist"),
        ("train points.csv --target kind --report no/r.html", "folder does not exist"),
        ("train points.csv --target kind --report points.csv", "is an input"),
        ("train points.csv --target kind --report r.pdf", "must end in .html"),
        ("train points.csv --target kind --report points.xpnet", "two outputs"),
        ("train points.csv --target kind --threshold 0.3", "as in --threshold '"),
        ("train points.csv --target kind --class-weight 3", "a class and a number"),
        ("train points.csv --target kind --ignore depth --split farm", "'time' or a column"),
        ("train points.csv --target kind --max-size 16GB", "like 16KB"),
        ("predict points.xpnet points.csv --coverage 0.9", "is for a regression"),
        ("predict points.xpnet points.csv --out ./points.csv", "is an input"),
        ("predict points.xpnet points.csv --out points.xpnet", "is an input"),
        ("predict points.xpnet points.csv --out p.xlsx", "written as CSV"),
        ("predict points.csv points.xpnet", "not an xpnet file"),
        ("summary none.xpnet", "none.xpnet"),
        ("summary '\x1b[2J'", "\\x1b[2J"),
        ("export points.xpnet m.tflite", ".onnx or .c"),
        ("export points.xpnet m.onnx --quantize int8", "is for C"),
        ("export points.xpnet m.c --quantize int8", "--calibration"),
    ],
)
def test_a_mistake_exits_with_2_before_any_work(line, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, out, err = run(line)
    assert (status, out) == (2, "")
    assert message in err and "Epoch" not in err and "\x1b" not in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_another_name_for_an_input_is_not_written_over():
    os.link("points.csv", "same.csv")
    assert "is an input" in run("predict points.xpnet points.csv --out same.csv").err


def test_ctrl_c_is_quiet_and_keeps_the_earlier_file(monkeypatch):
    def interrupted(columns, file, separator):
        file.write("half")
        raise KeyboardInterrupt

    Path("p.csv").write_text("earlier")
    monkeypatch.setattr("xpnet.cli.commands.write_csv", interrupted)
    assert run("predict points.xpnet points.csv --out p.csv") == (130, "", "")
    assert Path("p.csv").read_text() == "earlier"


def test_a_closed_pipe_is_quiet():
    command = [sys.executable, "-m", "xpnet", "predict", "points.xpnet", "points.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_starting_imports_nothing_heavy():
    code = "import sys, xpnet.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"llvmlite", "polars", "pandas", "matplotlib", "PIL", "onnx", "rich"} & set(loaded)


def test_the_readers_of_tables_and_images_load_on_first_use():
    code = "import sys, xpnet; print(*sys.modules); xpnet.data.read_table, xpnet.data.ImageFolder"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {f"xpnet.data.{x}" for x in ("tables.reading", "encoding", "images")} & set(loaded)


@pytest.mark.parametrize(
    ("line", "taken", "needs"),
    [
        ("train points.csv --target kind --epochs 1 --no-refit", "points.xpnet", "numpy"),
        (
            "train points.csv --target kind --epochs 1 --no-refit --report r.html",
            "r.html",
            "matplotlib",
        ),
        ("export points.xpnet m.onnx", "m.onnx", "onnx"),
        ("export points.xpnet net.c", "net.h", "numpy"),
    ],
)
def test_a_foreign_file_is_replaced_only_with_overwrite(line, taken, needs, monkeypatch):
    require(needs)
    Path(taken).write_text("<!doctype html>\nMine")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with monkeypatch.context() as patch:
        patch.setattr(xpnet.auto, "train", lambda *_, **__: pytest.fail("It began to train."))
        status, _, err = run(line)
    assert status == 2
    assert re.fullmatch(f"Error: .*{taken}.*text file.* pass --overwrite to replace it.\n", err)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    assert run(f"{line} --overwrite").status == 0
    assert b"Mine" not in Path(taken).read_bytes()
    assert run(line).status == 0  # The file is xpnet's now.
