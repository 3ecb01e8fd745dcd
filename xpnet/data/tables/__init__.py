"""Reading tables from files and data frames."""

from typing import TYPE_CHECKING

from xpnet._base.lazy import on_first_use
from xpnet.data.tables.table import Layout, Table

if TYPE_CHECKING:
    from xpnet.data.tables.reading import read_table
else:
    on_first_use(globals(), {".reading": "read_table"})

__all__ = ["Layout", "Table", "read_table"]
