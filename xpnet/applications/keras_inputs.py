"""The three scales of pixels that Keras's networks were trained on, and the names of classes."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from xpnet import ops
from xpnet.applications import imagenet
from xpnet.utils import get_file

CLASS_INDEX_URL = (
    "https://storage.googleapis.com/download.tensorflow.org/data/imagenet_class_index.json"
)
CLASS_INDEX_MD5 = "c2c37ea517e94d9795004a39431a14cb"
_BGR_MEAN = np.array([103.939, 116.779, 123.68], np.float32)


def to_unit_range(x: Any) -> Any:
    """Scale pixels to between -1 and 1.

    Args:
        x: An array or a symbol, of RGB from 0 to 255.
    """
    return ops.cast(x, "float32") / 127.5 - 1


def to_standard_scores(x: Any) -> Any:
    """Standardize each channel by ImageNet's mean and deviation.

    Args:
        x: An array or a symbol, of RGB from 0 to 255.
    """
    return ops.cast(x, "float32") * imagenet.SCALE.astype("f4") + imagenet.OFFSET.astype("f4")


def to_centred_bgr(x: Any) -> Any:
    """Put blue first and red last, and subtract ImageNet's mean.

    Args:
        x: An array or a symbol, of RGB from 0 to 255.
    """
    return ops.cast(x, "float32")[..., ::-1] - _BGR_MEAN


def decode_predictions(preds: Any, top: int = 5) -> list[list[tuple[str, str, float]]]:
    """Return each row's best classes as `(WordNet id, name, score)`. Downloads the names once.

    Args:
        preds: What `predict` gave, of shape `(n, 1000)`.
        top: How many classes to give for each row.
    """
    scores = ops.convert_to_numpy(preds)
    if scores.shape[1:] != (1000,):
        raise ValueError(f"preds must have shape (n, 1000), not {scores.shape}.")
    path = get_file(origin=CLASS_INDEX_URL, file_hash=CLASS_INDEX_MD5, cache_subdir="models")
    index = json.loads(Path(path).read_text(encoding="utf-8"))
    ids, names = zip(*(index[str(n)] for n in range(1000)), strict=True)
    return [[(ids[n], names[n], float(row[n])) for n in np.argsort(-row)[:top]] for row in scores]
