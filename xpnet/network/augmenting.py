"""`fit(augment=...)`: finding what in a batch belongs to places in its images, and moving it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from xpnet._base.arguments import flag
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.feature_maps import WINDOWED, Kind, Side, follow, has_area, in_proportion
from xpnet.graph.nodes import Node, ancestors
from xpnet.graph.primitives import ELEMENTWISE, Primitive, Shape
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import Spec, trace
from xpnet.graph.variable import Variable
from xpnet.layers.augmentation import (
    IMAGES,
    MASKS,
    CenterCrop,
    Geometric,
    ImageLayer,
    RandomCrop,
    RandomFlip,
    Resizing,
)
from xpnet.layers.internals import internals
from xpnet.network.network import Network, is_model, network_of
from xpnet.objectives.head import OutputHead
from xpnet.storage.checked import checks_of
from xpnet.training.samples import Samples

_ROWS = 2
_LEAST_PLACES = 16  # An output of fewer numbers is taken for no flattened image.
_CHANNELS_LAST = (0, 2, 3, 1)


class _Grid(NamedTuple):
    """Where a column has its places: each row reshapes to `(-1, height, width, after)`."""

    height: int
    width: int
    after: int

    @classmethod
    def at(cls, shape: Shape, axis: int) -> "_Grid":
        return cls(shape[axis], shape[axis + 1], math.prod(shape[axis + 2 :]))

    @property
    def size(self) -> Shape:
        return self.height, self.width

    def side(self, axis: int, kind: Kind = Kind.KEPT) -> Side:
        return Side(kind, self.size[axis - 1], self.after * (self.width if axis == 1 else 1))

    def as_images(self, x: Array) -> Array:
        xp = array_namespace(x)
        if (before := math.prod(x.shape[1:]) // math.prod(self)) > 1:
            x = xp.moveaxis(xp.reshape(x, (x.shape[0], before, *self)), 1, 3)
        return xp.reshape(x, (x.shape[0], *self.size, before * self.after))

    def restored(self, images: Array, like: Shape) -> Array:
        """Undo `as_images`, for images that may have been cropped since."""
        xp, shape = array_namespace(images), list(like[1:])
        for axis, old in enumerate(self.size, 1):
            if (new := images.shape[axis]) != old:
                at = self.side(axis).axis_in(like[1:])
                shape[at] = shape[at] // old * new
        if (before := images.shape[3] // self.after) > 1:
            images = xp.moveaxis(xp.reshape(images, (*images.shape[:3], before, self.after)), 3, 1)
        return xp.reshape(images, (like[0], *shape))


def read_augmented(network: Network, given: Any) -> dict[str, bool]:
    """Read the argument `augmented`: whether each input or output that it names is to move."""
    if given is None:
        return {}
    wiring = network.wired()
    if not isinstance(given, Mapping):
        return dict.fromkeys(wiring.outputs.names, flag(given, "augmented"))
    names = [*wiring.inputs.names, *wiring.outputs.names]
    if unknown := [key for key in given if key not in names]:
        raise ValueError(
            f"augmented has the key {unknown[0]!r}, but the inputs and outputs are {names}."
        )
    return {name: flag(moves, f"augmented[{name!r}]") for name, moves in given.items()}


class Augmentation:
    """Moves the columns of a batch that hold images, or targets or weights for their places."""

    def __init__(
        self, network: Network, given: Any, told: Mapping[str, bool], samples: Samples
    ) -> None:
        self._network, self._layers, self._told = network, _layers_in(given), told
        self._grids: dict[tuple[Spec, ...], dict[int, _Grid]] = {}
        self._grids_for(specs := samples.specs(_ROWS))
        with network.learned.stream.active():  # This builds the layers, and checks the shapes.
            moved = trace(lambda *batch: self(batch), specs).result
        for symbol, x in zip(network.raw_inputs(), moved, strict=False):
            pairs = zip(symbol.shape[1:], x.shape[1:], strict=True)
            if any(declared not in (None, length) for declared, length in pairs):
                raise ShapeError(
                    f"augment crops or resizes the images to {x.shape[1:]}, but the model takes "
                    f"{symbol.shape}. Leave their size open, as in xpnet.Input((None, None, 3))."
                )
        for variable in self.variables:
            variable.move(network.backend)

    @property
    def variables(self) -> list[Variable]:
        """How far the draws of layers with a seed have come."""
        return [variable for layer in self._layers for variable in internals(layer).own_state()]

    def describe(self) -> str:
        """Name the layers and what they move, for a checkpoint or another rank to compare."""
        layers = ", ".join(
            f"{type(x).__name__}{[getattr(x, k) for k in checks_of(type(x)) if k != 'name']}"
            for x in self._layers
        )
        return f"{layers} on the arrays {sorted(next(iter(self._grids.values())))}"

    def __call__(self, batch: Sequence[Array]) -> list[Array]:
        grids = self._grids_for([Spec((_ROWS, *x.shape[1:]), x.dtype) for x in batch])
        inputs, first = self._network.raw_inputs(), next(iter(grids))
        # Further inputs of signed integers or booleans hold labels, which must not be blended.
        images = [i for i in grids if i < len(inputs) and inputs[i].dtype.kind not in "ib"]
        images = list(dict.fromkeys([first, *images]))
        masks = [i for i in grids if i not in images]
        data = {
            key: [grids[i].as_images(batch[i]) for i in columns]
            for key, columns in ((IMAGES, images), (MASKS, masks))
        }
        for layer in self._layers:
            data = layer(data, training=True)
        moved = dict(zip(images + masks, data[IMAGES] + data[MASKS], strict=True))
        return [
            grids[i].restored(moved[i], x.shape) if i in moved else x for i, x in enumerate(batch)
        ]

    def _grids_for(self, specs: Sequence[Spec]) -> dict[int, _Grid]:
        """Return the grid of each column that moves, with the images first."""
        if (key := tuple(specs)) not in self._grids:
            found: list[dict[int, _Grid]] = []
            trace(lambda *batch: found.append(self._find(batch)), specs)
            self._grids[key] = found[-1]
        return self._grids[key]

    def _find(self, batch: Sequence[Array]) -> dict[int, _Grid]:
        network, names = self._network, self._network.wired().inputs.names
        inputs = [x.node for x in batch[: len(names)]]
        outputs = network.forward(batch[: len(names)], False)
        nodes = ancestors(y.node for y in outputs)
        found = _input_grids(dict(zip(names, inputs, strict=True)), nodes, self._told)
        grids = {i: grid for i, grid in found.items() if self._told.get(names[i], True)}
        image = next(iter(grids.values()))
        if not any(isinstance(layer, Geometric) for layer in self._layers):
            return dict([next(iter(grids.items()))])
        followed = []
        for axis in (1, 2):
            seeds = {
                inputs[i]: grid.side(axis, Kind.KEPT if i in grids else Kind.OTHER)
                for i, grid in found.items()
                if grid.size[axis - 1] > 1
            }
            followed.append(follow(nodes, seeds, axis, image.size))
        everywhere = [each[y.node] for each in followed for y in outputs if y.node in each]
        for i, grid in grids.items():
            self._check_view(names[i], grid, image, [] if names[i] in self._told else everywhere)
        for number, (y, head) in enumerate(zip(outputs, network.heads_of(outputs), strict=True)):
            sides = [each.get(y.node, Side(Kind.POOLED)) for each in followed]
            if target := self._target_grid(head, sides, image):
                self._check_view(head.name, target, image, sides)
                own, *weights = range(len(names) + number, len(batch), len(outputs))
                for i in [own, *(i for i in weights if batch[i].ndim > 1)]:
                    # Class indices and weights lack the output's last axes.
                    lacking = y.size // batch[i].size
                    if target.after % lacking:
                        raise _misfit(head.name, "has targets or weights that lack its places")
                    grids[i] = target._replace(after=target.after // lacking)
        return grids

    def _target_grid(self, head: OutputHead, sides: Sequence[Side], image: _Grid) -> _Grid | None:
        """Return where an output has the images' places, or `None` if its target stays."""
        told, (tall, wide) = self._told.get(head.name), sides
        if told is False:
            return None
        if tall.of_images and wide.of_images:
            if tall.stride != wide.stride * wide.length:
                raise _misfit(head.name, "does not have the height just before the width")
            return _Grid(tall.length, wide.length, wide.stride)
        if tall.of_images or wide.of_images:
            axis, side, other = (1, tall, wide) if tall.of_images else (2, wide, tall)
            moved = {each for layer in self._layers for each in layer.__xpnet_axes__(image.size)}
            # What a Dense layer makes of the other side may have its places again.
            beside = math.prod(head.shape) // side.length
            if other.kind is not Kind.MIXED or beside == 1 or moved <= {axis}:
                size = (side.length, 1) if axis == 1 else (1, side.length)
                return _Grid(size[0], size[1], side.stride) if axis in moved else None
            if told is None:
                raise _cannot_tell(head.name, head.shape)
        if told:
            return _grid_by_shape(head.name, head.shape, image)
        one_class = len(head.shape) == 1 and head.loss_link == "softmax"
        if one_class or math.prod(head.shape) < _LEAST_PLACES or tall.kind is Kind.OTHER:
            return None
        raise _cannot_tell(head.name, head.shape)

    def _check_view(self, name: str, grid: _Grid, image: _Grid, sides: Sequence[Side]) -> None:
        """Refuse moves that would not keep an array of another size in line with the images."""
        if grid.size == image.size:
            return
        if not all(side.centred for side in sides):
            raise _misfit(name, "seems to cover a part of them that is off their centre")
        small, large = sorted([grid.height, image.height])
        scaled = in_proportion(grid.size, image.size) and not large % small
        whole = scaled and all(side.whole for side in sides)
        sizes = f"{grid.size} places for images of {image.size}"
        for layer in (layer for layer in self._layers if isinstance(layer, Geometric)):
            kind = type(layer).__name__
            if not whole and not isinstance(layer, RandomFlip):
                why = "which are no whole view of them, as after a crop or a 'valid' convolution"
                raise _misfit(name, f"has {sizes}, {why}. RandomFlip can move that, but not {kind}")
            if grid.height < image.height and isinstance(layer, RandomCrop | CenterCrop | Resizing):
                raise _misfit(name, f"has only {sizes}, too few for {kind}")


