"""The functions of `keras.ops`, for real arrays of any backend, traced arrays and symbols.

They also take Variables, lists and numbers. Images are channels last: `(batch, *space, channels)`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from xpnet._base.porting import missing_from

# Each module is imported when one of its functions is first used.
# fmt: off
_MODULES = {
    "activation": (
        "celu", "elu", "gelu", "glu", "hard_shrink", "hard_sigmoid", "hard_silu", "hard_swish",
        "hard_tanh", "leaky_relu", "log_sigmoid", "relu6", "selu", "silu", "soft_shrink",
        "softsign", "sparse_plus", "sparse_sigmoid", "sparsemax", "squareplus", "swish", "tanh",
        "tanh_shrink", "threshold",
    ),
    "attention": (
        "dot_product_attention",
    ),
    "batch": (
        "batch_mean", "batch_size",
    ),
    "fourier": (
        "fft", "fft2", "ifft2", "irfft", "rfft",
    ),
    "functions": (
        "erf", "erfc", "erfinv", "log_softmax", "logsumexp", "one_hot", "pad", "relu", "sigmoid",
        "softmax", "softplus", "stop_gradient",
    ),
    "spatial": (
        "average_pool", "conv", "conv_transpose", "max_pool",
    ),
    "control": (
        "cond", "fori_loop", "map", "scan", "switch", "vectorized_map",
    ),
    "creation": (
        "arange", "array", "cast", "convert_to_numpy", "convert_to_tensor", "copy", "dtype",
        "empty", "empty_like", "eye", "full", "full_like", "identity", "is_tensor", "linspace",
        "logspace", "ndim", "ones", "ones_like", "saturate_cast", "shape", "size", "tri", "zeros",
        "zeros_like",
    ),
    "elementwise": (
        "abs", "absolute", "add", "allclose", "arccos", "arccosh", "arcsin", "arcsinh", "arctan",
        "arctan2", "arctanh", "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_not",
        "bitwise_or", "bitwise_right_shift", "bitwise_xor", "cbrt", "ceil", "clip", "copysign",
        "cos", "cosh", "deg2rad", "divide", "divide_no_nan", "equal", "exp", "exp2", "expm1",
        "fabs", "floor", "floor_divide", "fmax", "fmin", "fmod", "greater", "greater_equal",
        "heaviside", "hypot", "isclose", "isfinite", "isinf", "isnan", "isneginf", "isposinf",
        "left_shift", "less", "less_equal", "lgamma", "log", "log10", "log1p", "log2", "logaddexp",
        "logaddexp2", "logical_and", "logical_not", "logical_or", "logical_xor", "maximum",
        "minimum", "mod", "multiply", "nan_to_num", "negative", "nonzero", "not_equal", "power",
        "rad2deg", "reciprocal", "right_shift", "round", "rsqrt", "select", "sign", "signbit",
        "sin", "sinc", "sinh", "sqrt", "square", "subtract", "tan", "true_divide", "trunc", "where",
    ),
    "indexing": (
        "argsort", "bincount", "digitize", "get_item", "in_top_k", "isin", "scatter",
        "scatter_update", "searchsorted", "segment_max", "segment_min", "segment_prod",
        "segment_sum", "slice", "slice_update", "sort", "take", "take_along_axis", "top_k",
        "unravel_index",
    ),
    "linalg": (
        "cholesky", "det", "eigh", "inv", "logdet", "lstsq", "matrix_power", "matrix_rank", "pinv",
        "qr", "slogdet", "solve", "solve_triangular", "svd",
    ),
    "nn": (
        "adaptive_average_pool", "adaptive_max_pool", "batch_normalization", "binary_crossentropy",
        "categorical_crossentropy", "depth_to_space", "depthwise_conv", "layer_normalization",
        "moments", "multi_hot", "normalize", "psnr", "rms_normalization", "separable_conv",
        "space_to_depth", "sparse_categorical_crossentropy",
    ),
    "products": (
        "cdist", "corrcoef", "cov", "cross", "dot", "einsum", "inner", "kron", "matmul", "norm",
        "outer", "tensordot", "trace", "vdot",
    ),
    "reductions": (
        "all", "amax", "amin", "any", "argmax", "argmin", "average", "count_nonzero", "cumprod",
        "cumsum", "diff", "max", "mean", "median", "min", "nanmax", "nanmean", "nanmin", "nanprod",
        "nanstd", "nansum", "nanvar", "percentile", "prod", "ptp", "quantile", "std", "sum",
        "trapezoid", "var",
    ),
    "shaping": (
        "append", "array_split", "broadcast_to", "column_stack", "concatenate", "diag", "diagflat",
        "diagonal", "dsplit", "dstack", "expand_dims", "extract_sequences", "flip", "fliplr",
        "flipud", "hsplit", "hstack", "meshgrid", "moveaxis", "ravel", "repeat", "reshape", "roll",
        "rot90", "split", "squeeze", "stack", "swapaxes", "tile", "transpose", "tril", "triu",
        "unstack", "vsplit", "vstack",
    ),
}
# fmt: on
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
_PARTS = ("image", "linalg", "nn")

if TYPE_CHECKING:
    from xpnet.ops import image as image
    from xpnet.ops.activation import *  # noqa: F403
    from xpnet.ops.attention import *  # noqa: F403
    from xpnet.ops.batch import *  # noqa: F403
    from xpnet.ops.control import *  # noqa: F403
    from xpnet.ops.creation import *  # noqa: F403
    from xpnet.ops.elementwise import *  # noqa: F403
    from xpnet.ops.fourier import *  # noqa: F403
    from xpnet.ops.functions import *  # noqa: F403
    from xpnet.ops.indexing import *  # noqa: F403
    from xpnet.ops.linalg import *  # noqa: F403
    from xpnet.ops.nn import *  # noqa: F403
    from xpnet.ops.products import *  # noqa: F403
    from xpnet.ops.reductions import *  # noqa: F403
    from xpnet.ops.shaping import *  # noqa: F403
    from xpnet.ops.spatial import *  # noqa: F403
else:
    __all__ = sorted(_HOMES)
    _HOMES["Padding"] = "spatial"  # A type for annotations, and no function.

    def __getattr__(name: str) -> Any:
        if name in _PARTS:
            return importlib.import_module(f"xpnet.ops.{name}")
        if name == "numpy":
            return importlib.import_module(__name__)
        if name not in _HOMES:
            missing_from(globals())(name)
        globals()[name] = getattr(importlib.import_module(f"xpnet.ops.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted([*_HOMES, *_PARTS])
