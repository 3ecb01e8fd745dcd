"""The image helpers of `tf.keras`: `ImageDataGenerator`, and some of `xpnet.utils`."""

from typing import TYPE_CHECKING

from xpnet._base.porting import missing_from
from xpnet.preprocessing.image.batches import Iterator
from xpnet.preprocessing.image.generator import ImageDataGenerator
from xpnet.utils import array_to_img, img_to_array, load_img, save_img

__all__ = ["ImageDataGenerator", "Iterator", "array_to_img", "img_to_array", "load_img", "save_img"]

if not TYPE_CHECKING:
    __getattr__ = missing_from(globals())
