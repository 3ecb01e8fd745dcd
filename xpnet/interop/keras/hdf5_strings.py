"""Finding damage to an HDF5 file's strings, which the library meets with gigabytes or a hang."""

import mmap
import re
import struct

from xpnet.errors import ModelFileError

# The start of an attribute that is read, in the one format of HDF5's that has no checksum.
_ATTRIBUTE = re.compile(
    rb"\x01.(.{6})(?:model_config|keras_version|backend|weight_names\d*)\0", re.DOTALL
)
_VARIABLE_LENGTH = 9  # The class of a type whose elements lie in heaps.


def check_strings(content: mmap.mmap) -> None:
    """HDF5 fills as much memory as a string claims to need before it looks for the string."""
    heaps = set()
    for found in _ATTRIBUTE.finditer(content):
        name, kind, space = map(_aligned, struct.unpack("<3H", found[1]))
        start = found.end(1) + name
        flags, unit = struct.unpack_from("<B11xI", content, start)
        rank, count = struct.unpack_from("<xB6xQ", content, start + kind)
        if flags & 15 == _VARIABLE_LENGTH:
            data = start + kind + space
            references = content[data : data + 16 * (count if rank else 1)]
            for length, heap in struct.iter_unpack("<IQ4x", references):
                if length * unit > len(content):
                    raise ModelFileError("it is damaged: a text in it is longer than the file.")
                heaps.add(heap)
    for heap in heaps:
        if content[heap : heap + 4] == b"GCOL":
            _check_heap(content, heap)


def _check_heap(content: mmap.mmap, start: int) -> None:
    """Step from entry to entry as HDF5 does, which never gets past one that takes no room."""
    at, end = start + 16, start + struct.unpack_from("<8xQ", content, start)[0]
    while at + 16 <= end:
        number, size = struct.unpack_from("<H6xQ", content, at)
        step = 16 + _aligned(size) if number else size  # Entry 0 is the free space.
        if not 0 < step <= end - at:
            raise ModelFileError("it is damaged: its texts do not fit together.")
        at += step


def _aligned(size: int) -> int:
    return -(-size // 8) * 8
