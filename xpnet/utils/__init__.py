"""The helpers that Keras scripts take from `keras.utils`."""

from typing import TYPE_CHECKING

from xpnet._base.lazy import on_first_use
from xpnet.data.batch_parts import pack_x_y_sample_weight, unpack_x_y_sample_weight
from xpnet.data.pydataset import PyDataset
from xpnet.models.loading import register_keras_serializable
from xpnet.utils.seeding import set_random_seed

if TYPE_CHECKING:
    from xpnet.backend import clear_session
    from xpnet.utils.arrays import (
        normalize,
        split_dataset,
        to_categorical,
    )
    from xpnet.utils.files import get_file
    from xpnet.utils.image_folders import image_dataset_from_directory
    from xpnet.utils.images import array_to_img, img_to_array, load_img, save_img
    from xpnet.utils.sequences import pad_sequences, timeseries_dataset_from_array
    from xpnet.utils.showing import Progbar, plot_model
    from xpnet.utils.text_folders import text_dataset_from_directory
else:
    on_first_use(
        globals(),
        {
            "..backend": "clear_session",
            ".arrays": "normalize split_dataset to_categorical",
            ".files": "get_file",
            ".image_folders": "image_dataset_from_directory",
            ".images": "array_to_img img_to_array load_img save_img",
            ".sequences": "pad_sequences timeseries_dataset_from_array",
            ".showing": "Progbar plot_model",
            ".text_folders": "text_dataset_from_directory",
        },
    )

Sequence = PyDataset

__all__ = [
    "Progbar",
    "PyDataset",
    "Sequence",
    "array_to_img",
    "clear_session",
    "get_file",
    "image_dataset_from_directory",
    "img_to_array",
    "load_img",
    "normalize",
    "pack_x_y_sample_weight",
    "pad_sequences",
    "plot_model",
    "register_keras_serializable",
    "save_img",
    "set_random_seed",
    "split_dataset",
    "text_dataset_from_directory",
    "timeseries_dataset_from_array",
    "to_categorical",
    "unpack_x_y_sample_weight",
]