def _input_grids(
    inputs: Mapping[str, Node], nodes: Sequence[Node], told: Mapping[str, bool]
) -> dict[int, _Grid]:
    """Return the grid of each input that has one. The first is that of the images."""
    names, columns = list(inputs), list(inputs.values())
    grids = {i: grid for i, x in enumerate(columns) if (grid := _grid_as_read(x, nodes))}
    moving = [i for i, name in enumerate(names) if told.get(name, True)]
    grey = [i for i in moving if len(columns[i].shape) == 3]
    if (first := next(iter([i for i in moving if i in grids] or grey), None)) is None:
        shapes = [columns[i].shape[1:] for i in moving]
        raise ValueError(
            "augment needs an input of shape (height, width, channels) or (height, width), or one "
            f"that the model first reshapes to that. It has {shapes}."
        )
    image = grids.get(first) or _Grid.at(columns[first].shape, 1)
    grids = {first: image} | grids
    for i in (i for i in moving if i not in grids):
        shape = columns[i].shape[1:]
        if shape == image.size or names[i] in told:
            grids[i] = _grid_by_shape(names[i], shape, image)
        elif in_proportion(shape, image.size) or not math.prod(shape) % math.prod(image.size):
            raise _cannot_tell(names[i], shape)
    return grids


def _grid_as_read(x: Node, nodes: Sequence[Node]) -> _Grid | None:
    """Return the grid that an input has, or is given by the model before any place moves."""
    same, images = {x}, [x] if len(x.shape) == 4 else []
    for node in nodes:
        if same.isdisjoint(node.operands):
            continue
        if node.op is Primitive.TRANSPOSE and node.param == _CHANNELS_LAST:
            if node.shape[3] < min(node.shape[1:3]) or _is_read_as_images(node, nodes):
                return _Grid.at(node.operands[0].shape, 2)
        elif node.op in (Primitive.SLICE, Primitive.CONCAT, Primitive.TAKE):
            same |= {node} if len(x.shape) == 4 and node.shape[2:] == x.shape[2:] else set()
        elif node.op in ELEMENTWISE or node.op is Primitive.RESHAPE:
            same.add(node)
            images += [node] if has_area(node) and len(node.shape) == 4 else []
    return _Grid.at(images[0].shape, 1) if images else None


