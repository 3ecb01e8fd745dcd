"""Turning a Keras layer's configuration into xpnet layers. Every key is accounted for."""

import contextlib
import dataclasses
import inspect
from typing import Any

import numpy as np

from xpnet import activations, constraints, layers, regularizers
from xpnet.interop.keras.extra_layers import ADDITIONS, SteepHardSigmoid
from xpnet.interop.keras.files import KerasFile
from xpnet.layers import Layer
from xpnet.layers.recurrent.cells import Cell
from xpnet.layers.vocabulary import Lookup

_RENAMED = {
    "BatchNormalizationV1": "BatchNormalization",
    "SyncBatchNormalization": "BatchNormalization",
    "ThresholdedReLU": "ReLU",
}
_RENAMED_KEYS = {("LeakyReLU", "alpha"): "negative_slope", ("ReLU", "theta"): "threshold"}
# These change nothing in prediction, so a model still imports where xpnet cannot follow one.
_ONLY_IN_TRAINING = {
    *("AugMix", "CutMix", "MixUp", "RandAugment", "RandomBrightness", "RandomColorDegeneration"),
    *("RandomColorJitter", "RandomContrast", "RandomElasticTransform", "RandomErasing"),
    *("RandomFlip", "RandomGaussianBlur", "RandomGrayscale", "RandomHue", "RandomInvert"),
    *("RandomPerspective", "RandomPosterization", "RandomRotation", "RandomSaturation"),
    *("RandomSharpness", "RandomShear", "RandomTranslation", "RandomZoom"),
}
_NOT_IN_FILES = ("Layer", "Operation", "Wrapper")
_ACTIVATION_LAYERS = ("ELU", "LeakyReLU", "ReLU", "Softmax")
_ACTIVATIONS = ("activation", "recurrent_activation")
_RECURRENT = (layers.RNN, layers.Bidirectional, layers.StackedRNNCells, Cell)
# These say where data enters, or how to compute the same result.
_WITHOUT_EFFECT = {"batch_input_shape", "input_shape", "input_length", "fused", "synchronized"}
_WITHOUT_EFFECT |= {"query_shape", "key_shape", "value_shape", "softmax_robust_masking"}
# Keys that xpnet's layer may lack, with the values at which they do nothing.
NEUTRAL = {
    **dict.fromkeys(("renorm", "rms_scaling", "sparse", "ragged", "optional"), False),
    **dict.fromkeys(("antialias", "crop_to_aspect_ratio", "pad_to_aspect_ratio"), False),
    "autocast": True,
    "time_major": False,
    "data_format": "channels_last",
    "fill_mode": "constant",
    "fill_value": 0,
    "interpolation": "bilinear",
    "groups": 1,
    "renorm_momentum": 0.99,
}


@dataclasses.dataclass
class ImportProblems:
    """What cannot be imported, and what is imported with a difference."""

    refused: list[str] = dataclasses.field(default_factory=list)
    changed: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Converted:
    """A layer, whether its data has channels first, and an activation to run after it."""

    layer: Layer
    channels_first: bool = False
    after: list[Layer] = dataclasses.field(default_factory=list)


def is_built_in(entry: dict[str, Any]) -> bool:
    """Tell Keras's own classes from a user's that have the same name."""
    package = (entry.get("module", "keras") or "").partition(".")[0]
    return package in ("keras", "tf_keras")


def convert(entry: dict[str, Any], name: str, file: KerasFile, notes: list[str]) -> Converted:
    """Make the layer, or raise a ValueError that lists what stands in the way."""
    try:
        return _convert(entry, name, file, notes)
    except (ValueError, TypeError) as error:
        if not (entry["class_name"] in _ONLY_IN_TRAINING and is_built_in(entry)):
            raise
        notes.append(f"its effect on training is dropped, as {str(error).rstrip('.')}")
        return Converted(layers.Identity(name=name))


