"""Several small networks for the columns of a table, computed together."""

import itertools
import math
import reprlib
from collections.abc import Sequence
from typing import Any, ClassVar, Unpack

import array_api_compat as compat
import numpy as np

from xpnet import activations, initializers
from xpnet._base.arguments import integer
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.graph.variable import Variable
from xpnet.layers.base import Layer, LayerOptions, as_float
from xpnet.layers.checks import check_rank, fixed_once_built
from xpnet.layers.noise import dropped
from xpnet.layers.symbols import OpenShape
from xpnet.storage.checked import Checks, fraction

EMBEDDING = 4
"""How many numbers each member learns from the bins of one column."""

# Adam moves all weights by about the same step, so a weight with a larger factor learns faster.
_GATE_FACTOR = 6.0
_EMBEDDING_FACTORS = (3.0, 12.0)  # Of the first member and the last, which then differ more.
_GATE_PENALTY = 0.02


def _as_widths(widths: Any, what: str) -> tuple[int, ...]:
    if not isinstance(widths, tuple | list) or not widths:
        raise ValueError(f"{what} lists the layers' widths, such as (96, 32), not {widths!r}.")
    return tuple(integer(width, what) for width in widths)


def _as_edges(edges: Any, what: str) -> list[list[float]]:
    if not isinstance(edges, tuple | list | np.ndarray):
        raise ValueError(f"{what} has a list of numbers for each feature, not {edges!r}.")
    with np.errstate(over="ignore"):
        columns = [np.asarray(each, np.float32) for each in edges]
    for place, each in enumerate(columns):
        sound = each.ndim == 1 and len(each) != 1 and np.isfinite(each).all()
        if not sound or (np.diff(each) < np.finfo(np.float32).tiny).any():
            raise ValueError(
                f"{what}[{place}] must be empty, or two or more finite numbers in rising order, "
                f"not {reprlib.repr(each.tolist())}."
            )
    return [each.tolist() for each in columns]


class MLPEnsemble(Layer):
    """Map `(batch, features)` to `(batch, members, units)`, by MLPs that share no weights.

    Average the members with `GlobalAveragePooling1D`. Features should be standardised.

    Beside the features themselves, a member gets a learned piecewise-linear function of each one
    that has `edges`, as in Gorishniy and others (2022). That lets it follow steps and sharp bends,
    as a decision tree does. It also multiplies each feature by a learned gate, on which a small L1
    penalty is added to the loss, so that useless features fade.

    Args:
        units: The length of each member's output, which has no activation.
        members: The number of networks.
        hidden: The widths of a member's ReLU layers.
        edges: For the first features in order, the edges of their bins. An empty list skips one.
        dropout: The share of hidden units that is zeroed in training.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.

    Examples:
        >>> layer = xpnet.layers.MLPEnsemble(1, members=5, edges=[[-2, 0, 1, 2], [], [-1, 0, 1]])
        >>> layer(np.ones((2, 4))).shape
        (2, 5, 1)
    """

    checks: ClassVar[Checks] = {
        "units": fixed_once_built(integer),
        "members": fixed_once_built(integer),
        "hidden": fixed_once_built(_as_widths),
        "edges": fixed_once_built(_as_edges),
        "dropout": fraction,
    }

    def __init__(
        self,
        units: int,
        members: int = 8,
        hidden: Sequence[int] = (96, 32),
        edges: Sequence[Sequence[float]] = (),
        dropout: float = 0.0,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        self.units, self.members, self.hidden = units, members, hidden
        self.edges, self.dropout = edges, dropout

    def build(self, input_shape: OpenShape) -> None:
        check_rank(input_shape, "(batch, features)", at_least=2, at_most=2)
        features, members = input_shape[1], self.members
        self.gate = self.add_weight(
            (members, features, 1), "zeros", regularizer=_gate_penalty, name="gate"
        )
        if len(self.edges) > self.gate.shape[1]:
            raise ShapeError(f"it has edges for {len(self.edges)} features, not {features}.")
        self.kernels, self.biases = [], []
        widths = itertools.pairwise((self.gate.shape[1], *self.hidden, self.units))
        for depth, (before, after) in enumerate(widths, 1):
            self.kernels.append(self.__add_kernel(before, after, f"kernel{depth}"))
            self.biases.append(self.add_weight((members, 1, after), "zeros", name=f"bias{depth}"))
        if binned := sum(map(bool, self.edges)):
            shape = (binned, max(map(len, self.edges)) - 1, members * EMBEDDING)
            first = initializers.RandomUniform(-0.1, 0.1)
            self.embeddings = self.add_weight(shape, first, name="embeddings")
            self.mixing = self.__add_kernel(binned * EMBEDDING, self.hidden[0], "mixing")

    def call(self, x: Array, training: bool = False) -> Array:
        x, gate = as_float(x), 1 + _GATE_FACTOR * self.gate.value
        if x.shape[1:] != gate.shape[1:2]:
            raise ShapeError(f"it was built for {gate.shape[1]} features, not {x.shape[-1]}.")
        xp = array_namespace(x)
        y = xp.matmul(x, gate * self.kernels[0].value) + self.biases[0].value
        if any(self.edges):
            y = y + self.__from_bins(x, gate)
        for kernel, bias in zip(self.kernels[1:], self.biases[1:], strict=True):
            y = dropped(activations.relu(y), self.dropout if training else 0.0)
            y = xp.matmul(y, kernel.value) + bias.value
        return xp.permute_dims(y, (1, 0, 2))

    def __add_kernel(self, before: int, after: int, name: str) -> Variable:
        limit = math.sqrt(6 / (before + after))  # Glorot's, for one member.
        first = initializers.RandomUniform(-limit, limit)
        return self.add_weight((self.members, before, after), first, name=name)

    def __from_bins(self, x: Array, gate: Array) -> Array:
        """Return what the piecewise-linear functions add to each member's first layer."""
        xp, device, (binned, bins, _) = array_namespace(x), compat.device(x), self.embeddings.shape
        places = np.flatnonzero([len(each) for each in self.edges]).astype(np.int32)
        low, high, slope = np.zeros((3, binned, 1, bins))
        for row, edges in enumerate(filter(None, self.edges)):
            used = row, 0, slice(len(edges) - 1)
            low[used], high[used] = edges[:-1], edges[1:]
            slope[used] = 1 / np.diff(edges) / math.sqrt(len(edges) - 1)
        factors = np.geomspace(*_EMBEDDING_FACTORS, self.members)[:, None, None]
        low, high, slope, middle, factors = (
            xp.asarray(each, dtype=x.dtype, device=device)
            for each in (low, high, slope, np.clip(0, low, high), factors)
        )
        places = xp.asarray(places, device=device)
        columns = xp.expand_dims(xp.permute_dims(xp.take(x, places, axis=1), (1, 0)), axis=2)
        # How much of each bin lies between 0 and the value.
        shares = (xp.minimum(xp.maximum(columns, low), high) - middle) * slope
        y = xp.matmul(shares, self.embeddings.value)
        y = xp.permute_dims(xp.reshape(y, (binned, -1, self.members, EMBEDDING)), (2, 1, 0, 3))
        gates = xp.repeat(xp.take(gate, places, axis=1), EMBEDDING, axis=1) * factors
        y = xp.reshape(y, (self.members, -1, binned * EMBEDDING))
        return xp.matmul(y, gates * self.mixing.value)


def _gate_penalty(gate: Array) -> Array:
    xp = array_namespace(gate)
    return _GATE_PENALTY * xp.mean(xp.abs(1 + _GATE_FACTOR * gate))
