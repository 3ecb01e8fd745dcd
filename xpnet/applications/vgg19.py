"""VGG16 with three more convolutions."""

from xpnet.applications.vgg16 import decode_predictions, preprocess_input, vgg

__all__ = ["VGG19", "decode_predictions", "preprocess_input"]

VGG19 = vgg("vgg19", 4, "cbe5617147190e668d6c5d5026f83318", "253f8cb515780f3b799900260a226db6")
