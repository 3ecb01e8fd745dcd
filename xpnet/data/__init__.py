"""Tables, folders of images, and splitting rows."""

from xpnet.data.splitting import split_rows
from xpnet.data.tables import Table

__all__ = ["Table", "split_rows"]
