"""Files from other tools become ordinary models, and bad files give clear errors."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
import skl2onnx
import torch
from sklearn import compose, decomposition, impute, linear_model, neural_network, preprocessing
from sklearn.pipeline import make_pipeline
from torch import nn

import xpnet
from onnx_files import RNG, close, normal, runtime
from real_data import load_or_skip, outside_file
from xpnet.errors import ModelFileError
from xpnet.graph.primitives import Primitive
from xpnet.interop import from_onnx, to_onnx
from xpnet.interop.frozen import freeze


@pytest.fixture
def from_torch(tmp_path):
    def export(module, shape, rows=1, **options):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            example, path = torch.zeros(rows, *shape), tmp_path / "torch.onnx"
            torch.onnx.export(module, (example,), path, dynamo=False, input_names=["x"], **options)
        return path

    return export


class Mixed(nn.Module):
    """Shape arithmetic, a residual, a gate, a channel shuffle and a shared layer."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU6())
        self.body = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Hardswish())
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Sigmoid())
        self.pool, self.head = nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.Linear(8 * 4 * 3, 5)

    def forward(self, x):
        x = self.stem(x)
        x = x + self.body(self.body(x)) * self.gate(x)
        rows, channels, height, width = x.shape
        x = x.view(rows, 2, channels // 2, height, width).transpose(1, 2).reshape(x.shape)
        left, right = x.chunk(2, dim=1)
        x = self.pool(torch.cat([right, left], dim=1))
        return torch.log_softmax(self.head(x.view(x.size(0), -1)), dim=1)


MODULES = {
    "mixed": (Mixed, (3, 12, 10)),
    "mlp": (
        lambda: nn.Sequential(
            nn.Linear(6, 7),
            nn.BatchNorm1d(7),
            nn.GELU(),
            nn.LayerNorm(7),
            nn.Linear(7, 4, bias=False),
            nn.PReLU(),
            nn.Softmax(1),
        ),
        (6,),
    ),
    "decoder": (
        lambda: nn.Sequential(
            nn.ConvTranspose2d(4, 8, 3, 2, 1, 1, groups=2),
            nn.GroupNorm(2, 8),
            nn.SiLU(),
            nn.PixelShuffle(2),
            nn.Upsample(scale_factor=2),
            nn.ReflectionPad2d((1, 2, 0, 1)),
            nn.InstanceNorm2d(2, affine=True),
            nn.Upsample((9, 11), mode="bilinear"),
            nn.AvgPool2d(3, 2, 1),
        ),
        (4, 3, 2),
    ),
    "signal": (
        lambda: nn.Sequential(
            nn.Conv1d(2, 3, 4, padding="same", dilation=2),
            nn.ELU(),
            nn.MaxPool1d(2, dilation=2),
            nn.Conv1d(3, 2, 1, padding=2),
            nn.Linear(9, 2),
            nn.Flatten(),
        ),
        (2, 11),
    ),
    "volume": (
        lambda: nn.Sequential(
            nn.Conv3d(1, 2, 2), nn.LeakyReLU(0.3), nn.AvgPool3d(2, ceil_mode=True)
        ),
        (1, 4, 5, 6),
    ),
}


@pytest.mark.parametrize(
    "options",
    [
        {"opset_version": 11},
        {"opset_version": 20, "rows": 2},
        {"opset_version": 17, "dynamic_axes": {"x": {0: "rows"}}},
    ],
    ids=["one row", "two rows", "free"],
)
@pytest.mark.parametrize("name", MODULES)
def test_pytorch_exports_take_any_batch_and_export_again(from_torch, tmp_path, name, options):
    torch.manual_seed(0)
    module, shape = MODULES[name][0](), MODULES[name][1]
    module(torch.randn(8, *shape) + 1)  # Moves BatchNorm's statistics.
    model = from_onnx(from_torch(module.eval(), shape, **options))
    assert model.input_shape == (None, *shape)
    to_onnx(model, tmp_path / "again.onnx")
    for rows in (1, 5):
        expected = module(torch.tensor(x := normal(rows, *shape))).detach()
        close(model(x), expected)
        close(runtime(tmp_path / "again.onnx", x), expected)


def test_a_training_step_matches_pytorch(from_torch, backend):
    torch.manual_seed(0)
    module, x, y = Mixed(), normal(6, 3, 12, 10), np.arange(6) % 5
    module(torch.tensor(x) + 1)
    kept = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    model = from_onnx(from_torch(module, (3, 12, 10), rows=2, **kept))
    assert sum(w.numpy().size for w in model.trainable_weights) == sum(
        p.numel() for p in module.parameters()
    )
    model.set_weights(model.get_weights())
    norm = model.get_layer("batch_normalization").inner
    module.stem[1].running_mean[:] = torch.tensor(norm.moving_mean.numpy())
    module.stem[1].running_var[:] = torch.tensor(norm.moving_variance.numpy())
    model.compile(xpnet.optimizers.SGD(0.5), "sparse_categorical_crossentropy")
    model.fit(x, y, batch_size=6, verbose=0)
    nn.functional.nll_loss(module(torch.tensor(x)), torch.tensor(y)).backward()
    torch.optim.SGD(module.parameters(), 0.5).step()
    close(model.predict(x), module.eval()(torch.tensor(x)).detach())


def test_flatten_keeps_the_channels_first_order(write):
    channels_last = np.arange(6, dtype="float32").reshape(1, 1, 2, 3)
    text = "(float[1,3,1,2] x) => (float[1,6] y) { c = Conv(x, w)  y = Flatten(c) }"
    model = from_onnx(write(text, w=np.eye(3, dtype="float32")[..., None, None]))
    assert model.predict(channels_last.transpose(0, 3, 1, 2)).tolist() == [[0, 3, 1, 4, 2, 5]]


def test_the_transposes_of_a_keras_export_cancel(write):
    text = """(float[N,8,6,3] x) => (float[N,2] y) {
        a = Transpose<perm=[0,3,1,2]>(x)  b = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(a, w)
        c = BatchNormalization(b, s, s, s, s)  d = Transpose<perm=[0,2,3,1]>(c)  e = Mul(d, s)
        f = Relu(e)  g = Transpose<perm=[0,3,1,2]>(f)  h = MaxPool<kernel_shape=[2,2]>(g)
        i = Transpose<perm=[0,2,3,1]>(h)  j = Shape(i)  k = Cast<to=6>(j)  l = Slice(k, zero, one)
        m = Concat<axis=0>(l, rest)  n = Cast<to=7>(m)  o = Reshape(i, n)  p = MatMul(o, v)
        q = Add(p, bias)  y = Softmax(q) }"""
    weights = {"w": normal(4, 3, 3, 3), "s": abs(normal(4)), "v": normal(24, 2), "bias": normal(2)}
    path = write(text, 13, zero=[0], one=[1], rest=np.array([24], "int32"), **weights)
    model, x = from_onnx(path, learned={"s": False}), normal(3, 8, 6, 3)
    close(model.predict(x), runtime(path, x))
    graph = freeze(model, [model.inputs[0].spec(3, 0)]).graph
    assert Primitive.TRANSPOSE not in {node.op for node in graph.nodes()}
    assert [w.shape for w in model.trainable_weights] == [(3, 3, 3, 4), (4,), (4,), (24, 2), (2,)]


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, "y = Softmax(x)"),
        (7, 'y = Upsample<scales=[1.0,1.0,2.0,1.5], mode="linear">(x)'),
        (7, "a = Pad<pads=[0,0,1,0,0,1,0,2], value=3.0>(x)  y = Clip<min=-0.5>(a)"),
        (9, "a = Slice<starts=[1], ends=[-1], axes=[3]>(x)  y = ReduceMean<axes=[1]>(a)"),
        (9, "a, b = Split<axis=1, split=[1,2]>(x)  y = Unsqueeze<axes=[1]>(b)"),
        (10, "s = Constant<value=float[4]{1,1,0.6,2.5}>()  y = Resize(x, s)"),
        (11, "a = GlobalMaxPool(x)  y = LogSoftmax<axis=1>(a)"),
    ],
)
def test_older_opsets_keep_their_meaning(write, opset, body):
    path, x = write(f"(float[N,3,5,4] x) => (y) {{ {body} }}", opset), normal(2, 3, 5, 4)
    close(from_onnx(path)(x), runtime(path, x))


