"""Exporting a model as plain C."""

from xpnet.interop.c.export import to_c
from xpnet.interop.c.report import CExport

__all__ = ["CExport", "to_c"]
