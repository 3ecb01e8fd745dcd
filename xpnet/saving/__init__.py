"""Saving and loading models."""

from xpnet.saving.files import load

__all__ = ["load"]