def _is_read_as_images(x: Node, nodes: Sequence[Node]) -> bool:
    """Tell whether a convolution or a pooling takes `x` as it is laid out."""
    same = {x}
    for node in nodes:
        if not same.isdisjoint(node.operands):
            if node.op in WINDOWED:
                return True
            same |= {node} if node.op in ELEMENTWISE or node.op is Primitive.PAD else set()
    return False


def _grid_by_shape(name: str, shape: Shape, image: _Grid) -> _Grid:
    """Find the places in one row of an array that is known to have them."""
    pairs = [shape[axis : axis + 2] for axis in range(len(shape) - 1)]
    fitting = [pair for pair in pairs if in_proportion(pair, image.size)]
    if fitting:
        return _Grid.at(shape, pairs.index(max(fitting)))
    area = math.prod(image.size)
    if shape[:1] in ((area,), (area * image.after,)):
        return image._replace(after=math.prod(shape) // area)
    raise _misfit(name, f"has the shape {shape}, which does not show its height and width")


def _cannot_tell(name: str, shape: Shape) -> ValueError:
    return ValueError(
        f"augment cannot tell whether {name!r}, of shape {shape}, has values for places in the "
        f"images. Pass augmented={{{name!r}: True}} to move it with them, or False to leave it."
    )


def _misfit(name: str, fault: str) -> ShapeError:
    return ShapeError(
        f"augment cannot move {name!r} with the images: it {fault}. Give it the shape (height, "
        "width, channels) at the images' size, as padding='same' does. If it is the same however "
        f"they move, pass augmented={{{name!r}: False}}."
    )


def _layers_in(given: Any) -> list[ImageLayer]:
    """Read the argument `augment`."""
    if is_model(given) and (stack := network_of(given).stack) is not None:
        given = stack
    if isinstance(given, list | tuple):
        return [layer for each in given for layer in _layers_in(each)]
    if not isinstance(given, ImageLayer):
        raise TypeError(
            "augment takes layers that move or recolour images, such as RandomFlip and "
            f"RandomContrast, not {given!r}. Any other layer belongs inside the model."
        )
    return [given]
