"""Reading tables from files and data frames."""

from xpnet.data.tables.reading import read_table
from xpnet.data.tables.table import Layout, Table

__all__ = ["Layout", "Table", "read_table"]
