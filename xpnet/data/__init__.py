"""Tables, folders of images, and splitting rows."""

from xpnet.data.splitting import split_rows
from xpnet.data.tables import Table, read_table

__all__ = ["Table", "read_table", "split_rows"]
