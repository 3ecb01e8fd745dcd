"""Models: layers that can be trained, evaluated and asked for predictions."""

from typing import TYPE_CHECKING

from xpnet._base.porting import missing_from
from xpnet.models.cloning import clone_model
from xpnet.models.loading import load_model, save_model
from xpnet.models.model import Model
from xpnet.models.sequential import Sequential

__all__ = ["Model", "Sequential", "clone_model", "load_model", "save_model"]


if not TYPE_CHECKING:
    __getattr__ = missing_from(globals())
