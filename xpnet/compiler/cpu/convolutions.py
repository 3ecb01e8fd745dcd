"""Choosing how to compute a convolution or one of its gradients, by estimated cycles."""

import math
from collections.abc import Iterator

from xpnet.compiler.cpu.conv import conv
from xpnet.compiler.cpu.conv_kernel_grad import conv_kernel_grad
from xpnet.compiler.cpu.stage import Stage
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.cpu.winograd import forward, kernel_grad
from xpnet.compiler.kernels import Kernel
from xpnet.compiler.rounding import ceil_div
from xpnet.graph.primitives import Primitive


def convolution(kernel: Kernel, target: Target) -> Iterator[Stage]:
    direct = _direct_cycles(kernel, target)
    if kernel.roots[0].op is Primitive.CONV_KERNEL_GRAD:
        summing = min(kernel_grad.plans(kernel, target), key=lambda p: p.cycles, default=None)
        if summing and summing.cycles < direct:
            return kernel_grad.conv_kernel_grad(kernel, summing, target)
        return conv_kernel_grad(kernel, target)
    sliding = min(forward.plans(kernel, target), key=lambda p: p.cycles, default=None)
    if sliding and sliding.cycles < direct:
        return forward.conv(kernel, sliding, target)
    return conv(kernel, target)


def _direct_cycles(kernel: Kernel, target: Target) -> float:
    """Count the multiply-adds that do not meet padding, at two vectors a cycle."""
    (root,) = kernel.roots
    images = root if root.op is Primitive.CONV_INPUT_GRAD else root.operands[0]
    weights = root if root.op is Primitive.CONV_KERNEL_GRAD else root.operands[1]
    products = images.shape[0] * math.prod(
        sum(len(window.overlap(tap, length)[0]) for tap in range(window.size))
        for window, length in zip(root.param, images.shape[1:], strict=False)
    )
    depth = math.prod(weights.shape[-2:]) // root.shape[-1]
    # With a stride, patches take about a fifth longer than their estimate too.
    slack = 1.2 if all(window.stride == 1 for window in root.param) else 1
    return slack * products * depth * ceil_div(root.shape[-1], target.lanes()) / 2
