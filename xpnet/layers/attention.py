"""Layers in which each position of a sequence takes a weighted mean over another, or itself."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Unpack

from xpnet import constraints, initializers, ops, random, regularizers
from xpnet._base.arguments import flag, integer
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph import attached
from xpnet.graph.tracer import array_namespace
from xpnet.graph.variable import Variable
from xpnet.layers import added_losses
from xpnet.layers.base import LayerOptions, as_float
from xpnet.layers.checks import as_axes, check_rank, feature_axes, fixed_once_built, weight_checks
from xpnet.layers.einsum_dense import EinsumDense
from xpnet.layers.internals import internals
from xpnet.layers.masks import check_kept
from xpnet.layers.noise import Stochastic
from xpnet.layers.symbols import OpenShape
from xpnet.ops.attention import attend, dot_scores, fitted
from xpnet.storage.checked import Check, Checks, OwnerCheck, fraction, one_of, optional, run_check

_SEQUENCES = "(batch, steps, features)"
_OF_WEIGHTS = {**weight_checks("kernel"), **weight_checks("bias")}


class _Attending(Stochastic):
    checks: ClassVar[Checks] = {"dropout": fraction}
    dropout: float

    def compute_mask(self, inputs: Any, mask: Any = None) -> Array | None:
        """Return the query's mask, which the output carries.

        Args:
            inputs: What the layer's first argument is.
            mask: Its mask, or for a list one or `None` for each array.
        """
        mask = mask[0] if isinstance(inputs, list | tuple) and mask is not None else mask
        return None if mask is None else ops.cast(mask, "bool")

    def __xpnet_dropout__(self, training: bool) -> Callable[[Array, Array], Array] | None:
        """Draw one seed for all blocks of queries. The gradient then draws a block's bits again."""
        if not (training and self.dropout):
            return None
        with self.__xpnet_drawing__():
            seed, rate = random.randint(2, 0, 2**30), self.dropout
        return lambda weights, first: random.dropout(weights, rate, seed=seed + first)


def _passed_on(check: Check | OwnerCheck) -> OwnerCheck:
    """Make a check for a setting that the layers inside have too."""

    def pass_on(layer: "MultiHeadAttention", name: str, value: Any) -> Any:
        value = run_check(check, layer, name, value)
        for inner in internals(layer).sublayers():
            setattr(inner, name, value)
        return value

    return OwnerCheck(pass_on)


def _as_lengths(shape: Any, what: str) -> tuple[int, ...]:
    given = shape if isinstance(shape, tuple | list) and shape else (shape,)
    return tuple(integer(n, f"Each length in {what}") for n in given)


def _check_alike(first: OpenShape, second: OpenShape, axes: Sequence[int], problem: str) -> None:
    pairs = ((first[axis], second[axis]) for axis in axes)
    if len(first) != len(second) or any(None not in pair and pair[0] != pair[1] for pair in pairs):
        raise ShapeError(f"{problem}, but their shapes are {tuple(first)} and {tuple(second)}.")


def _check_shapes(query: OpenShape, value: OpenShape, key: OpenShape, axes: Sequence[int]) -> None:
    """Refuse sequences that do not fit each other, if attention runs along `axes`."""
    steps = range(len(query) - 1)
    problem = f"query and value may differ only in the last axis and in the axes {tuple(axes)}"
    _check_alike(query, value, [axis for axis in steps if axis not in axes], problem)
    _check_alike(value, key, steps, "value and key may differ only in the last axis")


def _per_step(mask: Any, x: Array, name: str) -> Array:
    """Return the mask of a sequence's steps, with a last axis of length 1 for its features."""
    layout = "a value for each step, and none for the features"
    return fitted(ops.convert_to_tensor(mask), tuple(x.shape[:-1]), name, layout)[..., None]


def _cleared(x: Array, *masks: Any) -> Array:
    """Put zeros in a sequence's padding. If that is NaN, a weight of 0 would not keep it out."""
    own = attached.mask_of(x)
    for mask in (mask for mask in masks if mask is not None):
        x = attached.attach(ops.where(_per_step(mask, x, "A mask"), x, 0), own)
    return x


