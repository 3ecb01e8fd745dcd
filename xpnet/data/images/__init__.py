"""Image files and folders of them, as uint8 pixels."""

from xpnet.data.images.folder import ImageFolder
from xpnet.data.images.preprocessing import ImagePreprocessing

__all__ = ["ImageFolder", "ImagePreprocessing"]
