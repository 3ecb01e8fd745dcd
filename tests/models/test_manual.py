"""The examples in the manual's pages on models run as they are written."""

import re
from pathlib import Path

import pytest


@pytest.mark.parametrize("backend", ["numpy-compiled", "cupy-compiled"], indirect=True)
@pytest.mark.parametrize(
    "page",
    [
        "models.md",
        "layers.md",
        "training.md",
        "losses.md",
        "custom.md",
        "saving.md",
        "images.md",
        "optimizers.md",
        "callbacks.md",
        "plots.md",
        "sklearn.md",
        "checkpoints.md",
        "streaming.md",
        "onnx.md",
        "c.md",
        "auto.md",
    ],
)
def test_examples_run(backend, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    blocks, names = re.findall(r"```python\n(.*?)```", text, re.DOTALL), {}
    assert blocks
    exec(compile("\n".join(blocks), page, "exec"), names)
    for name, test in names.items():
        if name.startswith("test_"):
            test(backend)
