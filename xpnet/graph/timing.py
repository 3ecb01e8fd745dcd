"""What an engine reports about the pieces of a step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xpnet.graph.nodes import Node
from xpnet.graph.primitives import Primitive


@dataclass(frozen=True, eq=False)
class Work:
    """Nodes that are computed together, under the layer that made the first."""

    origin: str
    description: str
    flops: int

    @classmethod
    def of(cls, nodes: Sequence[Node]) -> "Work":
        names = " ".join(dict.fromkeys(node.op.name.lower() for node in nodes))
        return cls(nodes[0].origin, f"{list(nodes[0].shape)} {names}", matrix_flops(nodes[0]))


class Timing(NamedTuple):
    """One pass of some work, which threads could share in so many chunks."""

    work: Work
    seconds: float
    chunks: int


def matrix_flops(node: Node) -> int:
    """Count the operations of a matrix product, or of a convolution done directly.

    A loop counts those of all its steps.
    """
    match node.op:
        case Primitive.SCAN:
            return int(node.param.length) * sum(map(matrix_flops, node.param.body.nodes()))
        case Primitive.MATMUL:
            return 2 * node.size * node.operands[0].shape[-1]
        case Primitive.CONV:
            results, kernel = node, node.operands[1]
        case Primitive.CONV_INPUT_GRAD:
            results, kernel = node.operands
        case Primitive.CONV_KERNEL_GRAD:
            results, kernel = node.operands[1], node
        case _:
            return 0
    return 2 * math.prod(results.shape[:-1]) * kernel.size
