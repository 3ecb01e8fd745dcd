"""RNN, GRU, LSTM and Scan are imported as ONNX Runtime runs them, and train as in PyTorch."""

import math
import warnings

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import xpnet
from onnx_files import Function, close, exported, normal, runtime
from xpnet.errors import ModelFileError
from xpnet.graph.tracing import leaves
from xpnet.interop import from_onnx, to_onnx

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
BOTH = 'direction="bidirectional"'


def agree(path, model, *xs):
    session = onnxruntime.InferenceSession(path)
    expected = session.run(None, {p.name: x for p, x in zip(session.get_inputs(), xs, strict=True)})
    found = leaves(model(list(xs) if len(xs) > 1 else xs[0]))
    for a, b in zip(found, expected, strict=True):
        close(a, b)


def recurrent(write, op, settings, rows="N", **changed):
    """Write one operator with all its inputs and outputs, between transposes to a batch first."""
    sides, width, lstm = 2 if BOTH in settings else 1, 2 * GATES[op], op == "LSTM"
    constants = {"w": normal(sides, width, 3), "r": normal(sides, width, 2)}
    constants |= {"b": normal(sides, 2 * width), **({"p": normal(sides, 6)} if lstm else {})}
    return write(
        f"""(float[{rows}, T, 3] x, int32[{rows}] n, float[{rows}, {sides}, 2] s)
        => (y, h {", c" * lstm}) {{
            xt = Transpose<perm=[1, 0, 2]>(x)
            h0 = Transpose<perm=[1, 0, 2]>(s)
            c0 = Cos(h0)
            yt, ht {", ct" * lstm} = {op}<hidden_size=2, {settings}>(
                xt, w, r, b, n, h0 {", c0, p" * lstm})
            y = Transpose<perm=[2, 0, 1, 3]>(yt)
            h = Transpose<perm=[1, 0, 2]>(ht)
            {"c = Transpose<perm=[1, 0, 2]>(ct)" * lstm}
        }}""",
        **constants | changed,
    )


@pytest.mark.parametrize(
    ("op", "settings"),
    [
        ("RNN", 'direction="reverse", clip=0.7, activations=["Softplus"]'),
        ("RNN", f'{BOTH}, activations=["ScaledTanh", "Affine"], activation_alpha=[0.7, 0.3], '
                "activation_beta=[1.5, 0.1]"),
        ("GRU", f"{BOTH}, clip=0.9"),
        ("GRU", 'linear_before_reset=1, activations=["HardSigmoid", "Elu"]'),
        ("LSTM", f"{BOTH}, clip=0.6"),
        ("LSTM", 'input_forget=1, activations=["Sigmoid", "LeakyRelu", "Softsign"], '
                 "activation_alpha=[0.3]"),
    ],
)  # fmt: skip
def test_every_input_output_and_attribute_acts_as_in_onnx_runtime(write, op, settings):
    model = from_onnx(path := recurrent(write, op, settings))
    assert not model.whole
    states = normal(4, *model.inputs[2].shape[1:])
    agree(path, model, normal(4, 5, 3), np.int32([5, 2, 0, 1]), states)


@pytest.mark.parametrize(
    ("settings", "changed", "message"),
    [
        ('direction="sideways"', {}, "sideways"),
        ('activations=["Sigmoid", "Tanh", "Odd"]', {}, "'Odd' is not supported"),
        ('activations=["Tanh"]', {}, "needs 3 activations"),
        ("clip=1.0", {"b": normal(1, 8)}, r"B has shape \(1, 8\), and needs \(1, 16\)"),
        ("clip=1.0", {"p": normal(1, 3)}, r"P has shape \(1, 3\)"),
    ],
)
def test_a_malformed_recurrent_operator_is_refused(write, settings, changed, message):
    with pytest.raises(ModelFileError, match=message):
        from_onnx(recurrent(write, "LSTM", settings, **changed))


def stacked(m, x):
    y, (h, c) = m.lstm(x)
    return m.head(torch.cat([m.gru(y)[1][-1], m.rnn(y.transpose(0, 1))[0][-1], h[-1], c[0]], 1))


def torch_net():
    torch.manual_seed(0)
    lstm = nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True)
    gru, rnn = nn.GRU(6, 3, batch_first=True), nn.RNN(6, 3, nonlinearity="relu", bias=False)
    return Function(stacked, lstm=lstm, gru=gru, rnn=rnn, head=nn.Linear(12, 3)).eval()


def size(model):
    return sum(math.prod(weight.shape) for weight in model.trainable_weights)