def test_padding_never_wins_a_dilated_max_pool(write):
    body = "y = MaxPool<kernel_shape=[2,2], dilations=[2,2], pads=[1,0,1,1]>(x)"
    path, x = write(f"(float[N,3,5,4] x) => (y) {{ {body} }}"), normal(2, 3, 5, 4) - 5
    close(from_onnx(path)(x), runtime(path, x))


def test_an_even_lrn_window_reaches_further_up_than_down(write):
    """ONNX Runtime takes only odd sizes. PyTorch's window is the mirror image of the standard's."""
    path = write("(float[N,6,2,2] x) => (y) { y = LRN<size=4, alpha=0.5>(x) }")
    x = normal(2, 6, 2, 2)
    close(from_onnx(path)(x), nn.LocalResponseNorm(4, alpha=0.5)(torch.tensor(x).flip(1)).flip(1))


def test_the_loss_sees_a_final_softmax_and_dropout_acts_only_in_training(write):
    text = (
        "(float[1,2] x) => (float[1,2] y) { a = MatMul(x, w)  d = Dropout(a, r)  y = Softmax(d) }"
    )
    path = write(text, w=np.eye(2, dtype="float32"), r=np.float32(0.25))
    model = from_onnx(path)
    model.compile("sgd", "sparse_categorical_crossentropy")
    assert model.evaluate(np.array([[200.0, 0]]), [1], verbose=0)["loss"] == pytest.approx(200)
    body, ones = from_onnx(path, outputs="d"), np.ones((4000, 2), "float32")
    assert (body(ones) == 1).all()
    assert (body(ones, training=True) == 0).mean() == pytest.approx(0.25, abs=0.02)


