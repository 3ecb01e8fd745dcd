"""Files for one batch size take any number of rows, and files without a batch are run whole."""

import numpy as np
import pytest
import torch
from torch import nn

import xpnet
from onnx_files import RNG, Function, close, exported, normal, runtime
from xpnet.errors import ModelFileError, ShapeError, TraceError
from xpnet.interop import from_onnx, to_onnx
from xpnet.storage import rebuilding


class Encoder(nn.Module):
    """Attention folds the rows into other axes. A class token is expanded to the batch."""

    def __init__(self):
        super().__init__()
        self.token = nn.Parameter(torch.randn(1, 1, 8))
        self.layer = nn.TransformerEncoderLayer(8, 2, 12, 0.0, batch_first=True)

    def forward(self, x):
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], dim=1)
        return torch.softmax(self.layer(x)[:, 0], dim=-1)


def of_torch(module, x):
    return module(torch.as_tensor(x)).detach().numpy()


@pytest.mark.parametrize(("rows", "dynamo"), [(1, False), (2, False), (6, False), (2, True)])
def test_attention_for_a_fixed_batch_takes_any_number_of_rows(tmp_path, rows, dynamo):
    torch.manual_seed(0)
    module, x, y = Encoder().eval(), normal(7, 5, 8), np.arange(7)
    from_onnx(exported(module, x[:rows], tmp_path, dynamo)).save(tmp_path / "m.xpnet")
    model = xpnet.load(tmp_path / "m.xpnet")
    assert model.input_shape == (None, 5, 8)
    assert model.count_params() == sum(p.numel() for p in module.parameters())
    to_onnx(model, tmp_path / "again.onnx")
    for part in (x[:1], x):
        close(model(part), of_torch(module, part))
        close(runtime(tmp_path / "again.onnx", part), of_torch(module, part))
    model.compile(xpnet.optimizers.SGD(0.5), "sparse_categorical_crossentropy", jit=rows == 1)
    model.fit(x, y, verbose=0)
    nn.functional.nll_loss(module(torch.tensor(x)).log(), torch.tensor(y)).backward()
    torch.optim.SGD(module.parameters(), 0.5).step()
    close(model.predict(x), of_torch(module, x))


ONE_ROW = {
    "a sum over the batch": "s = ReduceSum(x, zero)  y = Mul(x, s)",
    "rows joined and cut": "a = Concat<axis=0>(x, x, x)  b = Exp(a)  y = Slice(b, one, two, zero)",
    "padded rows": "a = Pad(x, pads)  b = Softmax<axis=0>(a)  y = Slice(b, one, two, zero)",
    "a product of two": "a = Squeeze(x, zero)  t = Transpose(a)  p = MatMul(t, a) "
    " y = Unsqueeze(p, zero)",
    "own indices": "a = Squeeze(x, zero)  i = ArgMax<axis=0>(a)  y = Gather(a, i)",
    "a shared table": "a = Squeeze(x, zero)  i = ArgMax<axis=0>(a)  y = Gather(table, i)",
    "shared indices": "a = Squeeze(x, zero)  y = Gather(a, at)",
    "own kernels": "k = Transpose<perm=[1,0,2]>(x)  a = Reshape(x, line)  y = Conv(a, k)",
    "own transposed kernels": "k = Transpose<perm=[1,0,2]>(x)  y = ConvTranspose(x, k)",
    "added in place": "i = ArgMin<axis=1>(x)  v = Slice(x, one, two, one) "
    ' y = ScatterElements<axis=1, reduction="add">(x, i, v)',
    "replaced in place": "v, i = TopK(x, two)  n = Neg(v)  y = ScatterElements<axis=2>(x, i, n)",
    "a branch for each": "s = ReduceSum<keepdims=0>(x)  c = Less(s, nought) "
    " y = If(c) <then_branch = a () => (float p) { p = Neg(x) },"
    " else_branch = b () => (float p) { p = Exp(x) }>",
}


@pytest.mark.parametrize("name", ONE_ROW)
def test_each_row_gets_what_a_file_for_one_row_says(write, name):
    constants = {"zero": [0], "one": [1], "two": [2], "pads": [1, 0, 0, 2, 0, 0], "at": [[2, 0]]}
    constants |= {"table": normal(3, 2), "line": [1, 1, 12], "nought": np.float32(0)}
    text = f"(float[1,3,4] x) => (y) {{ {ONE_ROW[name].replace('float p', 'p')} }}"
    path, x = write(text, **constants), normal(6, 3, 4)
    close(from_onnx(path)(x), np.concatenate([runtime(path, row[None]) for row in x]))


