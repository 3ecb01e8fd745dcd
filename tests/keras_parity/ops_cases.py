"""Calls of each function that xpnet shares with Keras. Arrays of floats are differentiated."""

import math

import numpy as np

_rng = np.random.default_rng(0)


def normal(*shape):
    return _rng.normal(size=shape).astype("float32")


def unit(*shape):
    return _rng.uniform(0.1, 0.9, shape).astype("float32")


def ints(*values):
    return np.array(values, "int32")


class Call:
    def __init__(self, *args, **kwargs):
        self.args, self.kwargs = args, kwargs


class Value(Call):
    """A call whose gradient is not compared: it has none, or lies on a corner."""


class Eager(Value):
    """A call that cannot be traced."""


X, Y, V, W, P = 2 * normal(3, 4), normal(3, 4), normal(4), normal(4), unit(3, 4)
T, IMAGES, SQUARES = normal(2, 3, 4), unit(2, 6, 8, 3), normal(2, 3, 3)
DEFINITE = SQUARES @ SQUARES.mT + np.eye(3, dtype="float32")
N, M = ints([3, -7, 2, 0], [5, 1, -4, 6], [1, 1, 9, -2]), ints(2, 3, 1, 5)
B, ODD = X > 0, np.float32([[math.nan, 1, math.inf, -2], [0, -math.inf, 3, math.nan]])
HOLES = np.where(N == 1, np.float32("nan"), X)
LABELS = ints(2, 0, 3)
ONE_HOT = np.eye(4, dtype="float32")[LABELS]
SHIFTS = np.float32([[0.9, 0.2, 0.31, -0.3, 1.1, -1.73, 0, 0], [1, 0, -2.3, 0, 1, 9.2, 0, 0]])
POINTS = 9 * normal(2, 5, 2)
FILLS = "constant", "nearest", "wrap", "mirror", "reflect"