def test_several_inputs_and_outputs_keep_their_names_and_a_new_head_trains(write, tmp_path):
    text = """(float[1,2] a, int64[1] ids) => (y, z) {
        e = Gather(table, ids)  y = Concat<axis=1>(a, fixed, e)  z = Neg(a) }"""
    table, fixed = normal(4, 3), np.ones((1, 1), "float32")
    from_onnx(write(text, table=table, fixed=fixed), backend="numpy").save(tmp_path / "m.xpnet")
    model, a, ids = xpnet.load(tmp_path / "m.xpnet"), normal(3, 2), np.array([3, 0, -1])
    y, z = model.predict({"ids": ids, "a": a})
    close(y, np.hstack([a, np.ones((3, 1)), table[ids]]))
    close(z, -a)
    model.compile("sgd", {"y": "mse", "z": "mae"})

    body = from_onnx(write(text, table=table, fixed=fixed), outputs="e")
    tuned = xpnet.Sequential([xpnet.Input((), dtype="int64"), body, xpnet.layers.Dense(1)])
    tuned.compile("sgd", "mse")
    tuned.fit(ids, np.ones(3), verbose=0)
    assert (body.get_weights()[0] != table).any(axis=1).tolist() == [True, False, False, True]


def mlp():
    return neural_network.MLPClassifier((5,), max_iter=3, random_state=0)


X = np.column_stack([normal(40, 3), RNG.integers(0, 3, 40)]).astype("float32")
Y = np.arange(40) % 3
COLUMNS = [
    ("a", preprocessing.RobustScaler(), [0, 2]),
    ("b", preprocessing.OneHotEncoder(sparse_output=False), [3]),
]
ESTIMATORS = {
    "names": (
        make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler(), mlp()),
        np.array(["a", "b", "c"])[Y],
    ),
    "binary": (make_pipeline(preprocessing.MinMaxScaler(), decomposition.PCA(2), mlp()), Y % 2 * 7),
    "columns": (make_pipeline(compose.ColumnTransformer(COLUMNS), mlp()), Y),
    "labels": (mlp(), np.eye(3, dtype=int)[Y]),
    "logistic": (linear_model.LogisticRegression(), Y + 5),
    "logistic binary": (linear_model.LogisticRegression(), Y % 2),
    "linear": (
        make_pipeline(
            preprocessing.MinMaxScaler(),
            preprocessing.Normalizer("max"),
            linear_model.LinearRegression(),
        ),
        X[:, :2],
    ),
    "targets": (neural_network.MLPRegressor(max_iter=3), X[:, :2]),
    "regressor": (
        make_pipeline(preprocessing.Normalizer(), neural_network.MLPRegressor(max_iter=3)),
        X[:, 0],
    ),
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_scikit_learn_exports_predict_alike_and_train(tmp_path, name):
    estimator, y = ESTIMATORS[name]
    x = np.where(X > 2, np.nan, X) if name == "names" else X
    options = {"zipmap": False} if name == "labels" else None
    onnx.save(skl2onnx.to_onnx(estimator.fit(x, y), x[:1], options=options), tmp_path / "sk.onnx")
    model = from_onnx(tmp_path / "sk.onnx")
    if hasattr(estimator, "predict_proba"):
        close(model.predict(x), estimator.predict_proba(x))
        np.testing.assert_array_equal(model.predict_classes(x), estimator.predict(x))
        model.compile(
            "adam", "binary_crossentropy" if y.ndim > 1 else "sparse_categorical_crossentropy"
        )
    else:
        close(model(x), estimator.predict(x).reshape(len(x), -1))
        model.compile("adam", "mse")
        y = y + 1  # A linear regression starts at its best fit.
    losses = model.fit(x, y, epochs=2, batch_size=40, verbose=0).history["loss"]
    assert losses[1] < (1 - 1e-5) * losses[0]  # More than the order of the rows could explain.