@pytest.mark.parametrize(
    ("rows", "length", "options"),
    [
        (1, 5, {"do_constant_folding": False}),
        (2, 5, {}),
        (2, 7, {"dynamic_axes": {"x": {0: "rows", 1: "steps"}}}),
    ],
    ids=["one", "fixed", "free"],
)
def test_pytorchs_layers_train_as_there_and_are_saved(tmp_path, rows, length, options):
    module, x, y = torch_net(), normal(5, length, 4), normal(5, 3)
    with warnings.catch_warnings(action="error"):
        model = from_onnx(exported(module, normal(rows, 5, 4), tmp_path, **options))
    assert size(model) == sum(p.numel() for p in module.parameters())
    model.compile(xpnet.optimizers.SGD(0.3), "mse", jit=not options)
    model.fit(x, y, batch_size=3, shuffle=False, verbose=0)
    for part in (slice(3), slice(3, None)):
        module.zero_grad()
        nn.functional.mse_loss(module(torch.tensor(x[part])), torch.tensor(y[part])).backward()
        torch.optim.SGD(module.parameters(), 0.3).step()
    close(model.predict(x), expected := module(torch.tensor(x)).detach())
    model.save(tmp_path / "tuned.xpnet")
    close(xpnet.load(tmp_path / "tuned.xpnet")(x), expected)
    if length == 7:
        to_onnx(model, tmp_path / "again.onnx")
        close(runtime(tmp_path / "again.onnx", x), expected)


def test_the_dynamo_exporters_reordered_gates_are_still_the_parameters(tmp_path):
    gru = nn.GRU(4, 3, batch_first=True, bidirectional=True)
    for name, parameter in gru.named_parameters():
        if "bias" in name:
            nn.init.zeros_(parameter)  # Alike for two directions, as if for the batch's two rows.
    module, x = Function(lambda m, x: m.gru(x)[0], gru=gru).eval(), normal(3, 5, 4)
    path = exported(module, x[:2], tmp_path, dynamo=True)
    with warnings.catch_warnings(action="error"):
        model = from_onnx(path)
    assert size(model) == sum(p.numel() for p in module.parameters())
    close(model(x), module(torch.tensor(x)).detach())


def test_steps_along_the_first_axis_are_not_split_into_batches(tmp_path):
    module, x = Function(lambda m, x: m.lstm(x)[0], lstm=nn.LSTM(4, 3)), normal(7, 2, 4)
    path = exported(module, x, tmp_path, dynamic_axes={"x": {0: "steps"}})
    model = from_onnx(path)
    assert "'lstm' does not treat each row" in model.whole
    close(model.predict(x, batch_size=3), module(torch.tensor(x)).detach())


SCAN = """(float[{rows}, 4, 3] x) => (float[{rows}, 3] last, float[{rows}, 3, 4] y) {{
    first = ReduceMax<keepdims=0>(x, one)
    zeros = Shape(first)
    start = ConstantOfShape(zeros)
    last, count, y = Scan<
        num_scan_inputs=3, scan_input_axes=[1, -2, 0], scan_input_directions=[0, 1, 1],
        scan_output_axes=[-1], scan_output_directions=[1],
        body=step (h, n, a, b, t)
        => (new, more, out) {{
            product = MatMul(h, w)
            inner = Scan<num_scan_inputs=1, body=again (g, row) => (next) {{
                scaled = Mul(g, row)
                next = Add(scaled, first)
            }}>(product, w)
            ab = Sub(a, b)
            total = Sum(inner, ab, t)
            new = Tanh(total)
            more = Add(n, n)
            {last}
        }}
    >(start, half, x, x, table)
}}"""
SCAN_LEARNED = {"w": True, "table": False, "half": False}


def scanning(write, rows="N", last="out = Mul(new, n)"):
    constants = {"w": normal(3, 3) / 2, "table": normal(4, 3), "half": np.float32(0.5)}
    return write(SCAN.format(rows=rows, last=last), one=[1], **constants)


@pytest.mark.parametrize("rows", [1, 3, "N"])
def test_a_scan_with_axes_directions_and_an_inner_scan(write, tmp_path, rows):
    model = from_onnx(path := scanning(write, rows), learned=SCAN_LEARNED)
    assert not model.whole
    x = normal(5 if rows == "N" else rows, 4, 3)
    agree(path, model, x)
    (w,) = model.trainable_weights
    before = w.numpy()
    model.compile(xpnet.optimizers.SGD(0.1), "mse", jit=False)
    model.fit(x, [normal(len(x), 3), normal(len(x), 3, 4)], verbose=0)
    assert np.all(w.numpy() != before)
    model.save(tmp_path / "scan.xpnet")
    close(xpnet.load(tmp_path / "scan.xpnet")(x)[1], model(x)[1])


