"""Every layer's values, and its gradients by inputs and weights, against PyTorch in float64."""

import math

import numpy as np
import pytest

import xpnet
from numerics import assert_matches, magnitude, require, run, sample
from xpnet import layers

torch = require("torch")
F = torch.nn.functional


def channels_first(function):
    return lambda x, *weights: function(x.movedim(-1, 1), *weights).movedim(1, -1)


def filters(kernel):
    return kernel.movedim((-1, -2), (0, 1))


def by_channel(kernel):
    return kernel.flatten(-2).movedim(-1, 0)[:, None]


def same(x, size, strides, value=0.0):
    widths = []
    for length, k, s in zip(x.shape[:1:-1], size[::-1], strides[::-1], strict=True):
        total = max((math.ceil(length / s) - 1) * s + k - length, 0)
        widths += [total // 2, total - total // 2]
    return F.pad(x, widths, value=value)


def conv(strides=(1, 1), padded=False, activation=lambda y: y):
    def apply(x, kernel, bias=None):
        x = same(x, kernel.shape[:2], strides) if padded else x
        return activation(F.conv2d(x, kernel.permute(3, 2, 0, 1), bias, strides))

    return channels_first(apply)


def average_same(x):
    total, count = (F.avg_pool2d(same(v, (3, 2), (2, 2)), (3, 2), 2) for v in (x, x * 0 + 1))
    return total / count


def batch_norm(training, axis=-1):
    def apply(x, gamma, beta, mean, variance):
        stats = mean.detach().clone(), variance.detach().clone()
        y = F.batch_norm(x.movedim(axis, 1), *stats, gamma, beta, training, eps=1e-3)
        return y.movedim(1, axis)

    return apply


STEPS, IMAGES, VOLUMES = (3, 7, 4), (3, 7, 6, 5), (2, 3, 4, 5, 4)
CASES = {
    "dense": (lambda: layers.Dense(17), (5, 19), lambda x, w, b: x @ w + b),
    "dense-1x1": (
        lambda: layers.Dense(1, "sigmoid"),
        (1, 1),
        lambda x, w, b: (x @ w + b).sigmoid(),
    ),
    "dense-3d": (lambda: layers.Dense(3, "tanh", False), (2, 5, 4), lambda x, w: (x @ w).tanh()),
    "conv": (lambda: layers.Conv2D(9, 3, activation="relu"), IMAGES, conv(activation=F.relu)),
    "conv-strided": (
        lambda: layers.Conv2D(4, (2, 3), (2, 1), use_bias=False),
        IMAGES,
        conv((2, 1)),
    ),
    "conv-same": (lambda: layers.Conv2D(17, (4, 3), padding="same"), IMAGES, conv(padded=True)),
    "conv-same-strided": (lambda: layers.Conv2D(2, 3, 2, "same"), IMAGES, conv((2, 2), True)),
    "max": (layers.MaxPooling2D, IMAGES, channels_first(lambda x: F.max_pool2d(x, 2))),
    "max-same": (
        lambda: layers.MaxPooling2D((3, 2), (2, 1), "same"),
        IMAGES,
        channels_first(lambda x: F.max_pool2d(same(x, (3, 2), (2, 1), -math.inf), (3, 2), (2, 1))),
    ),
    "average": (layers.AveragePooling2D, IMAGES, channels_first(lambda x: F.avg_pool2d(x, 2))),
    "average-same": (
        lambda: layers.AveragePooling2D((3, 2), 2, "same"),
        IMAGES,
        channels_first(average_same),
    ),
    "global": (layers.GlobalAveragePooling2D, IMAGES, lambda x: x.mean((1, 2))),
    "global-keepdims": (
        lambda: layers.GlobalAveragePooling2D(keepdims=True),
        IMAGES,
        lambda x: x.mean((1, 2), keepdim=True),
    ),
    "norm-training": (layers.BatchNormalization, IMAGES, batch_norm(True)),
    "norm-flat-training": (layers.BatchNormalization, (7, 3), batch_norm(True)),
    "norm-axis-training": (lambda: layers.BatchNormalization(1), IMAGES, batch_norm(True, 1)),
    "norm-bare-training": (
        lambda: layers.BatchNormalization(center=False, scale=False),
        (7, 3),
        lambda x, *stats: batch_norm(True)(x, None, None, *stats),
    ),
    "norm": (layers.BatchNormalization, IMAGES, batch_norm(False)),
    "dropout": (lambda: layers.Dropout(0.5), (3, 5), lambda x: F.dropout(x, training=False)),
    "flatten": (layers.Flatten, IMAGES, lambda x: x.flatten(1)),
    "reshape": (lambda: layers.Reshape((-1, 10)), IMAGES, lambda x: x.reshape(3, 21, 10)),
    "rescaling": (lambda: layers.Rescaling(0.25, -1), IMAGES, lambda x: x / 4 - 1),
    "rescaling-channels": (
        lambda: layers.Rescaling([1, 2], [3, 0]),
        (3, 2),
        lambda x: x * torch.tensor([1, 2]) + torch.tensor([3, 0]),
    ),
    "relu": (lambda: layers.Activation("relu"), (3, 17), F.relu),
    "sigmoid": (lambda: layers.Activation("sigmoid"), (3, 17), torch.sigmoid),
    "tanh": (lambda: layers.Activation("tanh"), (3, 17), torch.tanh),
    "softmax": (lambda: layers.Activation("softmax"), (3, 17), lambda x: x.softmax(-1)),
    "add": (layers.Add, [(3, 2, 5), (3, 1, 5), (3, 2, 5)], lambda a, b, c: a + b + c),
    "concatenate": (layers.Concatenate, [(3, 2, 5), (3, 2, 1)], lambda *xs: torch.cat(xs, -1)),
    "concatenate-axis": (
        lambda: layers.Concatenate(1),
        [(3, 2, 5), (3, 4, 5)],
        lambda *xs: torch.cat(xs, 1),
    ),
    "conv1d-causal": (
        lambda: layers.Conv1D(3, 3, padding="causal", dilation_rate=2),
        STEPS,
        channels_first(lambda x, k, b: F.conv1d(F.pad(x, (4, 0)), filters(k), b, dilation=2)),
    ),
    "conv3d-groups": (
        lambda: layers.Conv3D(6, (2, 1, 3), (1, 2, 1), groups=2),
        VOLUMES,
        channels_first(lambda x, k, b: F.conv3d(x, filters(k), b, (1, 2, 1), groups=2)),
    ),
    "transpose": (
        lambda: layers.Conv2DTranspose(3, (3, 4), 2, output_padding=(1, 0)),
        IMAGES,
        channels_first(lambda x, k, b: F.conv_transpose2d(x, filters(k), b, 2, 0, (1, 0))),
    ),
    "transpose-same": (
        lambda: layers.Conv2DTranspose(2, 3, 2, "same"),
        IMAGES,
        channels_first(lambda x, k, b: F.conv_transpose2d(x, filters(k), b, 2)[..., :-1, :-1]),
    ),
    "depthwise": (
        lambda: layers.DepthwiseConv2D(3, depth_multiplier=2, dilation_rate=(2, 1)),
        IMAGES,
        channels_first(lambda x, k, b: F.conv2d(x, by_channel(k), b, 1, 0, (2, 1), 5)),
    ),
    "separable": (
        lambda: layers.SeparableConv2D(3, 2, 2, depth_multiplier=2),
        IMAGES,
        channels_first(
            lambda x, deep, point, b: F.conv2d(
                F.conv2d(x, by_channel(deep), stride=2, groups=5), filters(point), b
            )
        ),
    ),
    "max1d-ceil": (
        lambda: layers.MaxPooling1D(2, ceil_mode=True),
        STEPS,
        channels_first(lambda x: F.max_pool1d(x, 2, ceil_mode=True)),
    ),
    "average3d-ceil": (
        lambda: layers.AveragePooling3D(3, 2, 1, ceil_mode=True),
        VOLUMES,
        channels_first(lambda x: F.avg_pool3d(x, 3, 2, 1, True, False)),
    ),
    "global-max3d": (layers.GlobalMaxPooling3D, VOLUMES, lambda x: x.amax((1, 2, 3))),
    "global1d": (layers.GlobalAveragePooling1D, STEPS, lambda x: x.mean(1)),
    "padding1d": (lambda: layers.ZeroPadding1D((1, 2)), STEPS, lambda x: F.pad(x, (0, 0, 1, 2))),
    "padding2d": (
        lambda: layers.ZeroPadding2D((1, (0, 2))),
        IMAGES,
        lambda x: F.pad(x, (0, 0, 0, 2, 1, 1)),
    ),
    "cropping": (lambda: layers.Cropping2D(((1, 0), 2)), IMAGES, lambda x: x[:, 1:, 2:-2]),
    "upsampling3d": (
        lambda: layers.UpSampling3D((1, 3, 2)),
        VOLUMES,
        channels_first(lambda x: F.interpolate(x, scale_factor=(1, 3, 2))),
    ),
    "bilinear": (
        lambda: layers.UpSampling2D((2, 3), interpolation="bilinear"),
        IMAGES,
        channels_first(lambda x: F.interpolate(x, scale_factor=(2, 3), mode="bilinear")),
    ),
    "permute": (lambda: layers.Permute((3, 1, 2)), IMAGES, lambda x: x.permute(0, 3, 1, 2)),
    "layer-norm": (
        lambda: layers.LayerNormalization([-1, 2]),
        IMAGES,
        lambda x, *affine: F.layer_norm(x, (6, 5), *affine, eps=1e-3),
    ),
    "group-norm": (
        lambda: layers.GroupNormalization(2),
        (3, 4, 5, 6),
        channels_first(lambda x, *affine: F.group_norm(x, 2, *affine, eps=1e-3)),
    ),
    "instance-norm": (
        lambda: layers.GroupNormalization(-1, axis=1),
        IMAGES,
        lambda x, *affine: F.group_norm(x, 7, *affine, eps=1e-3),
    ),
    "prelu": (
        lambda: layers.PReLU(shared_axes=[1, 2]),
        IMAGES,
        channels_first(lambda x, alpha: F.prelu(x, alpha.flatten())),
    ),
    "subtract": (layers.Subtract, [(3, 5), (3, 1)], torch.sub),
    "multiply": (layers.Multiply, [(3, 5), (3, 1), (3, 5)], lambda a, b, c: a * b * c),
    "mean": (layers.Average, [(3, 5)] * 3, lambda *xs: torch.stack(xs).mean(0)),
    "maximum": (layers.Maximum, [(3, 5)] * 3, lambda *xs: torch.stack(xs).amax(0)),
    "minimum": (layers.Minimum, [(3, 5)] * 2, torch.minimum),
}


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients(backend, case):
    make, shapes, reference = CASES[case]
    layer, several, training = make(), isinstance(shapes, list), case.endswith("training")
    xs = [sample(shape, seed=n) for n, shape in enumerate(shapes if several else [shapes])]
    layer(xs if several else xs[0])
    weights = [sample(w.shape, seed=9 + n) / 2 for n, w in enumerate(layer.weights)]
    if case.startswith("norm"):
        weights[-1] = np.abs(weights[-1]) + np.float32(0.5)
    layer.set_weights(weights)

    tensors = [torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in (*xs, *weights)]
    expected = reference(*tensors)
    dy = sample(tuple(expected.shape), seed=7)
    expected.backward(torch.tensor(dy, dtype=torch.float64))

    def forward(xs):
        return layer(xs if several else xs[0], training=training)

    def everything(xs, dy):
        def total(xs):
            return xpnet.array_namespace(dy).sum(forward(xs) * dy)

        by_weights = xpnet.grad(total, wrt=layer.trainable_weights)(xs)
        return [forward(xs), *xpnet.grad(total)(xs), *by_weights]

    wanted = [expected.detach(), *(t.grad for t in tensors if t.grad is not None)]
    for actual, value in zip(run(backend, everything, xs, dy), wanted, strict=True):
        value = value.numpy().astype("float32")
        assert_matches(actual, value, slack=5, scale=magnitude(value))

    eager = backend.to_numpy(forward([backend.asarray(x) for x in xs]))
    assert_matches(eager, wanted[0].numpy().astype("float32"), slack=5, scale=magnitude(eager))
    symbols = [xpnet.Input(x.shape[1:]) for x in xs]
    assert forward(symbols).shape == (None, *expected.shape[1:])