@pytest.mark.parametrize("rows", ["N", "3"])
@pytest.mark.parametrize(
    "body",
    [
        "a = Concat<axis=0>(x, x)  b = Exp(a)  c, d = Split<num_outputs=2>(b)  y = Add(c, d)",
        "t = Transpose(x)  p = MatMul(w, t)  y = Transpose(p)",
        "s = Shape<end=1>(x)  n = Squeeze(s)  r = Range(nought, n, unit)  c = Unsqueeze(r, one) "
        " i = Expand(one, s)  j = Unsqueeze(i, one)  k = Concat<axis=1>(c, j)  y = GatherND(x, k)",
    ],
    ids=["twins", "on the right", "counted"],
)
def test_rows_that_move_about_but_never_meet_are_still_rows(write, rows, body):
    constants = {"w": normal(4, 4), "one": [1], "nought": 0, "unit": 1}
    model = from_onnx(write(f"(float[{rows},4] x) => (y) {{ {body} }}", **constants))
    free, x = write(f"(float[N,4] x) => (y) {{ {body} }}", **constants), normal(5, 4)
    assert model.input_shape == (None, 4)
    close(model(x), runtime(free, x))


MIXING = {
    "softmax": "y = Softmax<axis=0>(x)",
    "running sum": "y = CumSum(x, nought)",
    "reversed": "y = Slice(x, last, before, zero, last)",
    "scrambled": "a = Reshape(x, wide)  y = Transpose(a)",
    "positions": "n = Shape<end=1>(x)  p = Slice(embedding, zero, n, zero)  y = Add(x, p)",
    "looked up": "s = Shape<end=1>(x)  n = Squeeze(s)  r = Range(nought, n, unit) "
    " p = Gather(embedding, r)  y = Add(x, p)",
    "counted": "n = Shape<end=1>(x)  f = Cast<to=1>(n)  y = Div(x, f)",
    "summed": "y = ReduceSum<keepdims=0>(x)",
}


@pytest.mark.parametrize("rows", ["N", "70"])
@pytest.mark.parametrize("name", MIXING)
def test_rows_that_meet_are_neither_split_nor_padded(write, rows, name):
    constants = {
        "zero": [0],
        "last": [-1],
        "before": [-999],
        "wide": [4, -1],
        "nought": 0,
        "unit": 1,
    }
    text = f"(float[{rows},4] x) => (y) {{ {MIXING[name]} }}"
    path, x = write(text, embedding=normal(80, 4), **constants), normal(70, 4)
    close(from_onnx(path).predict(x, batch_size=16), runtime(path, x))


@pytest.mark.parametrize("axes", [{}, {1: "batch"}, {0: "tokens"}, {0: "tokens", 1: "batch"}])
def test_tokens_on_the_first_axis_are_run_as_the_file_says(tmp_path, axes):
    class Tokens(nn.Module):
        def __init__(self):
            super().__init__()
            self.mix = nn.Linear(8, 8)

        def forward(self, x):
            scores = torch.einsum("tbd,sbd->bts", self.mix(x), x).softmax(-1)
            return torch.einsum("bts,sbd->tbd", scores, x)

    torch.manual_seed(0)
    layer = Tokens() if 0 in axes else nn.TransformerEncoderLayer(8, 2, 12, 0.0)
    module, x, y = nn.Sequential(layer).eval(), normal(40, 2, 8), normal(40, 2, 8)
    from_onnx(exported(module, x, tmp_path, dynamic_axes={"x": axes})).save(tmp_path / "m.xpnet")
    model, expected = xpnet.load(tmp_path / "m.xpnet"), of_torch(module, x)
    close(model(x), expected)
    to_onnx(model, tmp_path / "again.onnx", input_shape=x.shape)
    close(runtime(tmp_path / "again.onnx", x), expected)
    weigh = lambda x: xpnet.array_namespace(x).sum(model(x) * y)  # noqa: E731
    tensor = torch.tensor(x, requires_grad=True)
    close(xpnet.grad(weigh)(x), torch.autograd.grad(module(tensor), tensor, torch.tensor(y))[0])
    close(model.predict(np.stack([y, x, y]))[1], expected)
    model.compile(xpnet.optimizers.SGD(0.5), "mse", jit=False)
    loss = nn.functional.mse_loss(module(torch.tensor(x)), torch.tensor(y))
    assert model.evaluate(x, y, batch_size=8)["loss"] == pytest.approx(loss.item(), 1e-5)
    with pytest.warns(UserWarning, match="batch_size=8 has no effect"):
        history = model.fit(x, y, batch_size=8, validation_data=(y, x), verbose=0).history
    loss.backward()
    torch.optim.SGD(module.parameters(), 0.5).step()
    close(model.predict(x), of_torch(module, x))
    assert history["val_loss"] == [pytest.approx(np.mean((of_torch(module, y) - x) ** 2), 1e-4)]


