"""Keeping images and their targets together when layers move them at random."""

import math
from collections.abc import Collection, Sequence
from typing import Any

from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.feature_maps import CONVOLUTIONS, feature_maps, has_area
from xpnet.graph.nodes import Node, ancestors
from xpnet.graph.primitives import Shape
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import Spec, trace
from xpnet.graph.variable import Variable
from xpnet.layers.augmentation import IMAGES, MASKS, Geometric, moved_alone
from xpnet.layers.internals import all_layers, internals
from xpnet.network.network import Network, is_model, network_of
from xpnet.objectives.head import OutputHead
from xpnet.storage.checked import checks_of
from xpnet.training.samples import Samples

_ROWS = 2
_LEAST_FLAT_IMAGE = 64  # Fewer outputs than this may match the number of pixels by chance.


def refuse_moved_inputs(network: Network, columns: Sequence[Array]) -> None:
    """Refuse to train a model that moves its input away from a target for each place in it."""
    specs = [Spec((_ROWS, *spec.shape[1:]), spec.dtype) for spec in map(Spec.of, columns)]
    if network.cache.recall(key := ("keeps places", *specs)):
        return
    signature = network.signature(columns)

    def check(*batch: Array) -> None:
        with moved_alone() as moved:
            outputs = network.forward(batch, True)
        per_output = network.trainer.objective.per_output
        for y, head, objective in zip(outputs, signature.heads, per_output, strict=True):
            for layer, images in moved if objective.weight else ():
                if _follows(y.node, head, [images.node], [x.node for x in batch]):
                    raise ValueError(_advice(layer, head))

    moves = any(isinstance(layer, Geometric) for layer in all_layers(network.layer))
    checked = trace(check, specs) if moves else signature
    network.cache.remember(key, True, checked.assumptions)


def _advice(layer: Geometric, head: OutputHead) -> str:
    return (
        f"In training, {layer!r} moves the image but not the target of {head.name!r}, which has a "
        "value for each place in it. Take that layer out of the model, and let fit move both: "
        f"model.fit(x, y, augment=[layers.{type(layer).__name__}(...)]). For train_on_batch, "
        f"first call layer({{{IMAGES!r}: x, {MASKS!r}: y}}, training=True)."
    )


def _follows(y: Node, head: OutputHead, images: Collection[Node], inputs: Sequence[Node]) -> bool:
    """Tell whether an output has a value for each place in the `images`."""
    nodes, derived = ancestors([y]), set(images)
    for node in nodes:
        if not derived.isdisjoint(node.operands):
            derived.add(node)
    if y not in derived or (len(head.shape) < 2 and head.loss_link == "softmax"):
        return False
    if y in feature_maps(nodes, images):
        return True
    pictures = [x for x in inputs if len(x.shape) > 2]
    if y in feature_maps(nodes, [x for x in pictures if x not in images], images):
        return False  # Its places are those of another input.
    # A decoder makes an image again from a code that has no places.
    decoded = [node for node in derived if node.op in CONVOLUTIONS and has_area(node)]
    return y in feature_maps(nodes, decoded) or any(
        _is_shaped_like(head, image) for image in [*images, *filter(has_area, pictures)]
    )


def _is_shaped_like(head: OutputHead, image: Node) -> bool:
    area = math.prod(sides := image.shape[1:3])
    if head.shape[:2] == sides:
        return area > 1 and (len(head.shape) > 2 or head.loss_link != "softmax")
    flat: list[Shape] = [(math.prod(image.shape[1:]),)]
    if head.loss_link:  # It may be a class for each pixel.
        flat += [(area,), (area, head.units)]
    return area >= _LEAST_FLAT_IMAGE and head.shape in flat


class Augmentation:
    """Moves the columns of a batch that hold images, or targets or weights for their places."""

    def __init__(
        self, network: Network, given: Any, samples: Samples, heads: Sequence[OutputHead]
    ) -> None:
        self._layers, inputs = _layers_in(given), network.raw_inputs()
        self._images = [i for i, symbol in enumerate(inputs) if symbol.ndim == 4]
        if not self._images:
            raise ValueError(
                "augment needs an input of shape (batch, height, width, channels), and the model "
                f"takes {[symbol.shape for symbol in inputs]}."
            )
        self._masks: list[int] = []
        self._flat: set[int] = set()
        """Those of the masks that have their height and width in one axis."""

        def find_masks(*batch: Array) -> None:
            outputs, nodes = network.forward(batch[: len(inputs)], False), [x.node for x in batch]
            images = [nodes[i] for i in self._images]
            for number, (y, head) in enumerate(zip(outputs, heads, strict=True)):
                if _follows(y.node, head, images, nodes[: len(inputs)]):
                    columns = range(len(inputs) + number, len(batch), len(heads))
                    self._masks += [i for i in columns if batch[i].ndim > 1]
                    area = math.prod(images[0].shape[1:3])
                    if len(head.shape) < 3 and not head.shape[0] % area:
                        self._flat.update(columns)

        trace(find_masks, samples.specs(_ROWS))
        with network.learned.stream.active():  # This builds the layers, and checks the shapes.
            moved = trace(lambda *batch: self(batch), samples.specs(_ROWS)).result
        for i in self._images:
            pairs = zip(inputs[i].shape[1:3], size := moved[i].shape[1:3], strict=True)
            if any(declared not in (None, length) for declared, length in pairs):
                raise ShapeError(
                    f"augment crops the images to {size}, but the model takes {inputs[i].shape}. "
                    f"Start it with xpnet.Input((None, None, {inputs[i].shape[-1]}))."
                )
        for variable in self.variables:
            variable.move(network.backend)

    @property
    def variables(self) -> list[Variable]:
        """How far the draws of layers with a seed have come."""
        return [variable for layer in self._layers for variable in internals(layer).state_variables]

    def describe(self) -> str:
        """Name the layers and their settings, for a checkpoint or another rank to compare."""
        return ", ".join(
            f"{type(x).__name__}{[getattr(x, k) for k in checks_of(type(x)) if k != 'name']}"
            for x in self._layers
        )

    def __call__(self, batch: Sequence[Array]) -> list[Array]:
        xp, (rows, height, width, *_) = array_namespace(), batch[self._images[0]].shape
        data = {
            IMAGES: [x if (x := batch[i]).ndim == 4 else x[..., None] for i in self._images],
            MASKS: [
                xp.reshape(batch[i], (rows, height, width, -1)) if i in self._flat else batch[i]
                for i in self._masks
            ],
        }
        for layer in self._layers:
            data = layer(data, training=True)
        moved = dict(zip(self._images + self._masks, data[IMAGES] + data[MASKS], strict=True))
        for i in self._flat.intersection(self._masks):
            moved[i] = xp.reshape(moved[i], (rows, -1, *batch[i].shape[2:]))
        return [moved.get(i, column) for i, column in enumerate(batch)]


def _layers_in(given: Any) -> list[Geometric]:
    """Read the argument `augment`."""
    if is_model(given) and (stack := network_of(given).stack) is not None:
        given = stack
    if isinstance(given, list | tuple):
        return [layer for each in given for layer in _layers_in(each)]
    if not isinstance(given, Geometric):
        raise TypeError(
            "augment takes RandomFlip, RandomTranslation, RandomRotation, RandomZoom and "
            f"RandomCrop, not {given!r}. A layer that moves no pixels belongs inside the model."
        )
    return [given]
