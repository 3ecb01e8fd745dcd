"""Exporting a model as plain C."""

from xpnet.interop.c.export import CExport, to_c

__all__ = ["CExport", "to_c"]
