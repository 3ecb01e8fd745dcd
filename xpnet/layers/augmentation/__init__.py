"""Layers that resize, crop, move or recolour images."""

from xpnet.layers.augmentation.base import IMAGES, MASKS, Geometric, ImageLayer, moved_alone
from xpnet.layers.augmentation.colours import (
    RandomBrightness,
    RandomColorJitter,
    RandomContrast,
    RandomGrayscale,
    RandomHue,
    RandomSaturation,
)
from xpnet.layers.augmentation.framing import CenterCrop, RandomCrop, RandomFlip, Resizing
from xpnet.layers.augmentation.resampling import RandomRotation, RandomTranslation, RandomZoom

__all__ = [
    "IMAGES",
    "MASKS",
    "CenterCrop",
    "Geometric",
    "ImageLayer",
    "RandomBrightness",
    "RandomColorJitter",
    "RandomContrast",
    "RandomCrop",
    "RandomFlip",
    "RandomGrayscale",
    "RandomHue",
    "RandomRotation",
    "RandomSaturation",
    "RandomTranslation",
    "RandomZoom",
    "Resizing",
    "moved_alone",
]
