"""Making an imported model treat masks as its Keras did, as its weights were trained so."""

from collections.abc import Sequence

from xpnet import layers
from xpnet.layers.internals import all_layers
from xpnet.layers.merging import Merge
from xpnet.layers.pooling import GlobalAveragePooling, GlobalMaxPooling
from xpnet.layers.symbols import Call, Symbol, symbols_in
from xpnet.network.network import is_model, network_of

_IGNORING = (
    *(GlobalMaxPooling, GlobalAveragePooling, layers.Dot, layers.Masking),
    *(layers.GroupNormalization, layers.UnitNormalization),
    *(layers.LayerNormalization, layers.RMSNormalization),
)
_DROPPING = (
    *(layers.Dot, layers.EinsumDense, layers.Operation),
    *(layers.Permute, layers.Reshape, layers.RMSNormalization),
)
_DROPPING_BEFORE_3 = (layers.Normalization, layers.Rescaling)
_DROPPING_SINCE_3_16 = (layers.RNN, layers.Bidirectional, layers.TimeDistributed)


def follow_keras(model: layers.Layer, version: tuple[int, ...]) -> list[str]:
    """Change the layers that treat masks otherwise in Keras, and list what may still differ."""
    found, notes = all_layers(model), []
    graphs = [wiring.calls for x in found if is_model(x) and (wiring := network_of(x).wiring)]
    calls = [call for graph in graphs for call in graph]
    for call in calls:
        if isinstance(call.layer, layers.MultiHeadAttention):
            call.layer.averages_when_blind = version < (3, 10) or _is_fused(call)
    sources = [x for x in found if isinstance(x, layers.Masking) or getattr(x, "mask_zero", False)]
    if not sources:
        return []
    dropping: tuple[type, ...] = _DROPPING + _DROPPING_BEFORE_3 * (version < (3, 0))
    dropping += _DROPPING_SINCE_3_16 * (version >= (3, 16))
    for layer in found:
        if isinstance(layer, _IGNORING) and not isinstance(layer, layers.GlobalAveragePooling1D):
            layer.reads_masks = False
        if isinstance(layer, dropping):
            layer.supports_masking = False
        elif isinstance(layer, Merge) and version >= (3, 4):
            layer.needs_every_mask = True
        elif isinstance(layer, Merge) and version >= (3, 0):
            layer.reads_masks = layer.supports_masking = False
        elif isinstance(layer, Merge):
            layer.reads_masks = False
            if len(sources) > 1:
                notes.append(f"{layer.name!r}: a step needs one of its inputs' masks, and not all")
    if version >= (3, 0):
        notes += _with_initial_states(calls)
    for graph in graphs if version >= (3, 8) else ():
        notes += _after_attention(graph, nested=graph is not graphs[0])
    return notes


def _is_fused(call: Call) -> bool:
    """Tell whether Keras attends with its backend's kernel, which zeroes no masked weights."""
    scores = call.arguments[1].get("return_attention_scores")
    return not (vars(call.layer)["dropout"] or scores or call.sources[0].ndim != 3)


def _with_initial_states(calls: list[Call]) -> list[str]:
    """Keras 3 fills in the argument `mask` only if a call has one argument that holds arrays."""
    several: dict[layers.Layer, set[bool]] = {}
    for call in calls:
        if isinstance(call.layer, layers.RNN | layers.Bidirectional) and not _names_a_mask(call):
            given = [*call.arguments[0], *call.arguments[1].values()]
            several.setdefault(call.layer, set()).add(sum(bool(symbols_in(x)) for x in given) > 1)
    for layer in (layer for layer, kinds in several.items() if kinds == {True}):
        layer.reads_masks = False
    return [_lost(layer) for layer, kinds in several.items() if len(kinds) > 1]


def _after_attention(calls: Sequence[Call], nested: bool) -> list[str]:
    """Keras's MultiHeadAttention takes the masks off its inputs, so later calls find none.

    Calls run in the order of their distance from the outputs. That of a tie is not followed here.
    """
    depths: dict[Call, int] = {}
    stripped: dict[Symbol, Call] = {}  # By the earliest such call.
    for call in reversed(calls):
        depth = depths.setdefault(call, 0)
        for x in call.sources:
            depths[x.call] = max(depths.get(x.call, 0), depth + 1)
            if isinstance(call.layer, layers.MultiHeadAttention) and (nested or x.mask_ndim):
                stripped[x] = max(call, stripped.get(x, call), key=depths.__getitem__)
    notes = []
    for call in calls:
        others = [stripped[x] for x in call.sources if stripped.get(x, call) != call]
        lost = [other for other in others if depths[other] > depths[call]]
        if _names_a_mask(call) or all(depths[other] < depths[call] for other in others):
            continue
        partly = isinstance(call.layer, layers.MultiHeadAttention) and len(lost) < len(call.sources)
        if not lost or partly or is_model(call.layer):
            notes.append(_lost(call.layer))
        else:
            call.layer.reads_masks = call.layer.supports_masking = False
    return notes


def _names_a_mask(call: Call) -> bool:
    """Files before Keras 3.16 list the masks of most calls, which then get them in any case."""
    return "mask" in call.arguments[1]


def _lost(layer: layers.Layer) -> str:
    return f"{layer.name!r}: it gets a mask that Keras may have lost by then"