def _convert(entry: dict[str, Any], name: str, file: KerasFile, notes: list[str]) -> Converted:
    kind, config = _RENAMED.get(entry["class_name"], entry["class_name"]), plain(entry["config"])
    _refuse_code_and_crops(kind, config)
    maker = getattr(layers, kind) if kind in layers.__all__ else ADDITIONS.get(kind)
    if not isinstance(maker, type) or kind in _NOT_IN_FILES or not is_built_in(entry):
        raise ValueError("xpnet has no such layer")
    if issubclass(maker, Lookup):
        _check_lookup(kind, config)
    layout = config.pop("data_format", None) or "channels_last"
    problems = [] if layout in ("channels_last", "channels_first") else [f"data_format={layout!r}"]
    problems += _precision(config.pop("dtype", None), notes) + _outdated(kind, config, file)
    if kind.startswith("SpatialDropout"):
        config.pop("noise_shape", None)  # The class decides it.
    if kind == "ActivityRegularization":
        config.pop("activity_regularizer", None)  # It repeats l1 and l2.
    after = []
    if issubclass(maker, layers.Wrapper):
        held = convert(config["layer"], f"{name}.layer", file, notes)
        config["layer"], after = held.layer, held.after
        layout = "channels_first" if held.channels_first else layout
    recurrent = issubclass(maker, _RECURRENT)
    made = _recurrent_parts(kind, config, name, file, notes) if recurrent else {}
    inner = config.get("activation")
    if isinstance(inner, dict) and inner["class_name"] in _ACTIVATION_LAYERS:
        after.append(convert(inner, f"{name}.activation", file, notes).layer)
        config["activation"] = "linear"
    settings = _accepted_settings(kind, maker, config, problems, notes)
    if problems:
        raise ValueError(f"xpnet lacks {' and '.join(problems)}")
    if kind == "BatchNormalization" and isinstance(axes := settings.get("axis"), list):
        settings["axis"] = axes[0] if len(axes) == 1 else axes
    if kind == "RandomSaturation" and isinstance(settings.get("factor"), list):
        settings["factor"] = [max(end, 0) for end in settings["factor"]]  # Below 0 is grey too.
    if kind == "Normalization" and settings.get("variance") is not None:
        settings["variance"] = floored(settings["variance"]).tolist()
    after += _split_activation(settings, name, layout, file)
    return Converted(maker(**settings | made | {"name": name}), layout == "channels_first", after)


def _recurrent_parts(
    kind: str, config: dict[str, Any], name: str, file: KerasFile, notes: list[str]
) -> dict[str, Any]:
    """Take out the arguments that become layers, activations too: they run inside the loop."""

    def held(entry: Any) -> Any:
        if isinstance(entry, list):
            return list(map(held, entry))
        inner = entry["config"].get("name", name).replace("/", ".")
        return convert(entry, inner, file, notes).layer

    if kind in ("GRU", "GRUCell"):
        config.setdefault("reset_after", False)  # Early Keras had no other form.
    if kind.endswith("Cell"):
        config.pop("implementation", None)
    keys = [key for key in ("cell", "cells", "layer", "backward_layer") if config.get(key)]
    made = {key: held(config.pop(key)) for key in keys}
    for key in _ACTIVATIONS:
        if isinstance(given := config.get(key), dict) and given["class_name"] in _ACTIVATION_LAYERS:
            made[key] = held(config.pop(key))
        elif given == "hard_sigmoid" and file.version < (3, 0):
            made[key] = SteepHardSigmoid(name=config.pop(key))
    return made


def _refuse_code_and_crops(kind: str, config: dict[str, Any]) -> None:
    if kind == "Lambda":
        raise ValueError("it holds Python code, which is never run")
    if kind == "RandomCrop":
        raise ValueError("what it predicts differs between versions of Keras")


def _check_lookup(kind: str, config: dict[str, Any]) -> None:
    """Refuse what a lookup cannot follow, and drop the keys that repeat other facts."""
    if any(isinstance(config.get(key), dict) for key in ("standardize", "split")):
        raise ValueError("it standardizes or splits with Python code, which is never run")
    if not isinstance(config.get("vocabulary"), list | None):
        raise ValueError("its vocabulary is in another file, which is never read")
    hashed = config.pop("oov_method", None) == "farmhash" or kind == "StringLookup"
    if hashed and config.get("num_oov_indices", 1) > 1:
        raise ValueError("xpnet shares unknown tokens out among several ids by another hash")
    for key in ("dtype", "salt", "vocabulary_size", "has_input_vocabulary"):
        config.pop(key, None)