@pytest.mark.parametrize(
    ("name", "shift", "scale", "accuracy"),
    [("mnist-cntk-winml", 0, 1, 0.987), ("mnist-pytorch-mlp", 0.1307 * 255, 0.3081 * 255, 0.912)],
)
def test_published_models_reach_their_accuracy(name, shift, scale, accuracy):
    mnist = load_or_skip("mnist")
    model = from_onnx(outside_file("models", f"{name}.onnx"))
    x = (mnist.x_test[:1000].reshape(-1, 1, 28, 28).astype("float32") - shift) / scale
    assert np.mean(model.predict(x).argmax(axis=1) == mnist.y_test[:1000]) == accuracy


def test_it_summarises_saves_and_loads_without_onnx(from_torch, tmp_path):
    model, lines = from_onnx(from_torch(Mixed().eval(), (3, 12, 10))), []
    model.get_layer("conv").trainable = False
    model.summary(print_fn=lines.append)
    assert "conv (Operator)" in lines[0] and "(None, 8, 6, 5)" in lines[0]
    assert "Non-trainable params: 224" in lines[0]
    model.save(tmp_path / "model.xpnet")
    script = """import sys; sys.modules["onnx"] = None
import numpy as np, xpnet
model = xpnet.load("model.xpnet")
assert not model.get_layer("conv").trainable
np.save("y.npy", model(np.load("x.npy")))"""
    np.save(tmp_path / "x.npy", x := normal(3, 3, 12, 10))
    environment = os.environ | {"PYTHONPATH": str(Path(xpnet.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), model(x))


def test_every_missing_operator_is_listed_and_outputs_can_stop_before_them(write):
    text = "(float[N,3] x) => (y) { a = Relu(x)  b = NonZero(a)  c = other.Relu(b)  y = Det(c) }"
    with pytest.raises(ModelFileError, match=r"not supported: Det, NonZero, other\.Relu\."):
        from_onnx(write(text))
    assert from_onnx(write(text), outputs="a")([[-1.0, 0, 2]]).tolist() == [[0, 0, 2]]
    with pytest.raises(ModelFileError, match="no tensor 'z'"):
        from_onnx(write(text), outputs="z")


@pytest.mark.parametrize(
    ("text", "opset", "message"),
    [
        ("(float[N,3] x) => (y) { y = Relu(x) }", 6, "opset 6"),
        ("(float[N,3] x) => (y) { y = Relu(z) }", 18, "'z' is used before"),
        ("(float[N,3] x) => (y) { y = Relu<alpha=1.0>(x) }", 18, "Relu with the attribute alpha"),
        ("(float[N,3] x) => (y) { y = Add(x) }", 18, "wrong number of inputs"),
        ("(float[N,3] x) => (y) { y = MatMul(x, x) }", 18, "cannot be multiplied"),
        ("(string[N,3] x) => (y) { y = Identity(x) }", 18, "element type STRING"),
        ("(int64[N,2] x) => (y) { y = Reshape(x, x) }", 18, "depends on the values"),
        ("(float[N,3] x) => (y) { y = Cast<to=16>(x) }", 18, "element type BFLOAT16"),
    ],
)
def test_a_graph_that_cannot_be_a_model_is_refused(write, text, opset, message):
    with pytest.raises(ModelFileError, match=message):
        from_onnx(write(text, opset))


def test_damaged_and_foreign_files_are_named(write, tmp_path):
    whole = write("(float[N,3] x) => (y) { y = MatMul(x, w) }", w=normal(3, 3)).read_bytes()
    cuts = [whole[:length] for length in range(0, len(whole) - 12, 5)]
    for content in (*cuts, b"a,b\n1,2\n", b"PK\x03\x04 and so on", b"\x89HDF\r\n"):
        (tmp_path / "bad.onnx").write_bytes(content)
        with pytest.raises(ModelFileError, match=r"bad\.onnx.*no ONNX model"):
            from_onnx(tmp_path / "bad.onnx")
    with pytest.raises(ModelFileError, match="NaN"):
        from_onnx(write("(float[N,3] x) => (y) { y = MatMul(x, w) }", w=normal(3, 3) * np.nan))
    with pytest.raises(FileNotFoundError):
        from_onnx(tmp_path / "absent.onnx")


def test_log_softmax_is_still_known_for_what_it_is(write, tmp_path):
    model = from_onnx(write("(float[N,2] x) => (float[N,2] y) { y = LogSoftmax(x) }"))
    x = np.float32([[0, -20], [3, 3]])
    np.testing.assert_allclose(model(x)[0], [-np.log1p(np.exp(-20)), -20], rtol=1e-6)
    close(model.predict_proba(x), [[1, 0], [0.5, 0.5]])
    close(
        xpnet.grad(lambda x: xpnet.array_namespace(x).sum(model(x)[:, 0]))(x), [[0, 0], [0.5, -0.5]]
    )
    to_onnx(model, tmp_path / "again.onnx")
    assert [node.op_type for node in onnx.load(tmp_path / "again.onnx").graph.node] == [
        "LogSoftmax"
    ]


def test_rows_that_pass_through_the_last_axis_export_again(write, tmp_path):
    nodes = "a = Transpose<perm=[2,1,0]>(x) b = GatherND(a, at) y = Transpose(b)"
    path = write(f"(float[1,2,3] x) => (float[1,2] y) {{ {nodes} }}", at=[[2, 0], [0, -1]])
    to_onnx(from_onnx(path), tmp_path / "again.onnx")
    for x in (normal(1, 2, 3), normal(4, 2, 3)):
        close(runtime(tmp_path / "again.onnx", x), x[:, [0, 1], [2, 0]])


def test_an_if_runs_only_the_branch_that_a_constant_or_a_shape_chooses(write, tmp_path):
    text = """(float[N,3,T] x) => (y) {
        n = Shape<start=2>(x)  single = Equal(n, one)
        a = If(single) <then_branch = t () => (p) { p = Squeeze(x, two) },
                        else_branch = e () => (p) { q = MatMul(w, x)
                                                    p = ReduceMax<keepdims=0>(q, two) }>
        y = If(never) <then_branch = t () => (p) { p = Det(a) },
                       else_branch = e () => (p) { p = MatMul(a, w) }> }"""
    path = write(text, one=[1], two=[2], never=False, w=(w := normal(3, 3)))
    from_onnx(path).save(tmp_path / "m.xpnet")
    model, x = xpnet.load(tmp_path / "m.xpnet"), normal(2, 3, 4)
    close(model.predict(x), (w @ x).max(axis=2) @ w)
    close(model.predict(x[..., :1]), x[..., 0] @ w)


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_scattering_with_repeated_indices_agrees_and_has_gradients(write, reduction):
    body = f'u = Mul(x, x)  y = ScatterElements<axis=1, reduction="{reduction}">(x, at, u)'
    path = write(f"(float[N,5] x, int64[N,5] at) => (y) {{ {body} }}")
    model, x, at, dy = from_onnx(path), normal(3, 5), RNG.integers(-2, 2, (3, 5)), normal(3, 5)
    assert model.input_shape == [(None, 5), (None, 5)]
    close(model([x, at]), runtime(path, x, at))
    found = xpnet.grad(lambda x: xpnet.array_namespace(x).sum(model([x, at]) * dy))(x)
    step = 1e-3 * normal(3, 5)
    change = np.sum((runtime(path, x + step, at) - runtime(path, x - step, at)) * dy) / 2
    assert np.sum(found * step) == pytest.approx(change, 0.01)
