"""The rounding error of convolutions and their gradients: `python -m ci.benchmarks.rounding`."""

import math
from unittest import mock

import numpy as np
import torch

import xpnet
from xpnet.compiler.cpu.winograd import patches

from .report import print_table

CASES = [  # The input's shape, the kernel's size and the stride.
    ((32, 32, 32, 32), 3, 1),
    ((32, 8, 8, 256), 3, 1),
    ((32, 16, 16, 64), 5, 1),
    ((32, 200, 64), 5, 1),
    ((32, 28, 28, 64), 4, 2),
    ((32, 16, 16, 64), 4, 2),
]


def ours(stride, x, kernel, dy):
    def all_three(x, kernel, dy):
        def total(pair):
            return xpnet.array_namespace(x).sum(xpnet.ops.conv(*pair, stride, "same") * dy)

        return xpnet.ops.conv(x, kernel, stride, "same"), *xpnet.grad(total)((x, kernel))

    return xpnet.jit(all_three, compile=True)(x, kernel, dy)


def direct(*arrays):
    with mock.patch.object(patches, "_LEAST_CHANNELS", math.inf):
        return ours(*arrays)


def theirs(stride, *arrays):
    x, kernel, dy = (torch.from_numpy(array).requires_grad_() for array in arrays)
    convolve = getattr(torch.nn.functional, f"conv{x.ndim - 2}d")
    filters, padding = kernel.permute(-1, -2, *range(x.ndim - 2)), (len(kernel) - stride) // 2
    y = convolve(x.movedim(-1, 1), filters, None, stride, padding).movedim(1, -1)
    return [each.detach().numpy() for each in (y, *torch.autograd.grad(y, (x, kernel), dy))]


def main():
    rng, table = np.random.default_rng(0), []
    for shape, size, stride in CASES:
        window = (size,) * (len(shape) - 2)
        x, dy = rng.normal(size=(2, *shape))
        dy = dy[:, *(slice(None, None, stride) for _ in window)]
        arrays = np.maximum(x, 0), rng.normal(size=(*window, shape[-1], shape[-1])), dy
        arrays = [array.astype(np.float32) for array in arrays]
        exact = theirs(stride, *(array.astype(np.float64) for array in arrays))
        table.append([*("x".join(map(str, each)) for each in (shape, window)), str(stride)])
        for method in (ours, direct, theirs):
            pairs = zip(method(stride, *arrays), exact, strict=True)
            table[-1].append(
                f"{max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs):.1e}"
            )
    header = ["Input", "Kernel", "Stride", "Winograd", "Direct", "PyTorch"]
    print_table("Relative RMS error against float64, the worst of the three results", header, table)


if __name__ == "__main__":
    main()
