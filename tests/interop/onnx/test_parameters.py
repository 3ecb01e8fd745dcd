"""Learned parameters train as in PyTorch, true constants do not, and guesses are named."""

import math
import warnings

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import xpnet
from onnx_files import Function, close, exported, normal
from xpnet.errors import ModelFileError
from xpnet.interop import from_onnx, to_onnx


class Block(nn.Module):
    """New blocks have equal scales, norms and biases, which exporters store once."""

    def __init__(self):
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(8), nn.Linear(8, 24)
        self.gamma = nn.Parameter(torch.full((8,), 0.5))
        self.register_buffer("bias", torch.full((5, 5), -math.inf).triu(1))

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).chunk(3, dim=-1)
        return x + self.gamma * ((q @ k.transpose(1, 2) / math.sqrt(8) + self.bias).softmax(-1) @ v)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.blocks = nn.Embedding(11, 8), nn.Sequential(Block(), Block())
        self.cls_token = nn.Parameter(torch.randn(1, 1, 8))
        self.pos_embed = nn.Parameter(torch.randn(1, 5, 8))
        self.temperature = nn.Parameter(torch.tensor(3.0))
        self.twice, self.head = nn.Linear(8, 8), nn.Linear(11, 3)
        nn.init.zeros_(self.head.bias)
        angles = torch.arange(5.0)[:, None] * torch.rand(4)
        self.register_buffer("pe", torch.cat([angles.sin(), angles.cos()], dim=1))

    def forward(self, ids):
        x = torch.cat([self.cls_token.expand(len(ids), -1, -1), self.words(ids)], dim=1)
        x = self.twice(self.twice(self.blocks(x + self.pos_embed + self.pe)) * torch.arange(8.0))
        return self.head(nn.functional.linear(x, self.words.weight).mean(1) / self.temperature)


def size(model):
    return sum(math.prod(weight.shape) for weight in model.trainable_weights)


@pytest.mark.parametrize(
    "options",
    [{}, {"do_constant_folding": False}, {"dynamo": True}],
    ids=["script", "raw", "dynamo"],
)
def test_exactly_pytorchs_parameters_train(tmp_path, options):
    torch.manual_seed(0)
    module, ids, y = Net().eval(), np.arange(24).reshape(6, 4) % 11, normal(6, 3)
    with warnings.catch_warnings(record=True, action="always") as told:
        model = from_onnx(exported(module, ids[:1], tmp_path, **options))
    guesses = [str(each.message).partition("learned=")[2].partition("}")[0] for each in told]
    assert guesses == ([] if "dynamo" in options else ["{'temperature': True, 'pe': False"])
    assert size(model) == sum(p.numel() for p in module.parameters())
    model.compile(xpnet.optimizers.SGD(0.003), "mse", jit=False)
    model.fit(ids, y, epochs=2, verbose=0)
    for _ in range(2):
        module.zero_grad()
        nn.functional.mse_loss(module(torch.tensor(ids)), torch.tensor(y)).backward()
        torch.optim.SGD(module.parameters(), 0.003).step()
    close(model.predict(ids), module(torch.tensor(ids)).detach())


class Shifted(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.randn(4))
        self.register_buffer("offset", torch.randn(4))
        self.dense, self.gain = nn.Linear(4, 4), nn.Parameter(torch.randn(4))

    def forward(self, x):
        return self.dense(x - self.centre) * self.gain.exp() + self.offset


def test_guesses_are_named_and_can_be_corrected(tmp_path):
    path = exported(Shifted(), normal(1, 4), tmp_path, do_constant_folding=False)
    with pytest.warns(UserWarning, match="does not say") as told:
        assert size(from_onnx(path)) == 20 + 4 + 4
    assert all(
        x in str(told[0].message) for x in ("'centre': False", "'offset': True", "'gain': T")
    )
    with warnings.catch_warnings(action="error"):
        assert size(from_onnx(path, learned={"centre": False, "offset": False, "gain": True})) == 24
    with pytest.raises(ModelFileError, match=r"no constant 'ofset'.*offset"):
        from_onnx(path, learned={"ofset": False})