def test_a_piece_of_a_whole_input_is_refused_by_name(write):
    model = from_onnx(write("(float[6,4] x) => (y) { y = Softmax<axis=0>(x) }"))
    cause = r"split into rows: its operator 'softmax'.*\(6, 4\) only whole"
    with pytest.raises(ShapeError, match=cause):
        model.predict(normal(5, 4))
    with pytest.raises(ShapeError, match=cause):
        xpnet.Sequential([xpnet.Input((4,)), model, xpnet.layers.Dense(1)])

    free, x = from_onnx(write("(float[N,M] x) => (y) { y = Softmax<axis=0>(x) }")), normal(5, 4)
    with pytest.raises(ShapeError, match="only whole"):
        free.predict(iter([x, x]))
    with pytest.raises(ShapeError, match="only whole"):
        xpnet.Sequential([xpnet.Input((4,)), free]).predict(x)


def test_inputs_without_common_rows_keep_their_shapes(write):
    path = write("(float[2,3] a, float[3,N] b, float c) => (y) { p = MatMul(a, b)  y = Mul(p, c) }")
    a, b = normal(2, 3), normal(3, 5)
    close(from_onnx(path).predict({"a": a, "b": b, "c": 2.0}), 2 * a @ b)


def test_batch_norm_in_a_file_for_one_row_trains_on_the_whole_batch(write):
    text = "(float[1,3,2] x) => (y) { y = BatchNormalization<epsilon=1e-9>(x, one, nil, nil, one) }"
    model = from_onnx(write(text, one=np.ones(3, "float32"), nil=np.zeros(3, "float32")))
    x = normal(5, 3, 2)
    standard = (x - x.mean((0, 2), keepdims=True)) / x.std((0, 2), keepdims=True)
    close(model(x, training=True), standard)


@pytest.mark.parametrize("positions", [10, 100, 512])
@pytest.mark.parametrize(
    "body",
    [
        "n = Shape<start=1>(ids)  p = Slice(embedding, zero, n, zero)",
        "s = Shape<start=1>(ids)  n = Squeeze(s)  r = Range(nought, n, unit) "
        " p = Gather(embedding, r)",
    ],
    ids=["cut", "looked up"],
)
def test_a_free_length_runs_up_to_the_end_of_its_position_table(write, positions, body):
    words, table = normal(9, 4), normal(positions, 4)
    text = f"(int64[B,T] ids) => (y) {{ {body}  w = Gather(words, ids)  y = Add(w, p) }}"
    body = from_onnx(write(text, words=words, embedding=table, zero=[0], nought=0, unit=1))
    assert (body.output_shape, body.count_params()) == ((None, None, 4), words.size + table.size)
    pooled = xpnet.layers.GlobalAveragePooling1D()
    model = xpnet.Sequential([xpnet.Input((None,), dtype="int64"), body, pooled])
    for length in (1, positions):
        ids = RNG.integers(9, size=(3, length))
        close(model(ids), (words[ids] + table[:length]).mean(axis=1))
    with pytest.raises(ShapeError, match=str(positions)):
        body.predict(np.zeros((2, positions + 1), int))


@pytest.mark.parametrize("rows", ["1", "N"])
def test_squeezing_every_axis_leaves_the_rows(write, rows):
    model = from_onnx(write(f"(float[{rows},3,1] x) => (y) {{ y = Squeeze(x) }}"))
    for x in (normal(1, 3, 1), normal(4, 3, 1)):
        close(model(x), x[..., 0])


@pytest.mark.parametrize("batch_first", [False, True])
def test_a_free_length_that_the_exporter_has_written_down_is_fixed(tmp_path, batch_first):
    module = nn.Sequential(nn.TransformerEncoderLayer(8, 2, 12, batch_first=batch_first)).eval()
    example, x = (normal(n, 37, 8) if batch_first else normal(37, n, 8) for n in (2, 5))
    model = from_onnx(exported(module, example, tmp_path, dynamic_axes={"x": {0: "a", 1: "b"}}))
    assert model.input_shape == ((None, 37, 8) if batch_first else (None, 37, None, 8))
    close(model(x), of_torch(module, x))