class MultiHeadAttention(_Attending):
    """Scaled dot-product attention with several heads: Vaswani and others (2017).

    `layer(query, value, key=None)` maps a query of shape `(batch, queries, features)` and a value
    of shape `(batch, keys, any)` to the query's shape. `call` describes masks and scores. Memory is
    linear in the lengths.

    Args:
        num_heads: The number of heads.
        key_dim: The size of each head's queries and keys.
        value_dim: The size of each head's values, by default `key_dim`.
        dropout: In training, the probability of zeroing an attention weight.
        use_bias: Whether the projections have biases.
        output_shape: The lengths that replace the query's last axis. By default it stays.
        attention_axes: The axes to attend along, by default all but the first and the last.
        sliding_window: If given, a query sees only keys that are fewer positions away.
        flash_attention: Has no effect.
        kernel_initializer: Gives the first values of the kernels: a name, an initializer or a
            function.
        bias_initializer: Gives the first values of the biases: a name, an initializer or a
            function.
        kernel_regularizer: A penalty on the kernels: a name, a regularizer, a function or `None`.
        bias_regularizer: A penalty on the biases: a name, a regularizer, a function or `None`.
        activity_regularizer: A penalty on the projected inputs and on the output, given likewise.
        kernel_constraint: A limit on the kernels: a name, a constraint, a function or `None`.
        bias_constraint: A limit on the biases: a name, a constraint, a function or `None`.
        use_gate: Whether each head's result is multiplied by a sigmoid of the projected query.
        seed: Fixes this layer's dropout. With `None` it follows `xpnet.seed`.
        **options: `name` and `trainable`, as for `Layer`.

    Examples:
        >>> layer = xpnet.layers.MultiHeadAttention(num_heads=2, key_dim=4)
        >>> target, source = np.ones((3, 5, 8)), np.ones((3, 7, 6))
        >>> y, scores = layer(target, source, return_attention_scores=True)
        >>> y.shape, scores.shape
        ((3, 5, 8), (3, 2, 5, 7))
    """

    checks: ClassVar[Checks] = {
        **dict.fromkeys(("num_heads", "key_dim"), fixed_once_built(integer)),
        **dict.fromkeys(("use_bias", "use_gate"), fixed_once_built(flag)),
        "value_dim": fixed_once_built(optional(integer)),
        "partial_output_shape": fixed_once_built(optional(_as_lengths)),
        "attention_axes": optional(as_axes),
        "sliding_window": optional(integer),
        "flash_attention": optional(flag),
        **{name: _passed_on(check) for name, check in _OF_WEIGHTS.items()},
    }
    averages_when_blind = False
    """Whether a query that is padding or sees no key weighs all keys equally, as in Keras."""

    def __init__(
        self,
        num_heads: int,
        key_dim: int,
        value_dim: int | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        output_shape: int | Sequence[int] | None = None,
        attention_axes: int | Sequence[int] | None = None,
        sliding_window: int | None = None,
        flash_attention: bool | None = None,
        kernel_initializer: initializers.InitializerLike = "glorot_uniform",
        bias_initializer: initializers.InitializerLike = "zeros",
        kernel_regularizer: regularizers.RegularizerLike = None,
        bias_regularizer: regularizers.RegularizerLike = None,
        activity_regularizer: regularizers.RegularizerLike = None,
        kernel_constraint: constraints.ConstraintLike = None,
        bias_constraint: constraints.ConstraintLike = None,
        use_gate: bool = False,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(seed, activity_regularizer=activity_regularizer, **options)
        self.num_heads, self.key_dim, self.value_dim = num_heads, key_dim, value_dim
        self.dropout, self.use_bias, self.use_gate = dropout, use_bias, use_gate
        self.partial_output_shape: Any = output_shape
        self.attention_axes: Any = attention_axes
        self.sliding_window, self.flash_attention = sliding_window, flash_attention
        self.kernel_initializer, self.bias_initializer = kernel_initializer, bias_initializer
        self.kernel_regularizer, self.bias_regularizer = kernel_regularizer, bias_regularizer
        self.kernel_constraint, self.bias_constraint = kernel_constraint, bias_constraint

    def build(self, query_shape: OpenShape, value_shape: Any = None, key_shape: Any = None) -> None:
        if value_shape is None:
            raise ShapeError(
                "it takes a query and a value as two arguments: for self-attention, layer(x, x). "
                "So it goes in a functional model or a layer of your own, not in a Sequential."
            )
        super().build(query_shape)
        key_shape = key_shape or value_shape
        self.__axes(query_shape, value_shape, key_shape)
        heads, shared = self.num_heads, {name: getattr(self, name) for name in _OF_WEIGHTS}

        def dense(name: str, shape: OpenShape, summed: str, *lengths: int, **more: Any) -> Any:
            made = "cdefghijklmnopqrstuvwxyz"[: len(lengths)]
            equation, bias = f"...{summed},{summed}{made}->...{made}", self.use_bias and made
            layer = EinsumDense(
                equation, lengths, bias_axes=bias or None, name=name, **shared, **more
            )
            layer.supports_masking = True
            layer.build(shape)
            return layer

        self.query_dense = dense("query", query_shape, "a", heads, self.key_dim)
        self.key_dense = dense("key", key_shape, "a", heads, self.key_dim)
        sizes = heads, self.value_dim or self.key_dim
        if self.use_gate:
            self.gate_dense = dense("gate", query_shape, "a", *sizes, activation="sigmoid")
        self.value_dense = dense("value", value_shape, "a", *sizes)
        lengths = self.partial_output_shape or query_shape[-1:]
        self.output_dense = dense("attention_output", (*query_shape[:-1], *sizes), "ab", *lengths)

    def call(
        self,
        query: Array,
        value: Array,
        key: Array | None = None,
        query_mask: Array | None = None,
        value_mask: Array | None = None,
        key_mask: Array | None = None,
        attention_mask: Array | None = None,
        return_attention_scores: bool = False,
        training: bool = False,
        use_causal_mask: bool = False,
    ) -> Any:
        """Attend from each query to the keys. One that sees no key gets the output's bias.

        Args:
            query: An array of shape `(batch, queries, features)`.
            value: One of shape `(batch, keys, any)`.
            key: One of shape `(batch, keys, any)`, by default `value`.
            query_mask: Booleans `(batch, queries)`, false for padding. By default the query's own.
            value_mask: The same for `value`.
            key_mask: The same for `key`.
            attention_mask: Booleans that are false where a query must not see a key. They broadcast
                to `(queries, keys)`, `(batch, queries, keys)` or `(batch, heads, queries, keys)`.
            return_attention_scores: Whether to return the weights `(batch, heads, queries, keys)`
                too, as they were before dropout.
            training: Whether dropout applies.
            use_causal_mask: Whether a query sees no key at a later position than its own.
        """
        if value_mask is None and key_mask is None and attention_mask is None:
            check_kept(self, value, "value_mask")
        key = value if key is None else key
        query, value, key = (as_float(ops.convert_to_tensor(x)) for x in (query, value, key))
        xp, axes = array_namespace(query), self.__axes(query.shape, value.shape, key.shape)
        if len(axes) > 1 and (use_causal_mask or self.sliding_window):
            raise ShapeError(
                f"a causal mask or a sliding window needs one axis of steps, not the axes {axes}. "
                "Set attention_axes to one, or pass an attention_mask."
            )
        # The other axes and the heads come first, and the attended axes become one.
        order = (*(a for a in range(query.ndim) if a not in axes), *axes, query.ndim)
        outer = (*(query.shape[a] for a in order[: -len(axes) - 2]), self.num_heads)
        queries, keys = (tuple(x.shape[axis] for axis in axes) for x in (query, key))

        def arranged(x: Array, steps: tuple[int, ...]) -> Array:
            return _joined(xp.permute_dims(x, order), len(outer), steps)

        masks = []
        if query_mask is not None:
            masks.append(arranged(_per_step(query_mask, query, "query_mask")[..., None], queries))
        for name, mask in ("value_mask", value_mask), ("key_mask", key_mask):
            if mask is not None:
                masks.append(arranged(_per_step(mask, value, name)[..., None], keys).mT)
        if attention_mask is not None:
            masks.append(_pairwise(ops.convert_to_tensor(attention_mask), outer, queries, keys))
        if not self.averages_when_blind:
            query = _cleared(query, query_mask)
            key, value = (_cleared(x, value_mask, key_mask) for x in (key, value))
        projected = self.query_dense(query), self.key_dense(key), self.value_dense(value)
        if self.activity_regularizer:
            added_losses.add_activity(self, self.activity_regularizer, projected)
        causal = flag(use_causal_mask, "use_causal_mask")
        masked = functools.partial(attend, masks=masks, causal=causal, window=self.sliding_window)
        heads, scores = masked(
            arranged(projected[0] * self.key_dim**-0.5, queries),
            arranged(projected[1], keys),
            values := arranged(projected[2], keys),
            drop=self.__xpnet_dropout__(training),
            with_weights=flag(return_attention_scores, "return_attention_scores"),
        )
        if self.averages_when_blind and masks:
            ones = xp.ones_like(values[..., :1])
            blind = masked(xp.zeros_like(heads[..., :1]), ones, ones)[0] == 0
            heads = xp.where(blind, xp.mean(values, axis=-2, keepdims=True), heads)
            scores = None if scores is None else xp.where(blind, 1 / math.prod(keys), scores)
        heads = xp.reshape(heads, (*outer, *queries, heads.shape[-1]))
        heads = xp.permute_dims(heads, tuple(map(order.index, range(len(order)))))
        y = self.output_dense(heads * self.gate_dense(query) if self.use_gate else heads)
        return y if scores is None else (y, xp.reshape(scores, (*outer, *queries, *keys)))

    def compute_output_shape(
        self, query_shape: OpenShape, value_shape: Any = None, key_shape: Any = None
    ) -> OpenShape:
        """Return the output's shape.

        Args:
            query_shape: The query's shape, with the batch first.
            value_shape: The value's, which changes nothing.
            key_shape: The key's, likewise.
        """
        return (*query_shape[:-1], *(self.partial_output_shape or query_shape[-1:]))

    def __axes(self, query: OpenShape, value: OpenShape, key: OpenShape) -> tuple[int, ...]:
        """Check the inputs' shapes, and return the axes to attend along."""
        check_rank(tuple(query), _SEQUENCES, 3)
        given, last = self.attention_axes or range(1, len(query) - 1), len(query) - 1
        if last in feature_axes(given, len(query)):
            raise ShapeError(f"attention_axes={given} must leave out the last axis, the features.")
        axes = tuple(axis % len(query) for axis in given)
        _check_shapes(query, value, key, axes)
        return axes


def _joined(x: Array, start: int, lengths: tuple[int, ...]) -> Array:
    """Make one axis of those from `start` that broadcast to `lengths`."""
    xp, stop = array_namespace(x), start + len(lengths)
    before, own, after = x.shape[:start], x.shape[start:stop], x.shape[stop:]
    lengths = own if math.prod(own) == 1 else lengths
    x = xp.broadcast_to(x, (*before, *lengths, *after))
    return xp.reshape(x, (*before, math.prod(lengths), *after))


def _pairwise(mask: Array, outer: OpenShape, queries: OpenShape, keys: OpenShape) -> Array:
    """Give a mask for pairs of a query and a key the axes of the scores."""
    shape, pair = (*outer, *queries, *keys), len(queries) + len(keys)
    own = max(min(mask.ndim - pair, len(outer)), 0)  # Missing axes are those nearest to the heads.
    layout = "a value for each query and key. For padding, pass (batch, 1, keys) or a value_mask"
    mask = fitted(mask, (*shape[:own], *shape[-pair:]), "attention_mask", layout)
    mask = mask[*[slice(None)] * own, *[None] * (len(outer) - own), ...]
    return _joined(_joined(mask, len(outer), queries), len(outer) + 1, keys)


class Attention(_Attending):
    """Attention without projections: Luong and others (2015).

    `layer([query, value])` or `layer([query, value, key])` maps a query of shape
    `(batch, queries, features)` and a value of shape `(batch, keys, any)` to
    `(batch, queries, any)`. Memory is linear in the lengths.

    Args:
        use_scale: Whether a learned number multiplies the dot products, or the argument of `tanh`.
        score_mode: "dot" for `query . key`, or "concat" for a learned multiple of
            `sum(tanh(query + key))`.
        dropout: In training, the probability of zeroing an attention weight.
        seed: Fixes this layer's dropout. With `None` it follows `xpnet.seed`.
        **options: `name` and `trainable`, as for `Layer`.

    Examples:
        >>> query, value = np.zeros((1, 1, 1)), np.array([[[1.0], [3.0], [50.0]]])
        >>> xpnet.layers.Attention()([query, value], mask=[None, np.array([[1, 1, 0]])]).tolist()
        [[[2.0]]]
    """

    checks: ClassVar[Checks] = {
        "use_scale": fixed_once_built(flag),
        "score_mode": fixed_once_built(one_of(("dot", "concat"))),
    }
    scale: Variable | None
    concat_score_weight: Variable | None

    def __init__(
        self,
        use_scale: bool = False,
        score_mode: str = "dot",
        dropout: float = 0.0,
        seed: int | None = None,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(seed, **options)
        self.use_scale, self.score_mode, self.dropout = use_scale, score_mode, dropout

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        self.scale = self.concat_score_weight = None
        self.__xpnet_add_weights__(_check_list(input_shape)[0][-1])

    def __xpnet_add_weights__(self, features: int) -> None:
        if self.use_scale:
            self.scale = self.add_weight((), "ones", name="scale")
        if self.score_mode == "concat":
            self.concat_score_weight = self.add_weight((), "ones", name="concat_score_weight")

    def __xpnet_scores__(self, query: Array, key: Array) -> Array:
        scale = 1 if self.scale is None else self.scale.value
        if self.concat_score_weight is None:
            return dot_scores(query * scale, key)
        return self.concat_score_weight.value * ops.sum(ops.tanh(scale * _sums(query, key)), -1)

    def call(
        self,
        inputs: Sequence[Array],
        mask: Sequence[Array | None] | None = None,
        training: bool = False,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Any:
        """Attend from each query to the keys. One that is masked or sees no key gets zeros.

        Args:
            inputs: `[query, value]`, or `[query, value, key]`.
            mask: For each of them, `None` or booleans `(batch, steps)` that are false for padding.
                By default their own.
            training: Whether dropout applies.
            return_attention_scores: Whether to return the weights `(batch, queries, keys)` too, as
                they were before dropout.
            use_causal_mask: Whether a query sees no key at a later position than its own.
        """
        is_list = isinstance(inputs, list | tuple)
        _check_list([tuple(x.shape) for x in inputs] if is_list else None)
        if mask is not None and not (isinstance(mask, list | tuple) and len(mask) in (2, 3)):
            raise ShapeError("mask must be a list [query_mask, value_mask]. Either may be None.")
        query, value, key = map(as_float, [*inputs, inputs[1]][:3])
        query_mask, *others = mask or [None]
        if all(x is None for x in others):
            check_kept(self, inputs[1], None)
        masks = [_per_step(x, value, "The value's mask").mT for x in others if x is not None]
        real = None if query_mask is None else _per_step(query_mask, query, "The query's mask")
        with_weights = flag(return_attention_scores, "return_attention_scores")
        y, scores = attend(
            query if with_weights else _cleared(query, query_mask),  # Keras scores padding too.
            _cleared(key, *others),
            _cleared(value, *others),
            score=self.__xpnet_scores__,
            masks=masks,
            causal=flag(use_causal_mask, "use_causal_mask"),
            drop=self.__xpnet_dropout__(training),
            with_weights=with_weights,
        )
        if real is not None:
            y = ops.where(real, y, 0)
        return y if scores is None else (y, scores)


def _check_list(shapes: Any) -> list[OpenShape]:
    is_list = isinstance(shapes, list | tuple) and all(isinstance(x, tuple) for x in shapes)
    if not is_list or len(shapes) not in (2, 3):
        raise ShapeError("it takes a list: [query, value], or [query, value, key].")
    query, value, key = [*shapes, shapes[1]][:3]
    check_rank(query, _SEQUENCES, 2)
    _check_shapes(query, value, key, [len(query) - 2])
    _check_alike(query, key, [-1], "query and key need the same number of features")
    return [query, value, key]


def _sums(query: Array, key: Array) -> Array:
    return query[..., None, :] + key[..., None, :, :]


class AdditiveAttention(Attention):
    """Like `Attention`, but scored by `sum(scale * tanh(query + key))`: Bahdanau and others (2015).

    Args:
        use_scale: Whether there is a learned `scale` for each feature.
        dropout: In training, the probability of zeroing an attention weight.
        seed: Fixes this layer's dropout. With `None` it follows `xpnet.seed`.
        **options: `name` and `trainable`, as for `Layer`.
    """

    def __init__(
        self,
        use_scale: bool = True,
        dropout: float = 0.0,
        *,
        seed: int | None = None,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(use_scale, dropout=dropout, seed=seed, **options)

    def __xpnet_add_weights__(self, features: int) -> None:
        if self.use_scale:
            self.scale = self.add_weight((features,), name="scale")

    def __xpnet_scores__(self, query: Array, key: Array) -> Array:
        scale = 1 if self.scale is None else self.scale.value
        return ops.sum(scale * ops.tanh(_sums(query, key)), -1)