def test_dynamos_notes_tell_buffers_apart_and_show_what_it_has_replaced(tmp_path):
    with pytest.warns(UserWarning, match=r"computed from \['gain'\].*optimize=False") as told:
        assert size(from_onnx(exported(Shifted(), normal(1, 4), tmp_path, True))) == 24
    assert len(told) == 1
    with warnings.catch_warnings(action="error"):
        path = exported(Shifted(), normal(1, 4), tmp_path, True, optimize=False)
        assert size(from_onnx(path)) == 24


def test_constants_in_a_file_from_elsewhere_stay_fixed(write):
    text = """(float[N,3,4] x) => (y) {
        a = MatMul(x, w)  b = Sub(a, running_mean)  c = Mul(b, root)  t = Transpose<perm=[0,2,1]>(c)
        d = MatMul(c, t)  e = Add(d, blocked)  f = Mul(e, lower)  y = Resize(f, , scales) }"""
    lower = np.tri(3, dtype="float32")
    constants = {
        "running_mean": normal(4),
        "root": np.float32(0.5),
        "scales": np.float32([1, 1, 2]),
    }
    path = write(text, w=normal(4, 4), blocked=(lower - 1) * 1e4, lower=lower, **constants)
    with warnings.catch_warnings(action="error"):
        assert size(from_onnx(path)) == 16


def test_a_pytorch_file_without_its_notes_keeps_plain_numbers_fixed(tmp_path):
    module = nn.Sequential(nn.TransformerEncoderLayer(8, 2, 12, batch_first=True)).eval()
    for weight in module.parameters():
        nn.init.normal_(weight)
    proto = onnx.load(path := exported(module, normal(1, 5, 8), tmp_path, dynamo=True))
    for entry in (proto.graph, *proto.graph.node, *proto.graph.value_info):
        entry.ClearField("metadata_props")
    onnx.save(proto, path)
    assert size(from_onnx(path)) == sum(p.numel() for p in module.parameters())


def test_xpnets_own_files_train_what_the_model_did(tmp_path):
    layers, x = xpnet.layers, normal(6, 4, 4, 3)
    (scaler := layers.Normalization()).adapt(x)
    stack = [scaler, layers.Conv2D(3, 1), layers.UpSampling2D(interpolation="bilinear")]
    model = xpnet.Sequential([xpnet.Input((4, 4, 3)), *stack, layers.LayerNormalization()])
    for weight in model.trainable_weights:
        weight.assign(normal(*weight.shape))
    to_onnx(model, tmp_path / "m.onnx")
    with warnings.catch_warnings(action="error"):
        assert size(from_onnx(tmp_path / "m.onnx")) == size(model)


def test_weights_that_were_saved_without_the_free_standing_parameters_load(tmp_path):
    """Release 0.1.0 imported only layers' weights as weights."""

    class Scaled(nn.Linear):
        def forward(self, x):
            return super().forward(x + self.pos_embed) * self.gamma

    module, x = Scaled(4, 4), normal(2, 3, 4)
    module.pos_embed, module.gamma = nn.Parameter(torch.randn(3, 4)), nn.Parameter(torch.randn(4))
    path = exported(module, x, tmp_path)
    earlier = from_onnx(path, learned={"pos_embed": False, "gamma": False})
    earlier.set_weights([2 * weight for weight in earlier.get_weights()])
    earlier.save_weights(tmp_path / "tuned.xpnet")
    (model := from_onnx(path)).load_weights(tmp_path / "tuned.xpnet")
    assert len(model.weights) == 4
    close(model.predict(x), 2 * module(torch.tensor(x)).detach().numpy())


def parameter(value):
    return nn.Parameter(torch.tensor(value))


def test_a_buffer_whose_name_only_resembles_a_parameters_is_a_guess(tmp_path):
    def forward(self, x):
        return self.dense(x / self.scale_weight) + self.attn_bias + self.running_bias

    module = Function(forward, dense=nn.Linear(4, 4), running_bias=nn.Parameter(torch.randn(4)))
    module.register_buffer("scale_weight", torch.rand(4) + 1)
    module.register_buffer("attn_bias", torch.randn(4))
    with pytest.warns(UserWarning, match="guessed") as told:
        from_onnx(exported(module, normal(1, 4), tmp_path))
    guesses = ("'scale_weight': False", "'attn_bias': True", "'running_bias': True")
    assert all(guess in str(told[0].message) for guess in guesses)


