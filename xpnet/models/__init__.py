"""Models: layers that can be trained, evaluated and asked for predictions."""

from xpnet.models.model import Model
from xpnet.models.sequential import Sequential

__all__ = ["Model", "Sequential"]
