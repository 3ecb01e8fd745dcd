"""Refusing to train a model whose own layers move an image away from its target."""

import math
from collections.abc import Mapping, Sequence

from xpnet.backends import Array
from xpnet.graph.feature_maps import LEAST_AREA, Kind, Side, follow, has_area, in_proportion
from xpnet.graph.nodes import Node, ancestors
from xpnet.graph.primitives import Shape
from xpnet.graph.tracing import Spec, trace
from xpnet.layers.augmentation import IMAGES, MASKS, Geometric, moved_alone
from xpnet.layers.internals import all_layers
from xpnet.layers.symbols import on_trial
from xpnet.network.network import Network
from xpnet.objectives.head import OutputHead


def refuse_moved_inputs(network: Network, batch: Sequence[Array], told: Mapping[str, bool]) -> None:
    """Check each output, but for those that the user has `told` do not move with the images."""
    columns = batch[: len(network.wired().inputs.names)]
    specs = [Spec((2, *spec.shape[1:]), spec.dtype) for spec in map(Spec.of, columns)]
    staying = tuple(name for name, moves in told.items() if not moves)
    if network.cache.recall(key := ("keeps places", staying, *specs)):
        return
    signature = network.signature(columns)

    def check(*inputs: Array) -> None:
        with moved_alone() as moved, on_trial():
            outputs = network.forward(inputs, True)
        per_output = network.objective.per_output
        for y, head, objective in zip(outputs, signature.heads, per_output, strict=True):
            for layer, axes, images in moved if objective.weight else ():
                others = [x.node for x in inputs if x.ndim > 2]
                if head.name not in staying and _follows(y.node, head, images.node, axes, others):
                    raise ValueError(_advice(layer, head))

    moves = any(isinstance(layer, Geometric) for layer in all_layers(network.layer))
    checked = trace(check, specs) if moves else signature
    network.cache.remember(key, True, checked.assumptions)


def _advice(layer: Geometric, head: OutputHead) -> str:
    return (
        f"In training, {layer!r} moves the image but not the target of {head.name!r}, which seems "
        "to have a value for each place in it. Take that layer out of the model, and let fit move "
        f"both: model.fit(x, y, augment=[layers.{type(layer).__name__}(...)]). For train_on_batch, "
        f"first call layer({{{IMAGES!r}: x, {MASKS!r}: y}}, training=True). If the target is the "
        "same however the image moves, keep the layer, and give fit or train_on_batch "
        f"augmented={{{head.name!r}: False}}."
    )


def _follows(
    y: Node, head: OutputHead, images: Node, axes: Sequence[int], inputs: Sequence[Node]
) -> bool:
    """Tell whether an output has a value for each place along those `axes` of the `images`."""
    nodes, sizes = ancestors([y]), [x.shape[1:] for x in (images, *filter(has_area, inputs))]
    for axis in axes:
        seeds = {x: Side.along(x.shape, axis, Kind.OTHER) for x in inputs if x.shape[axis] > 1}
        seeds[images] = Side.along(images.shape, axis)
        side = follow(nodes, seeds, axis, images.shape[1:3]).get(y)
        if images.shape[axis] == 1 or side is None or side.kind is Kind.OTHER:
            continue
        flat = side.kind is Kind.MIXED  # After pooling, a vector's length says nothing.
        if side.of_images or any(_is_shaped_like(head, size, flat) for size in sizes):
            return True
    return False


def _is_shaped_like(head: OutputHead, image: Shape, flat: bool) -> bool:
    """Tell whether a Dense layer's output has the image's sides, or if `flat`, their product."""
    area, channels = math.prod(sides := image[:2]), image[-1]
    shape = head.shape[:-1] if head.loss_link == "softmax" else head.shape
    for pair in (shape[:2], shape[-2:]):
        if pair == sides or (in_proportion(pair, sides) and math.prod(pair) >= LEAST_AREA):
            return True
    return flat and area >= LEAST_AREA and shape[:1] in ((area,), (area * channels,))