def _accepted_settings(
    kind: str, maker: type, config: dict[str, Any], problems: list[str], notes: list[str]
) -> dict[str, Any]:
    """Pick the arguments for `maker`, and add each other setting to `problems` or `notes`."""
    accepted, settings = _parameters(maker), {}
    for key, value in config.items():
        key = _RENAMED_KEYS.get((kind, key), key)
        if key in _WITHOUT_EFFECT or key.endswith("_initializer"):
            continue
        if key.endswith(("_regularizer", "_constraint")) and value is not None:
            if key in accepted and (limit := _regularizer_or_constraint(key, value)):
                settings[key] = limit
            else:
                notes.append(f"its {key!r} is dropped, which matters only in training")
        elif key in _ACTIVATIONS and not _is_activation(value):
            problems.append(
                "a custom activation" if isinstance(value, dict) else f"{key}={value!r}"
            )
        elif key in accepted:
            settings[key] = value
        elif value is not None and value != NEUTRAL.get(key):
            problems.append(f"{key!r} set to {value!r:.60}")
    return settings


def floored(variance: Any) -> Any:
    """Keras's Normalization divides by at least 1e-7, where xpnet's leaves a constant unscaled."""
    return np.where(np.less(variance, 0), variance, np.maximum(variance, 1e-14))


def plain(value: Any, arrays: bool = False) -> Any:
    """Undo the wrapping that Keras gives tuples and arrays. Without `arrays`, both become lists."""
    if isinstance(value, list):
        return [plain(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if (kind := value.get("class_name")) in ("__tuple__", "__numpy__", "__tensor__"):
        inner = value.get("config", value)
        found = plain(inner["value" if "value" in inner else "items"], arrays)
        if not arrays or kind == "__tuple__":
            return found
        dtype = str(inner.get("dtype"))
        return np.array(
            found, "bool" if dtype == "bool" else "int32" if "int" in dtype else "float32"
        )
    return {key: plain(item, arrays) for key, item in value.items()}


def _parameters(maker: type) -> set[str]:
    inits = (vars(kind)["__init__"] for kind in maker.mro() if "__init__" in vars(kind))
    found = (p for init in inits for p in inspect.signature(init).parameters.values())
    return {p.name for p in found if p.kind is not p.VAR_KEYWORD} - {"self", "args", "weights"}


def _precision(policy: Any, notes: list[str]) -> list[str]:
    name = (
        policy["config"].get("name", "a quantized policy") if isinstance(policy, dict) else policy
    )
    if name in ("mixed_float16", "mixed_bfloat16", "float16", "float64"):
        notes.append(f"it computes in float32, not {name}")
    elif name not in (None, "float32"):
        return [f"the dtype {name!r}"]
    return []


def _outdated(kind: str, config: dict[str, Any], file: KerasFile) -> list[str]:
    """List the results that early Keras computed differently."""
    if file.backend == "theano" and "Conv" in kind:
        return ["Theano's flipped kernels"]
    if file.version < (2, 4) and config.get("interpolation") == "bilinear":
        return ["the bilinear interpolation of Keras before 2.4"]
    return []


def _is_activation(name: Any) -> bool:
    with contextlib.suppress(ValueError):
        return not isinstance(name, dict) and bool(activations.get(name))
    return False


def _regularizer_or_constraint(key: str, entry: Any) -> Any:
    """Make one of Keras's own. For a user's, return `None`."""
    module = constraints if key.endswith("_constraint") else regularizers
    if not isinstance(entry, dict) or not is_built_in(entry):
        return None
    kind = getattr(module, name) if (name := entry["class_name"]) in module.__all__ else None
    return kind(**entry["config"]) if isinstance(kind, type) else None


def _split_activation(
    settings: dict[str, Any], name: str, layout: str, file: KerasFile
) -> list[Layer]:
    """Take out an activation that xpnet's layer would apply differently."""
    activation, before = settings.get("activation"), []
    if activation == "hard_sigmoid" and file.version < (3, 0):  # Its slope was 1/5, and is 1/6.
        before = [layers.Rescaling(6 / 5, name=f"{name}.slope")]
    elif layout != "channels_first" or activation not in ("softmax", "log_softmax"):
        return []
    settings["activation"] = "linear"
    return [*before, layers.Activation(activation, name=f"{name}.activation")]
