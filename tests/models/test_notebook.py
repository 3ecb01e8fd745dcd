"""What a Jupyter cell receives from a real kernel."""

import nbclient
import nbformat

CELLS = [
    """
import numpy as np, xpnet
from xpnet.training import progress
progress._BAR_SECONDS = 0
model = xpnet.Sequential([xpnet.Input((2,)), xpnet.layers.Dense(3, name="<b>")])
model.summary()
""",
    "model",
    """
model.compile("sgd", "mse", jit=False)
history = model.fit(np.ones((96, 2)), np.ones((96, 3)), epochs=2)
""",
    "xpnet.plots.history(history)",
]


def test_summary_progress_and_plots_render():
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    nbclient.execute(notebook, timeout=120)
    (summary,), (model,), progress, (plot,) = (cell.outputs for cell in notebook.cells)
    assert "&lt;b&gt; (Dense)" in summary.data["text/html"]
    assert "<b> (Dense)" in summary.data["text/plain"]
    assert model.data["text/html"] == summary.data["text/html"]
    printed = "".join(output.text for output in progress)
    assert "\rEpoch 1/2 █████░░░░░░░░░░ 1/3 loss: " in printed
    left = [line.rpartition("\r")[2][:12] for line in printed.split("\n")]
    assert left == ["Epoch 1/2 - ", "Epoch 2/2 - ", ""]
    assert "image/png" in plot.data