def test_a_saved_model_that_cuts_a_whole_input_into_rows_opens_but_does_not_predict(tmp_path):
    """Release 0.1.0 let such a model be made, as loading still does."""
    module = nn.Sequential(nn.TransformerEncoderLayer(8, 2, 12)).eval()
    inner = from_onnx(exported(module, x := normal(11, 2, 8), tmp_path))
    with rebuilding.within(rebuilding.Allowance(2**30, 10**6)):
        outer = xpnet.Sequential([xpnet.Input((2, 8), name="x"), inner], name="outer")
    outer.save(tmp_path / "outer.xpnet")
    loaded = xpnet.load(tmp_path / "outer.xpnet")
    close(loaded.layers[0].predict(x), of_torch(module, x))
    with pytest.raises(ShapeError, match="cannot be split into rows"):
        loaded.predict(x)


COUNT = "s = Shape<end=1>(x)  n = Squeeze(s)  r = Range(nought, n, unit) "
RARE = "e = Equal(x, rare)  i = Cast<to=7>(e) "
THROUGH_INDICES = {
    "positions of one id": f"{COUNT} {RARE} d = Mul(r, i)  y = Gather(table, d)",
    "late positions": f"{COUNT} b = Div(r, hundred)  d = Add(b, x)  y = Gather(table, d)",
    "the id before": f"{COUNT} b = Sub(r, unit)  p = Gather(x, b)  d = Div(p, four) "
    " y = Gather(table, d)",
    "a rare id before": f"{COUNT} {RARE} b = Sub(r, unit)  p = Gather(i, b)  y = Gather(table, p)",
    "late neighbours": f"{COUNT} a = Min(r, four)  z = Mul(x, nought)  b = Add(a, z) "
    " p = Gather(x, b)  y = Gather(table, p)",
    "a count in own indices": f"{COUNT} w = Gather(table, x)  f = Reshape(w, flat) "
    " o = Min(x, unit)  a = Mul(r, four)  b = Add(a, o)  c = Div(n, hundred)  k = Min(c, unit) "
    " e = Add(b, k)  y = Gather(f, e)",
    "a running count": f"{RARE} c = CumSum(i, nought)  y = Gather(table, c)",
    "neighbours": "w = Gather(table, x)  g = Gather(w, x)  u = Greater(g, two)  y = Cast<to=1>(u)",
    "sorted": f"{COUNT} w = Gather(table, x)  y, at = TopK<axis=0>(w, s)",
    "positions given out": f"{COUNT} {RARE} y = Mul(r, i)",
    "a count in the ids": f"{COUNT} b = Div(n, hundred)  d = Add(b, x)  y = Gather(table, d)",
    "a far diagonal": "w = Gather(table, x)  y = Trilu(w, far)",
    "the last rows": "w = Gather(table, x)  y = Slice(w, start, end)",
    "a long branch": f"{COUNT} w = Gather(table, x)  c = Greater(n, hundred)  y = If(c) "
    " <then_branch = a () => (p) { p = Neg(w) }, else_branch = b () => (p) { p = Exp(w) }>",
    "a large divisor": f"{COUNT} w = Gather(table, x)  m = Max(n, hundred)  f = Cast<to=1>(m) "
    " y = Div(w, f)",
}


@pytest.mark.parametrize("name", THROUGH_INDICES)
def test_rows_that_meet_only_for_some_ids_or_in_long_inputs_are_run_whole(write, name):
    numbers = {"nought": 0, "unit": 1, "four": 4, "hundred": 100, "far": -64, "flat": [-1]}
    path = write(
        f"(int64[N] x) => (y) {{ {THROUGH_INDICES[name]} }}",
        rare=10**7, table=normal(5000, 4), two=np.float32(2), start=[-128], end=[2**62], **numbers,
    )  # fmt: skip
    model, x = from_onnx(path), RNG.integers(20, size=300)
    assert model.whole
    close(model.predict(x), runtime(path, x))


def with_a_token_replaced(_, x):
    y = x.clone()
    y[:, 2] = x[:, 0].exp()
    return y


OWN_PICKS = {
    "the best token": lambda _, x: x[torch.arange(x.shape[0]), x[..., 0].argmax(-1)],
    "the best features": lambda _, x: x.scatter(-1, x.topk(2).indices, x[..., :2].exp()),
    "a token replaced": with_a_token_replaced,
}


