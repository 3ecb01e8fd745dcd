"""Reading tables from files and data frames."""

from xpnet.data.tables.table import Layout, Table

__all__ = ["Layout", "Table"]
