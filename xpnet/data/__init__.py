"""Tables, folders of images, and splitting rows."""

from xpnet.data.encoding import TableEncoder
from xpnet.data.images import ImageFolder, ImagePreprocessing
from xpnet.data.lazy import Labelled, LazyRows
from xpnet.data.preprocessing import Preprocessing
from xpnet.data.splitting import split_rows
from xpnet.data.tables import Table, read_table

__all__ = [
    "ImageFolder",
    "ImagePreprocessing",
    "Labelled",
    "LazyRows",
    "Preprocessing",
    "Table",
    "TableEncoder",
    "read_table",
    "split_rows",
]
