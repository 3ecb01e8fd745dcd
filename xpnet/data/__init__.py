"""Checking arrays and labels, and splitting rows."""

from xpnet.data.splitting import split_rows

__all__ = ["split_rows"]
