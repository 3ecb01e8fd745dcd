"""How large a file may be. Every reader asks here before it reads a user's file."""

import os
import re
from io import BufferedIOBase
from typing import BinaryIO, NamedTuple

from xpnet.errors import DataError, ModelFileError
from xpnet.storage.formats import LONGEST_HEADER, header_length, is_safetensors

_PADDING = 2**24  # So many zero bytes in a row are left by a failed copy, and are no content.
_BLOCK = 2**16
_MOST_GROWTH = 200  # Tables pack to a fifth or so. One byte repeated packs to a thousandth.


class Limit(NamedTuple):
    """The most that one kind of file may hold."""

    kind: str
    gib: int
    error: type[Exception]
    raw_starts: tuple[bytes, ...] = ()
    """How the formats begin that store plain pixels, and so may rightly end in zeros."""
    holds_arrays: bool = False
    """Whether the middle of such a file may rightly be zeros."""


MODEL = Limit("a model file", 16, ModelFileError, holds_arrays=True)
TABLE = Limit("a table", 16, DataError)
WORKBOOK = Limit("a workbook", 2, DataError)
IMAGE = Limit("an image", 4, DataError, raw_starts=(b"BM", b"II", b"MM", b"P"))  # BMP, TIFF, PNM.
LOG = Limit("a log", 1, DataError)
_INFLATED = Limit(f"a table that grows over {_MOST_GROWTH} times when unpacked", 1, DataError)


def check_file(file: BinaryIO, limit: Limit, subject: str) -> None:
    """Refuse a file that is too large or is padded. `subject` names it in the message.

    The file must be at its start, and is left there.
    """
    size = os.fstat(file.fileno()).st_size
    _check_size(size, limit, f"{subject} holds")
    if size > _PADDING:
        start, tail = file.read(64), size - _PADDING
        if limit.holds_arrays or start.startswith(b"PAR1"):  # Parquet need not pack its columns.
            declared = _declared_size(file, start)
            places = [tail, declared or tail] if declared <= tail else []
        else:
            places = [] if start.startswith(limit.raw_starts) else [tail, tail // 2]
        if any(_are_zeros(file, place) for place in places):
            raise _padded(limit, subject)
        file.seek(0)


def _are_zeros(file: BinaryIO, start: int) -> bool:
    file.seek(start)
    return not any(file.read(_BLOCK).strip(b"\0") for _ in range(_PADDING // _BLOCK))


def check_unpacked(size: int, packed: int, subject: str) -> None:
    """Refuse a compressed table if `packed` of its bytes unpack to too many."""
    _check_size(size, _INFLATED if size > _MOST_GROWTH * packed else TABLE, f"{subject} unpacks to")


def read_stream(stream: BufferedIOBase, subject: str, packed: BinaryIO | None = None) -> bytes:
    """Read a table whose size is not known: from a pipe, or as it is unpacked from `packed`."""
    blocks, size = [], 0
    while block := stream.read(_PADDING):
        blocks.append(block)
        size += len(block)
        if len(block) == _PADDING and not block.strip(b"\0"):
            raise _padded(TABLE, subject)
        if packed:
            check_unpacked(size, packed.tell(), subject)
        else:
            _check_size(size, TABLE, f"{subject} holds")
    return b"".join(blocks)


def _declared_size(file: BinaryIO, start: bytes) -> int:
    """Return where a file of weights, which may be zeros, says that it ends. Others give 0."""
    if start.startswith(b"\x89HDF"):
        at = {0: 40, 1: 44}.get(start[8], 28)  # By the version of the superblock.
        return int.from_bytes(start[at : at + 8], "little")
    if is_safetensors(start) and (length := header_length(file)) <= LONGEST_HEADER:
        ends = re.findall(rb'"data_offsets":\s*\[\s*\d+,\s*(\d{1,20})', file.read(length))
        return 8 + length + max(map(int, ends), default=0)
    return 0


def _check_size(size: int, limit: Limit, saying: str) -> None:
    if size > limit.gib << 30 and size > (gib := max(limit.gib, _raised_limit())) << 30:
        raise limit.error(
            f"{saying} at least {size:,} bytes, and the limit for {limit.kind} is {gib} GiB. If it "
            "is meant to be so large, set XPNET_MAX_FILE_GIB to a higher limit."
        )


def _raised_limit() -> int:
    asked = os.environ.get("XPNET_MAX_FILE_GIB", "").strip() or "0"
    if not asked.isdecimal():
        raise ValueError(f"XPNET_MAX_FILE_GIB must be a whole number, not {asked!r}.")
    return int(asked)


def _padded(limit: Limit, subject: str) -> Exception:
    return limit.error(
        f"{subject} is padded with {_PADDING >> 20} MiB or more of zero bytes, as a failed copy or "
        "download leaves. Copy it again."
    )
