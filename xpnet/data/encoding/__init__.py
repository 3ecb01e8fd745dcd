"""From a table's columns to a network's input."""

from xpnet.data.encoding.encoder import TableEncoder

__all__ = ["TableEncoder"]
