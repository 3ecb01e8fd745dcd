"""Tables, folders of images, and splitting rows."""

from typing import TYPE_CHECKING

from xpnet._base.lazy import on_first_use
from xpnet.data.lazy import Labelled, LazyRows
from xpnet.data.preprocessing import Preprocessing
from xpnet.data.splitting import split_rows
from xpnet.data.tables import Table

if TYPE_CHECKING:
    from xpnet.data.encoding import TableEncoder
    from xpnet.data.images import ImageFolder, ImagePreprocessing
    from xpnet.data.tables import read_table
else:
    on_first_use(
        globals(),
        {
            ".encoding": "TableEncoder",
            ".images": "ImageFolder ImagePreprocessing",
            ".tables": "read_table",
        },
    )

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
