"""The older place of the image helpers of `xpnet.utils`, as in Keras."""

from typing import TYPE_CHECKING

from xpnet._base.porting import missing_from
from xpnet.utils import array_to_img, img_to_array, load_img, save_img

__all__ = ["array_to_img", "img_to_array", "load_img", "save_img"]

if not TYPE_CHECKING:
    __getattr__ = missing_from(globals())
