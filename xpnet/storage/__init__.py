"""Files that are written whole or not at all, and objects that can be rebuilt from them."""

from xpnet.storage.atomic import atomic_path, atomic_write, check_writable, remove_leftovers
from xpnet.storage.recorded import Recorded
from xpnet.storage.tensors import read_tensors, write_tensors

__all__ = [
    "Recorded",
    "atomic_path",
    "atomic_write",
    "check_writable",
    "read_tensors",
    "remove_leftovers",
    "write_tensors",
]