SMALL = {
    "a reshaped number": (lambda s, x: x * s.a.view(1, 1, 1), lambda: {"a": parameter([0.7])}),
    "a bound": (lambda s, x: x.clamp(max=s.a), lambda: {"a": parameter(0.3)}),
    "LayerNorm twice": (lambda s, x: s.a(s.a(x).tanh()), lambda: {"a": nn.LayerNorm(4)}),
    "BatchNorm twice": (lambda s, x: s.a(s.a(x).tanh()), lambda: {"a": nn.BatchNorm1d(3)}),
    "two BatchNorms": (
        lambda s, x: s.a(s.b(x).tanh()),
        lambda: {"a": nn.BatchNorm1d(3), "b": nn.BatchNorm1d(3)},
    ),
    "norms without weights": (
        lambda s, x: s.a(s.b(s.c(x).tanh()).tanh()),
        lambda: {
            "a": nn.BatchNorm1d(3, affine=False),
            "b": nn.InstanceNorm1d(3),
            "c": nn.InstanceNorm1d(3, affine=True),
        },
    ),
}


@pytest.mark.filterwarnings("ignore:.*were guessed")
@pytest.mark.parametrize(
    ("name", "dynamo"), [*((name, False) for name in SMALL), *((n, True) for n in list(SMALL)[3:])]
)
def test_single_numbers_and_norms_train_as_in_pytorch(tmp_path, name, dynamo):
    torch.manual_seed(0)
    forward, parts = SMALL[name]
    module = nn.Sequential(nn.Linear(4, 4), Function(forward, **parts())).eval()
    x, y = normal(6, 3, 4), normal(6, 3, 4)
    from_onnx(exported(module, x[:1], tmp_path, dynamo)).save(tmp_path / "m.xpnet")
    model = xpnet.load(tmp_path / "m.xpnet")
    assert size(model) == sum(p.numel() for p in module.parameters())
    model.compile(xpnet.optimizers.SGD(0.3), "mse", jit=name == "BatchNorm twice")
    model.fit(x, y, verbose=0)
    nn.functional.mse_loss(module.train()(torch.tensor(x)), torch.tensor(y)).backward()
    torch.optim.SGD(module.parameters(), 0.3).step()
    close(model(x, training=True), module(torch.tensor(x)).detach())


def test_a_parameter_that_the_exporter_dropped_is_named_but_a_tied_one_is_not(tmp_path):
    def forward(self, ids):
        return self.head(self.gain * self.words(ids)).tanh()

    words, head = nn.Embedding(5, 4), nn.Linear(4, 5)
    head.weight = words.weight
    module = Function(forward, words=words, head=head, gain=parameter(1.0))
    with pytest.warns(UserWarning, match=r"parameters \['gain'\], but .*optimize=False"):
        from_onnx(exported(module, np.zeros((1, 3), "int64"), tmp_path, dynamo=True))


def test_learned_must_be_a_dict():
    with pytest.raises(TypeError, match="learned must be a dict"):
        from_onnx("unread.onnx", learned=["pos"])


def test_weights_that_were_saved_with_a_norms_constants_load(tmp_path):
    """Release 0.1.0 also trained the ones and zeros that exporters give a norm without weights."""
    module, x = nn.Sequential(nn.Conv1d(2, 3, 1), nn.InstanceNorm1d(3)), normal(2, 2, 5)
    model = from_onnx(exported(module, x, tmp_path))
    scale, shift = normal(2, 3)
    arrays = {weight.name: weight.numpy() for weight in model.weights}
    arrays |= {"instance_normalization/input_1": scale, "instance_normalization/input_2": shift}
    document = {"weights": list(arrays), "state": [], "normalizations": []}
    xpnet.storage.write_tensors(tmp_path / "tuned.xpnet", arrays, document, kind="weights")
    model.predict(x)
    model.load_weights(tmp_path / "tuned.xpnet")
    expected = module(torch.tensor(x)).detach().numpy() * scale[:, None] + shift[:, None]
    close(model.predict(x), expected)
    model.save(tmp_path / "whole.xpnet")
    close(xpnet.load(tmp_path / "whole.xpnet").predict(x), expected)