def test_rows_that_meet_inside_a_scan_are_run_whole(write, tmp_path):
    path = scanning(write, last="out = Softmax<axis=0>(new)")
    model = from_onnx(path, learned=SCAN_LEARNED)
    assert "'softmax' does not treat each row" in model.whole
    agree(path, model, x := normal(5, 4, 3))
    to_onnx(model, tmp_path / "again.onnx", input_shape=x.shape)
    agree(tmp_path / "again.onnx", model, x)


def test_a_scan_that_gives_each_row_its_own_constant_is_run_whole(write):
    text = """(float[2, 3] x) => (float[2, 3] y) { y = Scan<num_scan_inputs=1,
        body=step (a, b) => (c) { c = Mul(a, b) }>(x, table) }"""
    model = from_onnx(path := write(text, table=normal(4, 2, 3)), learned={"table": False})
    assert model.whole
    agree(path, model, normal(2, 3))


def test_what_a_scan_cannot_hold_is_refused(write):
    with pytest.raises(ModelFileError, match="Dropout inside a Scan"):
        from_onnx(scanning(write, last="out = Dropout(new)"))
    growing = """(float[N, 4, 3] x) => (float[N] y) { y = Scan<num_scan_inputs=1,
        body=step (a, b) => (c) { c = Concat<axis=0>(a, a) }>(x, x) }"""
    with pytest.raises(ModelFileError, match="body takes the states"):
        from_onnx(write(growing))


@pytest.mark.parametrize("loop", ["RNN", "Scan"])
def test_a_small_file_cannot_keep_the_import_looping(write, loop):
    steps = {
        "RNN": '"", h = RNN<hidden_size=1>(long, w, w)',
        "Scan": "h = Scan<num_scan_inputs=1, body=step (a, b) => (c) { c = Add(a, b) }>(w, long)",
    }
    path = write(
        f"""(float[N, 1, 1] x) => (float[N, 1, 1] y) {{
            long = Expand(w, shape)
            {steps[loop]}
            y = Add(x, h)
        }}""",
        w=np.ones((1, 1, 1), "float32"),
        shape=[2**22, 1, 1],
    )
    try:
        reason = from_onnx(path, learned={"w": False}).whole
    except ModelFileError as error:
        reason = str(error)
    assert "4,194,304 steps" in reason


def test_a_small_file_cannot_ask_for_many_large_steps(write):
    text = """(float[N, 1] x) => (float[N, 1] y) {
        wide = Expand(w, size)
        long = Expand(w, steps)
        h = Scan<num_scan_inputs=1, body=step (a, b) => (c) { c = Neg(a) }>(wide, long)
        top = ReduceMax(h)
        y = Add(x, top)
    }"""
    path = write(text, w=np.ones(1, "float32"), size=[2**18], steps=[2**13])
    assert "8,192 steps of a loop, on up to 262,144" in from_onnx(path, learned={"w": False}).whole


@pytest.mark.parametrize(
    ("step", "whole"),
    [
        ("next = Add(h, rows) out = Mul(a, h)", True),
        ("next = Add(h, h) least = Min(h, rows) out = Mul(a, least)", True),
        ("next = Add(h, h) i = Cast<to=7>(h) row = Gather(a, i) out = Add(a, row)", True),
        ("next = Scan<num_scan_inputs=1, body=again (g, b) => (c) { c = Add(g, rows) }>(h, one) "
         "out = Mul(a, h)", True),
        ("next = Scan<num_scan_inputs=1, body=again (g, b) => (c) { c = Add(g, b) }>(h, one) "
         "out = Mul(a, h)", False),
    ],
    ids=["counted", "bounded", "picked", "counted_inside", "apart"],
)  # fmt: skip
def test_a_state_without_rows_may_still_tie_them_together(write, step, whole):
    text = f"""(float[N, 3, 2] x) => (float[N, 3, 2] y) {{
        count = Shape<end=1>(x)
        rows = Cast<to=1>(count)
        last, y = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[1],
            body=step (h, a) => (next, out) {{ {step} }}>(one, x)
    }}"""
    model = from_onnx(path := write(text, one=np.ones(1, "float32")), learned={"one": False})
    assert bool(model.whole) == whole
    close(model.predict(x := normal(6, 3, 2), batch_size=3), runtime(path, x))
