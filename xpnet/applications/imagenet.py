"""What networks trained on ImageNet share: class names, pixel statistics and timm's files."""

import os
from importlib import resources
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from xpnet import layers
from xpnet._base.extras import need
from xpnet.errors import DataError, ModelFileError
from xpnet.models import Model
from xpnet.storage import limits

_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
SCALE, OFFSET = 1 / (255 * _DEVIATION), -_MEAN / _DEVIATION
_STATISTICS = ("weight", "bias", "running_mean", "running_var")


def imagenet_classes() -> list[str]:
    """Return the 1,000 class names, in the order of the output units."""
    text = (resources.files(__package__) / "imagenet-classes.txt").read_text(encoding="utf-8")
    return [line for line in text.splitlines() if not line.startswith("#")]


def standardising_layer() -> layers.Rescaling:
    """Return the layer that takes RGB from 0 to 255 to ImageNet's mean and deviation."""
    return layers.Rescaling(SCALE.tolist(), OFFSET.tolist(), name="standardise")


def download_weights(repository: str) -> str:
    """Return the path of a Hugging Face repository's weights, downloading them the first time."""
    hub = need("huggingface_hub", "pretrained")
    try:
        path = str(hub.hf_hub_download(repository, "model.safetensors"))
        if not _is_whole(path):  # A proxy's login page, say, which the hub's cache would keep.
            path = str(hub.hf_hub_download(repository, "model.safetensors", force_download=True))
        if not _is_whole(path):
            raise ValueError("the reply is not a safetensors file")
    except Exception as error:  # Each release of the hub passes on another HTTP library's errors.
        raise DataError(
            f"Cannot download the weights of {repository} ({type(error).__name__}: {error}). "
            "Check your connection and try again. Or fetch model.safetensors from "
            f"https://huggingface.co/{repository} another way, and pass its path as `weights`."
        ) from error
    return path


def _is_whole(path: str) -> bool:
    try:
        with safetensors.safe_open(path, "np"):
            return True
    except (safetensors.SafetensorError, MemoryError):
        return False


def load_timm_weights(model: Model, path: str | os.PathLike[str]) -> None:
    """Give each layer the tensors that PyTorch saved under its name."""
    path = os.path.expanduser(path)
    try:
        with open(path, "rb") as file:
            limits.check_file(file, limits.MODEL, "it")
        tensors = safetensors.numpy.load_file(path)
    except (OSError, TypeError, ModelFileError, safetensors.SafetensorError) as error:
        raise DataError(
            f"Cannot read {path!r} as a safetensors file: {str(error).rstrip('.')}. `weights` is "
            "'imagenet', None, or the path of timm's model.safetensors."
        ) from error
    foreign = f"{path!r} does not hold the weights of a {model.name}:"
    values = {}
    for layer in model.layers:
        roles = _STATISTICS[: len(layer.weights)]
        for role, weight in zip(roles, layer.weights, strict=True):
            if (key := f"{layer.name}.{role}") not in tensors:
                raise DataError(f"{foreign} it has no {key!r}.")
            values[weight] = _channels_last(tensors.pop(key))
            if values[weight].shape != weight.shape:
                raise DataError(f"{foreign} its {key!r} has another shape.")
    # A deeper ResNet has every tensor of a shallower one.
    if extra := [k for k in tensors if not k.startswith("fc.") and "num_batches" not in k]:
        raise DataError(f"{foreign} it also has {min(extra)!r}.")
    model.set_weights([values[weight] for weight in model.weights])


def _channels_last(tensor: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Reorder PyTorch's `(out, in, *size)`."""
    return np.ascontiguousarray(tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T)
