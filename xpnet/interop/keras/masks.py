"""Making an imported model lose its masks where Keras does, as its weights were trained so."""

from xpnet import layers
from xpnet.layers.internals import all_layers
from xpnet.layers.merging import Merge
from xpnet.layers.pooling import GlobalAveragePooling, GlobalMaxPooling
from xpnet.layers.symbols import Symbol
from xpnet.network.network import is_model, network_of

_IGNORING = (
    *(GlobalMaxPooling, GlobalAveragePooling, layers.Dot),
    *(layers.GroupNormalization, layers.UnitNormalization),
)
_DROPPING = (
    *(layers.Dot, layers.EinsumDense, layers.Operation),
    *(layers.Permute, layers.Reshape, layers.RMSNormalization),
)
_DROPPING_SINCE_3_16 = (layers.RNN, layers.Bidirectional, layers.TimeDistributed)


def follow_keras(model: layers.Layer, version: tuple[int, ...]) -> list[str]:
    """Change the layers that treat masks otherwise in Keras, and list what may still differ."""
    found, notes = all_layers(model), []
    sources = [x for x in found if isinstance(x, layers.Masking) or getattr(x, "mask_zero", False)]
    for layer in found if sources else ():
        if isinstance(layer, _IGNORING) and not isinstance(layer, layers.GlobalAveragePooling1D):
            layer.reads_masks = False
        if isinstance(layer, _DROPPING + _DROPPING_SINCE_3_16 * (version >= (3, 16))):
            layer.supports_masking = False
        elif isinstance(layer, Merge) and version >= (3, 0):
            layer.needs_every_mask = True
        elif isinstance(layer, Merge) and len(sources) > 1:
            notes.append(f"{layer.name!r}: a step needs one of its inputs' masks, and not all")
        if is_model(layer) and version >= (3, 16):  # Earlier files list each call's masks.
            notes += _after_attention(layer)
    return notes


def _after_attention(model: layers.Layer) -> list[str]:
    """Keras's MultiHeadAttention takes the masks off its inputs, so later calls find none."""
    stripped, notes, wiring = set[Symbol](), [], network_of(model).wiring
    for call in wiring.calls if wiring else ():
        attends = isinstance(call.layer, layers.MultiHeadAttention)
        if not stripped.isdisjoint(call.sources):
            if is_model(call.layer) or (attends and not stripped.issuperset(call.sources)):
                notes.append(f"{call.layer.name!r}: it gets a mask that Keras has lost by then")
            else:
                call.layer.reads_masks = call.layer.supports_masking = False
        stripped.update(call.sources if attends else ())
    return notes
