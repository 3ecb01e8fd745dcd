"""With only the required dependencies, each optional feature names its install command."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"][
    "optional-dependencies"
]
IN_PYTHON = {
    "xpnet.data.read_table('table.csv')": "data",
    "xpnet.data.read_table('book.xlsx')": "data",
    "xpnet.data.read_table('table.parquet')": "data",
    "xpnet.auto.train('table.csv', 'y')": "data",
    "xpnet.auto.train('photos')": "data",
    "xpnet.plots": "plot",
    "xpnet.utils.plot_model(model)": "plot",
    "xpnet.utils.load_img('photo.png')": "data",
    "xpnet.callbacks.TensorBoard()": "tensorboard",
    "from xpnet.plots import history": "plot",
    "xpnet.interop.to_onnx(model, 'new.onnx')": "onnx",
    "xpnet.interop.from_onnx('old.onnx')": "onnx",
    "xpnet.interop.from_keras('old.keras')": "keras",
    "xpnet.applications.ResNet18(weights='imagenet')": "pretrained",
    "from xpnet.sklearn import MLPClassifier": "sklearn",
    "model.fit(x, x, distributed=True)": "mpi",
    "xpnet.testing": "test",
    "xpnet.get_backend('cupy', fallback=False)": "cuda13",
}
ON_THE_COMMAND_LINE = {
    "train table.csv --target y": "data",
    "train book.xlsx --target y": "data",
    "train photos": "data",
    "predict model.xpnet table.csv": "data",
    "evaluate model.xpnet table.csv --target y": "data",
    "train fashion-sample --report report.html": "plot",
    "train fashion-sample --pretrained resnet18": "data",  # Pillow is needed first.
    "train fashion-sample --distributed": "mpi",
    "export model.xpnet new.onnx": "onnx",
}
SCRIPT = """
import contextlib, io, json, sys
from importlib import metadata

statements, commands, optional = json.load(sys.stdin)
absent = {
    module
    for module, packages in metadata.packages_distributions().items()
    if {name.lower().replace("_", "-") for name in packages} & set(optional)
}

class Absent:
    def find_spec(name, path, target):
        if name in absent:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, Absent)
import numpy as np, xpnet
from xpnet.cli import main

x = np.ones((4, 1), "float32")
model = xpnet.Sequential([xpnet.Input((1,)), xpnet.layers.Dense(1)])
model.compile("sgd", "mse")
model.save("model.xpnet")
said = {}
for statement in statements:
    try:
        exec(statement)
    except Exception as error:
        said[statement] = str(error)
for command in commands:
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        try:
            main(command.split())
        except SystemExit as stop:
            said[command] = stop.code, errors.getvalue()
print(json.dumps(said))
"""


@pytest.fixture(scope="module")
def said(tmp_path_factory):
    """What each attempt says, in a process that can import no package of any extra."""
    folder = tmp_path_factory.mktemp("bare")
    files = {
        "table.csv": b"x,y\n" + b"".join(b"%d.5,%d\n" % (n % 7, n % 2) for n in range(60)),
        "book.xlsx": b"PK\x03\x04",
        "table.parquet": b"PAR1\x15",
        "old.onnx": b"\x08\x09",
        "old.keras": b"PK\x03\x04",
        **{f"photos/{kind}/{n}.png": b"\x89PNG%d" % n for kind in "ab" for n in range(20)},
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    optional = {re.match(r"[\w-]+", each)[0] for extra in EXTRAS.values() for each in extra}
    given = json.dumps([[*IN_PYTHON], [*ON_THE_COMMAND_LINE], [*optional - {"xpnet"}]])
    script = f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{SCRIPT}"
    done = subprocess.run(
        [sys.executable, "-c", script], input=given, cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_in_python(said):
    for statement, extra in IN_PYTHON.items():
        assert f'pip install ".[{extra}]"' in said[statement], statement


def test_on_the_command_line(said):
    for command, extra in ON_THE_COMMAND_LINE.items():
        status, errors = said[command]
        assert status == 2, command
        assert f'pip install ".[{extra}]"' in errors, command


def test_every_extra_is_tried():
    assert {*IN_PYTHON.values(), "cuda12", "all"} == set(EXTRAS)
