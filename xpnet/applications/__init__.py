"""Well-known image networks, with weights trained on ImageNet."""

from typing import TYPE_CHECKING

from xpnet._base.porting import missing_from
from xpnet.applications.densenet import DenseNet121, DenseNet169, DenseNet201
from xpnet.applications.imagenet import imagenet_classes
from xpnet.applications.mobilenet_v2 import MobileNetV2
from xpnet.applications.resnet import ResNet18, ResNet50
from xpnet.applications.resnet_v2 import ResNet50V2, ResNet101V2, ResNet152V2
from xpnet.applications.vgg16 import VGG16
from xpnet.applications.vgg19 import VGG19
from xpnet.applications.xception import Xception

__all__ = [
    "VGG16",
    "VGG19",
    "DenseNet121",
    "DenseNet169",
    "DenseNet201",
    "MobileNetV2",
    "ResNet18",
    "ResNet50",
    "ResNet50V2",
    "ResNet101V2",
    "ResNet152V2",
    "Xception",
    "imagenet_classes",
]

if not TYPE_CHECKING:
    __getattr__ = missing_from(globals())