_OPS = {
    "abs absolute negative sign square trunc copy ravel zeros_like ones_like stop_gradient "
    "convert_to_tensor array fliplr flipud": [Call(X), Call(N)],
    "fabs exp exp2 expm1 sin cos tan sinc sinh cosh tanh arctan arcsinh deg2rad rad2deg floor ceil "
    "erf erfc sigmoid softplus softsign silu swish selu relu6 hard_sigmoid hard_silu hard_swish "
    "hard_tanh log_sigmoid sparse_plus sparse_sigmoid tanh_shrink relu": [Call(X), Call(3 * V)],
    "sqrt rsqrt log log2 log10 log1p reciprocal": [Call(P), Call(M)],
    "cbrt lgamma": [Call(X), Call(30 * P)],
    "arcsin arccos arctanh erfinv": [Call(2 * P - 1), Call(np.float32([0.97, -0.999]))],
    "fft fft2 ifft2": [Call((X, Y)), Call((T, T[::-1].copy()))],
    "rfft": [Call(X), Call(T, 3), Call(V, 7)],
    "irfft": [Call((X, Y)), Call((X, Y), 7), Call((X, Y), 4), Call((V, W), 10)],
    "arccosh": [Call(1 + P)],
    "isnan isinf isfinite isposinf isneginf": [Value(ODD), Call(N)],
    "signbit": [Call(X), Call(N)],
    "logical_not": [Call(B), Call(N)],
    "bitwise_invert bitwise_not": [Call(N)],
    "add subtract multiply divide true_divide maximum minimum": [
        *(Call(X, V), Call(N, M), Call(N, V), Call(N, 0.5), Call(2, X), Call(N, 2)),
        Call(M.astype("uint8"), [0.5, 1.5, 2.5, 3.5]),
    ],
    "equal not_equal less less_equal greater greater_equal": [Call(N, M), Call(X, 0), Call(N, 1.5)],
    "floor_divide mod fmod": [Value(X, V), Call(N, M), Call(N, -3)],
    "arctan2 hypot copysign logaddexp logaddexp2": [Call(X, V)],
    "heaviside": [Value(N.astype("float32"), V)],
    "fmax fmin": [Call(X, V), Value(ODD, V)],
    "divide_no_nan": [Call(X, V), Call(V, N)],
    "power": [Call(P, V), Call(X, 2), Call(N, M), Call(M, 0.5), Call(2, X)],
    "logical_and logical_or logical_xor": [Call(B, Y > 0), Call(N, M - 1)],
    "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift left_shift "
    "right_shift": [Call(N, M), Call(N, 2)],
    "where": [Call(B, X, V), Call(B, 1, 0), Call(B, N, 0.5), Call(B, -1e9, X)],
    "nonzero": [Eager(N)],
    "select": [Call([B, Y > 0], [X, Y], 7)],
    "clip": [Call(X, -1, 0.5), Call(N, 0, 3)],
    "round": [Call(X), Value(X, 1), Call(N), Value(np.float32([0.5, 1.5, -2.5]))],
    "nan_to_num": [Value(ODD), Value(ODD, 1.0, 2.0, 3.0)],
    "isclose allclose": [Call(X, X + 1e-6), Call(X, Y, 0.5), Value(ODD, ODD, equal_nan=True)],
    "cast": [Call(X, "int32"), Call(N, "float32"), Call(N, "bool"), Call(3, "float32")],
    "saturate_cast": [Call(200 * X, "uint8"), Call(100 * N, "int8")],
    "convert_to_numpy": [Eager(X)],
    "shape ndim size dtype": [Value(T)],
    "is_tensor": [Value(X), Call([1])],
    "zeros ones": [Call((2, 3)), Call(shape=[2], dtype="int32"), Call(())],
    "empty": [Call((0, 3))],
    "empty_like": [Value(X[:0])],
    "full": [Call((2, 3), 7), Call((2,), 7, "int32")],
    "full_like": [Call(X, 7), Call(N, 7, "float32")],
    "arange": [Call(5), Call(start=1, stop=8, step=3), Call(0, 1, 0.25), Call(5, 0, -2, "float32")],
    "linspace": [
        Call(0, 1, 5),
        Call(-2.0, 3, 4, False),
        Call(1, 2, 1),
        Call(0, 9, 4, retstep=True),
    ],
    "logspace": [Call(0, 2, 5), Call(0, 3, 3, False, 2)],
    "eye tri": [Call(3), Call(2, 4, 1, "int32"), Call(3, 3, -1)],
    "identity": [Call(3)],
    "reshape": [Call(T, (-1, 4)), Call(N, [12])],
    "transpose": [Call(T), Call(T, [1, 0, 2])],
    "swapaxes moveaxis": [Call(T, 0, -1)],
    "expand_dims": [Call(X, -1), Call(X, 1)],
    "squeeze": [Call(T[:1, :, :1]), Call(T[:1, :, :1], -1)],
    "broadcast_to": [Call(V, (2, 3, 4))],
    "tile": [Call(X, [2, 1, 2]), Call(X, 2)],
    "repeat": [Call(X, 2), Call(X, 3, 1), Call(X, [1, 0, 2], 0)],
    "flip": [Call(T), Call(T, 1)],
    "rot90": [Call(X), Call(T, 3, (1, 2)), Call(X, 2)],
    "roll": [Call(X, 1), Call(T, (1, -2), (1, 2))],
    "concatenate stack": [Call([X, Y]), Call([X, N], -1)],
    "append": [Call(X, V), Call(X, Y, 1)],
    "hstack vstack dstack column_stack": [Call([V, W]), Call([X, Y])],
    "unstack": [Call(X), Call(T, 4, -1)],
    "split": [Call(X, 2, -1), Call(X, [1, 2])],
    "array_split": [Call(X, 3, 1)],
    "hsplit": [Call(X, 2), Call(V, [1])],
    "vsplit dsplit": [Call(T, 2)],
    "meshgrid": [Call(V, W[:3]), Call(V, W[:3], indexing="ij")],
    "tril triu": [Call(X), Call(T, -1), Call(N, 1)],
    "diagonal trace": [Call(X), Call(T, 1, 1, 2), Call(T, -1, 2, 1)],
    "diag": [Call(V), Call(V, 2), Call(V, -1), Call(X, 1)],
    "diagflat": [Call(X[:2, :2], -1)],
    "extract_sequences": [Call(X, 2, 1), Call(X, 2, 2)],
    "pad": [
        *(Call(X, ((1, 0), (2, 3))), Call(N, [[0, 1], [1, 0]], constant_values=5)),
        *(Call(T, ((0, 0), (0, 0), (2, 3)), mode) for mode in ("reflect", "symmetric")),
    ],
    "sum mean prod max min amax amin var std ptp": [
        *(Call(T), Call(T, 1), Call(T, [0, 2], True), Call(N, -1)),
    ],
    "all any": [Call(B), Call(N, 1, True)],
    "argmax argmin": [Call(X), Call(X, -1), Call(N, 0, True)],
    "nansum nanprod nanmax nanmin nanmean nanvar nanstd": [Call(X, 0), Value(HOLES, 1, True)],
    "count_nonzero": [Call(N), Call(N, 1)],
    "average": [Call(X), Call(X, 1, P[0]), Call(X, 0, P)],
    "cumsum cumprod": [Call(X), Call(X, 0), Call(N, -1)],
    "diff": [Call(X), Call(N, 2, 0)],
    "trapezoid": [Call(X), Call(X, V), Call(X, dx=0.5, axis=0)],
    "median": [Call(X), Call(T, 1), Call(T, (0, 2), True)],
    "quantile": [
        *(Call(X, 0.3), Call(T, [0.2, 0.9], -1, keepdims=True)),
        *(Call(X, 0.4, 1, method) for method in ("lower", "higher", "midpoint", "nearest")),
    ],
    "percentile": [Call(X, 30, 1)],
    "logsumexp": [Call(V), Call(X, None), Call(T, (0, 1), True), Call(X, axis=-1)],
    "get_item": [Call(T, (slice(None), 1)), Call(T, (..., None, slice(1, 3))), Call(V, LABELS)],
    "take": [Call(X, LABELS), Call(X, ints([0, -1], [2, 2]), 1), Call(X, 1, 0)],
    "take_along_axis": [Call(X, LABELS[:, None], -1), Call(X, LABELS, None)],
    "slice": [Call(T, (0, 1, 1), (2, 2, 3)), Call(X, ints(1, 2), (1, 2))],
    "slice_update": [Call(X, (1, 2), Y[:2, :2]), Call(X, ints(2, 0), Y[:1])],
    "scatter": [
        Call(ints([0, 1], [2, 3], [0, 1]), V[:3], (3, 4)),
        Call(ints([1]), M[None], (2, 4)),
    ],
    "scatter_update": [
        *(Call(X, ints([0, 1], [2, 3]), V[:2]), Call(X, ints([2]), V[None])),
        *(Value(X, ints([1, 1], [0, 3], [1, 1]), V[:3], r) for r in ("add", "max", "min", "mul")),
    ],
    "segment_sum segment_max segment_min segment_prod": [
        *(Value(X, ints(1, 0, 1), 2), Call(N, ints(1, 0, 1), 2)),
    ],
    "bincount": [Eager(M), Call(M, minlength=7), Value(abs(N), P, 10)],
    "sort argsort": [Call(X), Call(X, 0), Call(X, None)],
    "top_k": [Call(X, 2), Call(M, k=3, sorted=True)],
    "in_top_k": [Call(LABELS, X, 2)],
    "searchsorted": [Call(np.sort(V), W), Call(np.sort(M), M, "right")],
    "digitize": [Call(X, np.sort(V)), Call(N, np.sort(M))],
    "isin": [Call(N, M), Call(N, M, invert=True)],
    "unravel_index": [Call(M, (2, 3))],
    "matmul": [Call(T, X.T), Call(X, V), Call(N, M), Call(N, V)],
    "einsum": [Call("bij,kj->bik", T, X), Call("...i,i", T, V), Call("bii->b", SQUARES)],
    "tensordot": [Call(T, X), Call(T, X.T, 1), Call(T, T, (2, 2)), Call(T, X, ([2, 1], [1, 0]))],
    "dot": [Call(X, Y.T), Call(X, V), Call(V, W)],
    "inner kron": [Call(X, Y), Call(X, V)],
    "vdot": [Call(V, W)],
    "outer": [Call(X, V)],
    "cross": [Call(X[:, :3], Y[:1, :3]), Call(X, Y, axis=0)],
    "norm": [Call(X), Call(T, 1, -1), Call(X, math.inf), Call(T, "fro", (0, 2), True), Call(V, 3)],
    "cdist": [Call(X, Y[:2])],
    "cov corrcoef": [Call(X)],
    "det inv slogdet": [Call(SQUARES), Call(np.float32([[0, 2], [3, 0]]))],
    "logdet": [Value(DEFINITE)],
    "cholesky": [Call(DEFINITE), Call(DEFINITE, True)],
    "solve solve_triangular": [Call(DEFINITE[0], X), Call(DEFINITE[1], V[:3])],
    "matrix_power": [Call(SQUARES, 3), Call(DEFINITE, -2), Value(SQUARES, 0)],
    "svd": [Eager(X, compute_uv=False), Eager(np.diag(np.float32([3, 1])), False)],
    "qr pinv matrix_rank": [Eager(X)],
    "eigh": [Eager(np.diag(V))],
    "lstsq": [Eager(X.T, V)],
    "cond": [Call(np.array(flag), lambda: 1.0, lambda: 2.0) for flag in (True, False)],
    "switch": [Call(np.array(1, "int32"), [lambda x: x, lambda x: x * x, lambda x: -x], X)],
    "scan": [
        Call(lambda total, x: (0.5 * total + x, total * x), X[0], X),
        Call(lambda total, x: (0.5 * total + x, total * x), X[0], X, reverse=True),
    ],
    "fori_loop": [Call(1, 4, lambda i, x: x * x * 0.1 + i, X)],
    "map vectorized_map": [Call(lambda x: x[0] * x[1:], T), Call(lambda x: x * 2, V)],
    "softmax log_softmax": [Call(X), Call(T, 0), Call(T, (1, 2)), Call(X, None)],
    "glu sparsemax": [Call(X), Call(T, 0)],
    "elu celu leaky_relu hard_shrink soft_shrink squareplus": [Call(X), Call(X, 0.7)],
    "gelu": [Call(X), Call(X, False), Call(X, True)],
    "threshold": [Call(X, 0.5, -3.0)],
    "one_hot": [Call(LABELS, 4), Call(abs(N), num_classes=10, axis=1, dtype="int32")],
    "multi_hot": [Call(abs(N), 10), Call(LABELS, 5)],
    "conv": [
        Call(IMAGES, normal(3, 2, 3, 4), 2, "same"),
        Call(T, normal(2, 4, 1), dilation_rate=2),
    ],
    "conv_transpose": [Call(IMAGES, normal(3, 3, 2, 3), 2), Call(T, normal(2, 1, 4), 2, "same")],
    "depthwise_conv": [Call(IMAGES, normal(3, 2, 3, 2), 1, "same", None, 2)],
    "separable_conv": [Call(IMAGES, normal(3, 3, 3, 2), normal(1, 1, 6, 2), 2)],
    "max_pool average_pool": [
        Call(IMAGES, 2, 2),
        Call(IMAGES, (3, 2), 1, "valid", "channels_last"),
    ],
    "adaptive_average_pool adaptive_max_pool": [Call(IMAGES, (3, 2)), Call(IMAGES, 1)],
    "space_to_depth": [Call(IMAGES, 2)],
    "dot_product_attention": [
        Call(normal(2, 3, 2, 4), normal(2, 5, 2, 4), normal(2, 5, 2, 4), normal(2, 2, 3, 5)),
        Call(normal(2, 3, 2, 4), normal(2, 3, 2, 4), normal(2, 3, 2, 4), scale=0.3, is_causal=True),
    ],
    "depth_to_space": [Call(normal(2, 1, 3, 8), 2)],
    "moments": [Call(T, [0, 1]), Call(X, [1], True)],
    "normalize": [Call(X), Call(X, 0, 1), Value(0 * X)],
    "batch_normalization": [Call(X, V, P[0], -1), Call(X, V[:3], P[:, 0], 0, W[:3], Y[:, 0])],
    "layer_normalization": [Call(T), Call(T, V, W), Call(T, X, Y, (1, 2), 0.1)],
    "rms_normalization": [Call(T), Call(T, V, epsilon=0.1)],
    "binary_crossentropy": [Call(ONE_HOT, P), Call(P, X, True)],
    "categorical_crossentropy": [Call(ONE_HOT, P), Call(P, X, from_logits=True, axis=0)],
    "sparse_categorical_crossentropy": [Call(LABELS, P), Call(LABELS[:, None], X, True)],
    "psnr": [Call(X, Y, 2.0)],
}
_IMAGE = {
    "resize": [
        *(Call(IMAGES, (9, 5)), Call(IMAGES[0], size=[3, 16]), Call(IMAGES, (18, 8), "nearest")),
        *(Call(IMAGES, (4, 3), how, True) for how in ("bilinear", "bicubic")),
        Call(IMAGES, (4, 4), crop_to_aspect_ratio=True),
        Call(IMAGES, (4, 4), pad_to_aspect_ratio=True, fill_value=0.5),
    ],
    "pad_images": [Call(IMAGES, 1, 2, 0, 3), Call(IMAGES[0], 1, None, None, 2, 9, 11)],
    "crop_images": [Call(IMAGES, 1, 2, 0, 3), Call(IMAGES[0], 1, None, None, 2, 3, 4)],
    "extract_patches": [
        *(Call(IMAGES, 3), Call(IMAGES[0], (2, 3), 2, padding="same"), Call(IMAGES, 2, 1, 2)),
    ],
    "extract_patches_3d": [Call(IMAGES[None], 2), Call(IMAGES, (1, 2, 3), 2)],
    "map_coordinates": [Call(X, POINTS, n, mode, 0.5) for n in (0, 1) for mode in FILLS],
    "affine_transform": [
        *(Call(IMAGES, SHIFTS, "nearest"), Value(IMAGES[0], SHIFTS[0], fill_value=0.5)),
        *(Value(IMAGES, SHIFTS, fill_mode=mode) for mode in FILLS),
    ],
    "rgb_to_grayscale": [Call(IMAGES), Call(IMAGES[0, ..., :1])],
    "rgb_to_hsv": [Call(IMAGES), Value(np.float32([[[0, 0, 0], [1, 1, 0], [0.5, 0.5, 0.5]]]))],
    "hsv_to_rgb sobel_edges": [Call(IMAGES)],
    "gaussian_blur": [Call(IMAGES), Call(IMAGES[0], (5, 3), (2.0, 0.5))],
    "ssim": [Call(IMAGES, IMAGES[::-1] ** 2, filter_size=3)],
}
_ACTIVATIONS = {
    "linear tanh sigmoid softplus softsign silu swish selu relu6 hard_sigmoid hard_silu hard_swish "
    "hard_tanh log_sigmoid sparse_plus sparse_sigmoid tanh_shrink mish exponential": [Call(3 * X)],
    "elu celu leaky_relu hard_shrink soft_shrink squareplus": [Call(X), Call(X, 0.7)],
    "softmax log_softmax glu sparsemax": [Call(X), Call(T, 0)],
    "gelu": [Call(X), Call(X, True)],
    "relu": [Call(X), Call(X, 0.1, 2.0, 0.5)],
    "threshold": [Call(X, 0.5, -3.0)],
}
# These are compared by the shape, the dtype, the mean and the spread of their draws.
MANY = (100, 100)
_RANDOM = {
    "normal truncated_normal uniform": [Call(MANY), Call(MANY, 1.0, 3.0, "float32", 1)],
    "randint": [Call(MANY, -2, 9)],
    "categorical": [Call(X, 4000)],
    "dropout": [Call(np.ones(MANY, "float32"), 0.25)],
    "shuffle": [Call(N, 1)],
    "gamma": [Call(MANY, 2.0)],
    "beta": [Call(MANY, 2.0, 5.0)],
    "binomial": [Call(MANY, 9.0, 0.3)],
}
CASES = {
    part: {name: calls for names, calls in table.items() for name in names.split()}
    for part, table in [
        *(("ops", _OPS), ("ops.image", _IMAGE), ("activations", _ACTIVATIONS), ("random", _RANDOM)),
    ]
}
