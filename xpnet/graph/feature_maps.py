"""Finding the nodes that still have a value for each place in an image, as a feature map has.

Flattening a map keeps its places. They are lost where an operation sums or picks among them, as
global pooling or a Dense layer after a Flatten does.
"""

from collections.abc import Collection, Container, Iterable

from xpnet.graph.nodes import Node
from xpnet.graph.primitives import REDUCTIONS, Primitive

CONVOLUTIONS = frozenset({Primitive.CONV, Primitive.CONV_INPUT_GRAD})
_WINDOWED = CONVOLUTIONS | {Primitive.MAX_POOL, Primitive.SUM_POOL, Primitive.SLICE}


def feature_maps(
    nodes: Iterable[Node], images: Collection[Node], barriers: Container[Node] = ()
) -> Collection[Node]:
    """Return those of `nodes`, which are listed operands first, that are maps of the `images`."""
    # How many neighbouring elements of each belong to one place, or 0 if that is not known.
    channels = {image: image.shape[-1] if len(image.shape) > 3 else 1 for image in images}
    for node in nodes:
        operands = node.operands[:1] if node.op is Primitive.MATMUL else node.operands
        found = [_channels_after(node, x, channels[x]) for x in operands if x in channels]
        kept = [count for count in found if count is not None]
        if kept and node not in barriers:
            channels.setdefault(node, max(kept))
    return channels.keys()


def has_area(node: Node) -> bool:
    """Tell whether a node is shaped like images that have a height and a width."""
    return len(node.shape) > 3 and min(node.shape[1:3]) > 1


def _channels_after(node: Node, x: Node, channels: int) -> int | None:
    """Return the channels of an operation on the map `x`, or `None` if it loses the places."""
    if node.op in _WINDOWED and has_area(node):
        return node.shape[-1]
    if node.op in _WINDOWED | REDUCTIONS | {Primitive.MATMUL}:
        within_a_place = node.shape[:-1] == x.shape[:-1] and x.shape[-1] <= channels
        return node.shape[-1] if within_a_place else None
    if node.op is Primitive.TRANSPOSE and node.param[-1] != len(node.shape) - 1:
        return 0
    joins = node.op in (Primitive.CONCAT, Primitive.BROADCAST) and x.shape[-1] == channels
    return node.shape[-1] if joins else channels
