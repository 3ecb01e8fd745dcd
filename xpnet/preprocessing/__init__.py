"""The older place of some of `xpnet.utils`, as in Keras."""

from typing import TYPE_CHECKING

from xpnet._base.porting import missing_from
from xpnet.preprocessing import image, sequence, text
from xpnet.utils import (
    image_dataset_from_directory,
    text_dataset_from_directory,
    timeseries_dataset_from_array,
)

__all__ = [
    "image",
    "image_dataset_from_directory",
    "sequence",
    "text",
    "text_dataset_from_directory",
    "timeseries_dataset_from_array",
]

if not TYPE_CHECKING:
    __getattr__ = missing_from(globals())
