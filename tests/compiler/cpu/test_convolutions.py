"""Each way of computing a convolution and its gradients, against PyTorch in float64."""

import numpy as np
import pytest

import xpnet
from numerics import require, sample
from xpnet import ops


def compiled(x, kernel, dy, compile=True, **options):
    def both(x, kernel, dy):
        def total(pair):
            return xpnet.array_namespace(x).sum(ops.conv(*pair, **options) * dy)

        return ops.conv(x, kernel, **options), *xpnet.grad(total)((x, kernel))

    return xpnet.jit(both, compile=compile)(x, kernel, dy)


def worst_errors(images, kernel, padding, stride=1, dilation=1):
    """Return the largest error in each of the three results, over that result's largest value."""
    torch, rng, rank = require("torch"), np.random.default_rng(0), len(images) - 2
    arrays = [np.maximum(rng.normal(size=images), 0), rng.normal(size=kernel)]
    arrays = [array.astype(np.float32) for array in arrays]
    x, w = (torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays)
    spans = [
        (size - 1) * dilation - (n - 1) % stride
        for n, size in zip(images[1:-1], kernel, strict=False)
    ]
    sides = [n * (padding == "same") for s in spans[::-1] for n in (s // 2, s - s // 2)]
    padded = torch.nn.functional.pad(x.movedim(-1, 1), sides)
    convolve = getattr(torch.nn.functional, f"conv{rank}d")
    groups = images[-1] // kernel[-2]
    filters = w.permute(-1, -2, *range(rank)).clone(memory_format=torch.contiguous_format)
    y = convolve(padded, filters, None, stride, 0, dilation, groups)
    dy = rng.normal(size=y.movedim(1, -1).shape).astype(np.float32)
    expected = [y.movedim(1, -1), *torch.autograd.grad(y.movedim(1, -1), (x, w), torch.tensor(dy))]
    actual = compiled(
        *arrays, dy, strides=stride, padding=padding, dilation_rate=dilation, groups=groups
    )
    pairs = zip(actual, (each.detach().numpy() for each in expected), strict=True)
    return [abs(ours - theirs).max() / abs(theirs).max() for ours, theirs in pairs]


@pytest.fixture
def by_patches(monkeypatch):
    """The plans of the Winograd convolutions that a test generates."""
    from xpnet.compiler.cpu.winograd import forward, kernel_grad

    plans = []
    for module, name in ((forward, "conv"), (kernel_grad, "conv_kernel_grad")):

        def spy(kernel, plan, target, generate=getattr(module, name)):  # noqa: B008
            plans.append(plan)
            return generate(kernel, plan, target)

        monkeypatch.setattr(module, name, spy)
    return plans


@pytest.mark.parametrize(
    ("images", "kernel", "padding"),
    [
        ((11, 13, 11, 37), (3, 3, 37, 70), "same"),
        ((24, 16, 16, 64), (3, 3, 64, 64), "same"),
        ((8, 10, 10, 200), (3, 3, 200, 130), "valid"),
        ((12, 16, 16, 48), (5, 5, 48, 40), "same"),
        ((9, 12, 17, 64), (2, 3, 64, 80), "same"),
        ((9, 100, 64), (3, 64, 130), "same"),
        ((9, 101, 96), (5, 96, 64), "valid"),
    ],
)
def test_winograd_convolution_is_accurate(by_patches, images, kernel, padding):
    assert max(worst_errors(images, kernel, padding)) < 5e-6
    assert len(by_patches) == 3


@pytest.fixture
def always_by_patches(by_patches, monkeypatch):
    from xpnet.compiler.cpu import convolutions

    monkeypatch.setattr(convolutions, "_direct_cycles", lambda *_: np.inf)
    return by_patches


@pytest.mark.parametrize(
    ("images", "kernel", "padding", "stride"),
    [
        ((3, 28, 28, 32), (4, 4, 32, 80), "same", 2),
        ((40, 13, 18, 19), (3, 3, 19, 37), "same", 2),
        ((2, 16, 15, 70), (5, 5, 70, 16), "same", 2),
        ((3, 14, 17, 21), (3, 2, 21, 20), "valid", 2),
        ((3, 22, 21, 16), (7, 4, 16, 24), "valid", 3),
        ((50, 101, 24), (9, 24, 17), "same", 4),
        ((2, 6, 7, 9, 16), (3, 4, 3, 16, 16), "valid", 2),
    ],
)
def test_strided_winograd_convolution(always_by_patches, images, kernel, padding, stride):
    assert max(worst_errors(images, kernel, padding, stride)) < 5e-6
    assert len(always_by_patches) == 3


def check_outliers(operation, images, size, stride, outliers):
    """Require that the windows which hold no outlier give what they gave without any."""
    x, kernel = sample(images), sample((*size, images[-1], images[-1])) / 16
    odd = np.random.default_rng(0).random(images[:-1]) < 0.01
    clean = operation(odd[..., None] * 1.0, np.ones((*size, 1, 1)), stride)[..., 0] == 0
    expected = operation(x.astype(float), kernel.astype(float), stride)[clean]
    convolve = xpnet.jit(lambda *arrays: operation(*arrays, stride), compile=True)
    for outlier in outliers:
        x[odd, 7] = outlier
        np.testing.assert_allclose(convolve(x, kernel)[clean], expected, atol=1e-4)


@pytest.mark.parametrize("operation", [ops.conv, ops.conv_transpose])
@pytest.mark.parametrize("size", [(3, 3), (4, 5)])
def test_an_outlier_stays_in_its_strided_windows(
    instruction_set, always_by_patches, operation, size
):
    check_outliers(operation, (4, 19, 22, 24), size, 2, (1e3, 1e30, np.nan))
    assert always_by_patches


@pytest.mark.parametrize("end", range(20, 28))
def test_a_phase_with_fewer_taps_reads_nothing_past_them(always_by_patches, end):
    x, kernel, dy = sample((2, 81, 16)), sample((3, 16, 16)), sample((2, 40, 16))
    x[:, 2 * end + 1 :], dy[:, end:] = np.nan, 0
    dw = compiled(x, kernel, dy, strides=2)[2]
    expected = [np.einsum("nti,nto->io", x[:, t : t + 2 * end : 2], dy[:, :end]) for t in range(3)]
    np.testing.assert_allclose(dw, expected, atol=1e-4)
    assert len(always_by_patches) == 3


def test_winograd_convolution_on_every_instruction_set(instruction_set, by_patches):
    assert max(worst_errors((11, 13, 11, 37), (3, 3, 37, 70), "same")) < 5e-6
    assert by_patches


def test_strided_winograd_on_every_instruction_set(instruction_set, always_by_patches):
    assert max(worst_errors((3, 13, 11, 19), (3, 4, 19, 37), "same", 2)) < 5e-6
    assert len(always_by_patches) == 3


@pytest.mark.parametrize("kernel", [(3, 3, 37, 70), (5, 5, 48, 40)])
def test_winograd_convolution_matches_the_interpreter(by_patches, kernel):
    """It needs no oracle, so it runs under emulation too."""
    arrays = [sample((12, 16, 15, kernel[2])), sample(kernel), sample((12, 16, 15, kernel[3]))]
    exact = compiled(*(x.astype(np.float64) for x in arrays), compile=False, padding="same")
    for ours, theirs in zip(compiled(*arrays, padding="same"), exact, strict=True):
        assert abs(ours - theirs).max() < 1e-5 * abs(theirs).max()
    assert len(by_patches) == 3


@pytest.mark.parametrize(("stride", "dilation"), [(2, 1), (1, 2)])
def test_strides_and_dilations_hold_at_sizes_that_suit_winograd(stride, dilation):
    assert max(worst_errors((24, 16, 16, 64), (3, 3, 64, 64), "same", stride, dilation)) < 5e-6


@pytest.mark.parametrize("size", [(3, 3), (5, 5), (2, 3)])
def test_a_window_of_zeros_gives_exactly_zero(instruction_set, by_patches, size):
    rng = np.random.default_rng(0)
    x = np.zeros((16, 15, 18, 70), np.float32)
    x[rng.random(x.shape) < 0.001] = 1  # In any channel, also of otherwise blank pixels.
    x[0] = 1
    kernel = rng.uniform(1, 2, (*size, 70, 64)).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(x.any(axis=-1), size, axis=(1, 2))
    y = xpnet.jit(ops.conv, compile=True)(x, kernel)
    assert by_patches
    np.testing.assert_array_equal((y != 0).any(axis=-1), windows.any(axis=(-2, -1)))


@pytest.mark.parametrize("operation", [ops.conv, ops.conv_transpose])
@pytest.mark.parametrize(("images", "size"), [((8, 200, 40), (5,)), ((8, 19, 22, 40), (3, 3))])
def test_an_outlier_reaches_only_the_windows_that_hold_it(
    instruction_set, by_patches, operation, images, size
):
    check_outliers(operation, images, size, 1, (30, 1e3, 1e6, 1e30, np.inf, np.nan))
    assert by_patches


@pytest.mark.parametrize("end", range(100, 106))
def test_a_future_that_the_loss_ignores_reaches_no_gradient(by_patches, end):
    x, kernel, dy = sample((9, 200, 64)), sample((5, 64, 64)), sample((9, 196, 64))
    x[:, end + 4 :], dy[:, end:] = 1e12, 0
    _, dx, dw = compiled(x, kernel, dy)
    assert len(by_patches) == 3
    assert not dx[:, end + 4 :].any()
    past = x[:, : end + 4].astype(float)
    expected = [np.einsum("nti,nto->io", past[:, t : t + end], dy[:, :end]) for t in range(5)]
    np.testing.assert_allclose(dw, expected, atol=1e-3)


def test_a_causal_convolutions_past_has_the_same_bits_whatever_follows():
    x, kernel = sample((8, 200, 32)), sample((5, 32, 32))
    convolve = xpnet.jit(lambda x: ops.conv(x, kernel, padding="causal"), compile=True)
    before = convolve(x)
    for now in range(100, 108):
        later = np.concatenate([x[:, :now], 3 * x[:, now:]], axis=1)
        np.testing.assert_array_equal(convolve(later)[:, :now], before[:, :now])


@pytest.mark.parametrize(
    ("images", "size", "padding", "stride", "dilation"),
    [
        ((3, 9, 14, 83), (3, 3), "same", 1, 1),
        ((2, 12, 11, 5), (5, 5), "same", 2, 1),
        ((2, 15, 16, 32), (7, 7), "valid", 1, 2),
        ((4, 50, 20), (4,), "valid", 3, 1),
    ],
)
def test_depthwise_convolution(instruction_set, images, size, padding, stride, dilation):
    kernel = (*size, 1, images[-1])
    assert max(worst_errors(images, kernel, padding, stride, dilation)) < 2e-6


@pytest.mark.parametrize(
    ("kernel", "padding", "stride", "dilation"),
    [
        ((3, 3, 3, 16), "same", 1, 1),
        ((3, 5, 4, 35), "same", 2, 1),
        ((1, 1, 9, 70), "valid", 1, 1),
        ((3, 3, 1, 20), "same", 1, 2),
        ((2, 4, 5, 8), "valid", 3, 1),
    ],
)
def test_long_rows_with_every_remainder(kernel, padding, stride, dilation):
    channels = kernel[-1] if kernel[-2] == 1 else kernel[-2]
    for width in range(33 * stride, 49 * stride, 2 * stride - 1):
        images = (1, 5, width, channels)
        assert max(worst_errors(images, kernel, padding, stride, dilation)) < 2e-6, width


@pytest.mark.parametrize("size", [(17, 23), (30, 29), (41, 58)])
def test_winograd_convolution_of_one_image(by_patches, size):
    assert max(worst_errors((1, *size, 48), (3, 3, 48, 70), "same")) < 5e-6
    assert by_patches


def test_overlapping_tiles_update_a_variable_once():
    x, kernel = sample((1, 3, 37, 3)), sample((3, 3, 3, 16))
    total = xpnet.Variable(np.ones((1, 3, 37, 16), np.float32))
    add = xpnet.jit(
        lambda x: total.assign(total + ops.conv(x, kernel, padding="same")), compile=True
    )
    add(x)
    np.testing.assert_allclose(total.numpy(), 1 + ops.conv(x, kernel, padding="same"), atol=1e-5)


def test_threads_may_divide_large_weights():
    assert max(worst_errors((1, 5, 5, 70), (3, 3, 70, 200), "same", stride=2)) < 2e-6


@pytest.mark.parametrize(
    ("images", "kernel", "padding", "stride", "dilation", "rewrites"),
    [
        ((3, 9, 11, 40), (7, 7, 40, 1), "same", 1, 1, {"_gathered", "_swapped"}),
        ((3, 9, 11, 20), (2, 4, 20, 2), "same", 1, 2, {"_gathered", "_swapped"}),
        ((2, 6, 5, 33), (3, 3, 33, 2), "valid", 1, 1, {"_gathered", "_swapped"}),
        ((3, 30, 48), (5, 48, 1), "same", 1, 1, {"_gathered", "_swapped"}),
        ((3, 10, 12, 1), (4, 4, 1, 32), "same", 2, 1, {"_spread"}),
        ((3, 11, 9, 2), (5, 3, 2, 17), "same", 2, 1, {"_spread"}),
        ((3, 12, 14, 1), (3, 2, 1, 20), "valid", 3, 1, {"_spread"}),
        ((2, 4, 5, 6, 2), (3, 3, 3, 2, 8), "same", 1, 1, {"_spread"}),
    ],
)
def test_few_result_channels_are_widened(
    monkeypatch, images, kernel, padding, stride, dilation, rewrites
):
    from xpnet.compiler.cpu import narrow_conv

    used = set()
    for name in ("_gathered", "_spread", "_swapped"):

        def spy(new, node, name=name, rewrite=getattr(narrow_conv, name)):  # noqa: B008
            used.add(name)
            return rewrite(new, node)

        monkeypatch.setattr(narrow_conv, name, spy)
    monkeypatch.setattr(narrow_conv, "_vectors", lambda lanes, channels: -(-channels // 8))
    assert max(worst_errors(images, kernel, padding, stride, dilation)) < 2e-6
    assert used >= rewrites