@pytest.mark.parametrize("name", OWN_PICKS)
def test_rows_that_pick_among_their_own_values_are_still_rows(tmp_path, name):
    module, x = Function(OWN_PICKS[name]), normal(7, 5, 4)
    model = from_onnx(exported(module, x[:2], tmp_path, dynamic_axes={"x": {0: "n"}}))
    assert model.whole == ""
    close(model(x), of_torch(module, x))


def test_a_free_first_axis_stays_free_beside_a_fixed_one(write):
    path = write("(float[N,4] x, float[1] t) => (y) { a = Div(x, t)  y = Softmax<axis=0>(a) }")
    x, temperature = normal(7, 4), np.float32([2])
    close(from_onnx(path).predict([x, temperature]), runtime(path, x, temperature))


@pytest.mark.parametrize("patch", [5, 14, 160])
def test_a_free_length_that_is_cut_into_patches_stays_free(tmp_path, patch):
    def pooled(_, x):
        rows, height, width = x.shape
        return x.reshape(rows, height // patch, patch, width // patch, patch).amax((2, 4)).sum(1)

    module, axes = Function(pooled), {"x": {0: "n", 1: "h", 2: "w"}}
    path = exported(module, normal(2, patch, 2 * patch), tmp_path, dynamic_axes=axes)
    from_onnx(path).save(tmp_path / "m.xpnet")
    model = xpnet.Sequential([xpnet.Input((None, None)), xpnet.load(tmp_path / "m.xpnet")])
    for x in (normal(3, patch, patch), normal(1, 2 * patch, 3 * patch)):
        close(model(x), of_torch(module, x))
    with pytest.raises(ShapeError, match=f"multiples of {patch}"):
        model(normal(1, patch, patch + 1))


def test_fit_says_why_it_does_not_split_and_batched_makes_it(write):
    text = "(float[N,4] x) => (y) { a = MatMul(x, w)  m = ReduceMax(a)  y = Sub(a, m) }"
    path, x = write(text, w=(w := normal(4, 4))), normal(40, 4)
    (model := from_onnx(path)).compile("sgd", "mse", jit=False)
    with pytest.raises(ValueError, match=r"validation_split.*'reduce_max'.*batched=True"):
        model.fit(x, x, validation_split=0.1)
    with pytest.warns(UserWarning, match="one step, and batch_size=32 has no effect"):
        model.fit(x, x, verbose=0)
    (model := from_onnx(path, batched=True)).compile("sgd", "mse", jit=False)
    close(model.predict(x, batch_size=8)[:8], x[:8] @ w - (x[:8] @ w).max())
    model.fit(x, x, batch_size=8, verbose=0)
    assert model.optimizer.iterations == 5
    with pytest.raises(ModelFileError, match="needs a free first axis"):
        from_onnx(write(text.replace("N,", "2,"), w=w), batched=True)


def test_a_parameter_that_was_repeated_on_a_later_axis_is_one_for_all_rows(tmp_path):
    def attend(self, x):
        return self.attention(self.latents.expand(len(x), -1, -1), x, x)[0]

    attention = nn.MultiheadAttention(8, 2, batch_first=True)
    module = Function(attend, latents=nn.Parameter(torch.randn(1, 3, 8)), attention=attention)
    model = from_onnx(exported(module.eval(), normal(3, 5, 8), tmp_path, dynamo=True))
    close(model(x := normal(4, 5, 8)), of_torch(module, x))


def test_a_constant_for_each_row_is_given_as_the_reason(write):
    path = write("(float[3,4] x) => (y) { y = Add(x, bias) }", bias=normal(3, 4))
    assert "for each row. If the rows are separate, export it with a" in from_onnx(path).whole


def test_a_fixed_batch_that_was_saved_without_a_verdict_is_examined(write):
    """Release 0.1.0 gave the constructor only the batch size."""
    path, x = write("(float[6,4] x) => (y) { y = Softmax<axis=0>(x) }"), normal(6, 4)
    new = from_onnx(path)
    old = type(new)({"x": ("x", (4,), "float32")}, {"y": "y"}, new.steps, 6)
    close(old.predict(x), runtime(path, x))


def test_exporting_a_position_table_says_that_the_length_was_made_up(write, tmp_path):
    text = """(float[B,T] x) => (y) { s = Shape<start=1>(x)  n = Squeeze(s)
        r = Range(nought, n, unit)  p = Gather(weight, r)  y = Add(x, p) }"""
    model = from_onnx(write(text, weight=normal(40), nought=0, unit=1))
    with pytest.raises(TraceError, match=r"made-up ones from \(2, 255\) up.*input_shape="):
        to_onnx(model, tmp_path / "again.onnx")
