"""With default settings, each way into xpnet trains on a GPU by graph replays, as NumPy would."""

import dataclasses
import pickle
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import xpnet
from numerics import require, sample
from xpnet import cli, layers
from xpnet.graph.interpreter import Interpreter

X = sample((90, 5))
Y = (X[:, 0] > 0).astype(int) + (X[:, 1] > 0)


@pytest.fixture(autouse=True)
def replays(gpu, cupy, monkeypatch):
    """Count the graphs that are launched, and let no program be interpreted on the GPU."""
    device, counted = require("xpnet.compiler.cuda.device").Device, []
    capture, interpret = device.capture, Interpreter.__init__
    xpnet.compiler.choose_engine(gpu, True)  # The self-test's own replays do not count.

    def counting(self, launch):
        replay = capture(self, launch)
        assert isinstance(replay.__self__, cupy.cuda.Graph)
        return lambda: counted.append(replay())

    def refusing(self, graph, backend):
        assert backend.name != "cupy"
        interpret(self, graph, backend)

    monkeypatch.setattr(device, "capture", counting)
    monkeypatch.setattr(Interpreter, "__init__", refusing)
    yield counted
    assert counted


def network(backend):
    xpnet.seed(0)
    middle = [layers.Dense(16, "tanh"), layers.Dropout(0.2), layers.Dense(3)]
    model = xpnet.Sequential([xpnet.Input((5,)), *middle], backend=backend)
    # With its usual epsilon, Adam would hide a gradient of the wrong size.
    model.compile(xpnet.optimizers.Adam(0.01, epsilon=0.01), "crossentropy", ["accuracy", "auc"])
    return model


def assert_close(ours, expected):
    for actual, wanted in zip(ours.get_weights(), expected.get_weights(), strict=True):
        np.testing.assert_allclose(actual, wanted, atol=2e-5)


def test_the_example_trains_on_real_images_and_agrees_with_numpy(replays, monkeypatch, capsys):
    fashion, results = xpnet.datasets.load("fashion-sample"), []
    part = {
        name: getattr(fashion, name)[:72] for name in ("x_train", "y_train", "x_test", "y_test")
    }
    monkeypatch.setattr(xpnet.datasets, "load", lambda name: dataclasses.replace(fashion, **part))
    script = Path(__file__).parents[1] / "examples" / "fashion_mnist.py"
    for backend in ("numpy", "cupy"):
        monkeypatch.setattr(sys, "argv", [script.name, "--backend", backend])
        names, said = runpy.run_path(str(script), run_name="__main__"), capsys.readouterr().out
        assert f"images with {backend}" in said
        results.append((names["history"].history, re.findall(r"(?m)^(?:Predicted|Test).*", said)))
    (expected, answers), (history, ours) = results
    assert history == {name: pytest.approx(values, rel=1e-3) for name, values in expected.items()}
    assert history["loss"][-1] < 0.8 * history["loss"][0]
    assert (ours, len(ours)) == (answers, 6) and len(replays) >= 30


@pytest.mark.parametrize("name", ["cupy", "auto"])
def test_fit_evaluate_and_predict(name):
    reference, model = network("numpy"), network(name)
    for each in (reference, model):
        each.fit(X, Y, epochs=3, validation_split=0.2, verbose=0)
    assert_close(model, reference)
    assert model.evaluate(X, Y) == pytest.approx(reference.evaluate(X, Y), rel=1e-4)
    for rows in (X, X[:1], X[:1]):
        np.testing.assert_allclose(model.predict(rows), reference.predict(rows), atol=1e-4)


def test_a_model_that_is_moved_or_closed_compiles_again(gpu, last_gpu):
    reference, model = network("numpy"), network("numpy")
    for backend in (gpu, last_gpu, "numpy", gpu):
        for each in (reference, model.to(backend)):
            each.fit(X, Y, verbose=0)
        model.close()
    assert_close(model, reference)


def test_a_step_of_ones_own(gpu):
    weight = xpnet.Variable(np.zeros(5, "float32"), backend=gpu)

    @xpnet.jit
    def step(x, y):
        gradient = xpnet.grad(lambda: xpnet.ops.mean((x @ weight.value - y) ** 2), wrt=weight)()
        weight.assign(weight - 0.1 * gradient)

    step(X, Y.astype("float32"))
    np.testing.assert_allclose(weight.numpy(), 0.1 * 2 * Y @ X / len(X), atol=1e-6)


def test_what_a_gpu_saved_opens_on_a_gpu_and_in_a_process_without_one(tmp_path, monkeypatch):
    model = network("cupy")
    model.fit(X, Y, verbose=0)
    model.save(tmp_path / "model.xpnet")
    expected = model.predict(X)
    for copy in (
        xpnet.load(tmp_path / "model.xpnet", backend="cupy"),
        pickle.loads(pickle.dumps(model)),
    ):
        assert copy.backend == model.backend
        np.testing.assert_array_equal(copy.predict(X), expected)
    np.save(tmp_path / "x.npy", X)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code = "import numpy as np, xpnet\n"
    code += "np.save('y', xpnet.load('model.xpnet').predict(np.load('x.npy')))"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, atol=1e-5)


def test_a_checkpoint_resumes_to_the_same_bits(tmp_path):
    whole = network("cupy")
    whole.fit(X, Y, epochs=4, verbose=0)
    for epochs in (2, 4):
        (resumed := network("cupy")).fit(X, Y, epochs=epochs, checkpoint=tmp_path, verbose=0)
    np.testing.assert_equal(resumed.get_weights(), whole.get_weights())


def test_batches_made_on_the_callers_stream(gpu, cupy):
    """Another thread reads them, which has to queue its work on that stream too."""

    def batches(put):
        return lambda: ((put(X[n::3]) * 2, put(Y[n::3])) for n in range(3))

    reference, model = network("numpy"), network(gpu)
    reference.fit(batches(np.array), verbose=0)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        model.fit(batches(cupy.asarray), verbose=0)
        assert_close(model, reference)


def test_profile():
    profile = network("cupy").profile(X, Y)
    flops = [layer.flops for layer in profile.layers if layer.flops]
    assert flops == [2 * 2 * 32 * 5 * 16, 3 * 2 * 32 * 16 * 3]
    network("cupy").predict(X)  # A profile launches its kernels one by one.


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
def test_an_estimator():
    from sklearn.neural_network import MLPClassifier as Reference

    from xpnet.sklearn import MLPClassifier

    settings = {"hidden_layer_sizes": (8,), "max_iter": 5, "batch_size": 16, "random_state": 0}
    ours = MLPClassifier(**settings, backend="cupy").fit(X, Y)
    assert ours.loss_curve_ == pytest.approx(Reference(**settings).fit(X, Y).loss_curve_, rel=1e-4)


def test_automatic_training_from_the_command_line(tmp_path, monkeypatch, replays):
    monkeypatch.chdir(tmp_path)
    rows = np.column_stack([X, Y])
    np.savetxt("points.csv", rows, "%g", ",", header="a,b,c,d,e,kind", comments="")
    for backend in ("numpy", "cupy"):
        for line in (
            f"train points.csv --target kind --epochs 3 --out {backend}.xpnet",
            f"predict {backend}.xpnet points.csv --out {backend}.csv",
        ):
            replays.clear()
            with pytest.raises(SystemExit, match="0"):
                cli.main([*line.split(), "--backend", backend])
            assert bool(replays) == (backend == "cupy")
    answers = [np.loadtxt(f"{name}.csv", delimiter=",", skiprows=1) for name in ("numpy", "cupy")]
    np.testing.assert_allclose(*answers, atol=1e-3)
