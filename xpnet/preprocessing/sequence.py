"""The older place of `xpnet.utils.pad_sequences`, as in Keras."""

from typing import TYPE_CHECKING

from xpnet._base.porting import missing_from
from xpnet.utils.sequences import pad_sequences

__all__ = ["pad_sequences"]

if not TYPE_CHECKING:
    __getattr__ = missing_from(globals())
