"""Well-known image networks, with weights trained on ImageNet."""

from xpnet.applications.imagenet import imagenet_classes
from xpnet.applications.resnet import ResNet18, ResNet50

__all__ = ["ResNet18", "ResNet50", "imagenet_classes"]
