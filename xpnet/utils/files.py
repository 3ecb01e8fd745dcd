"""Downloading any file once, and unpacking it."""

import hashlib
import os
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath, PureWindowsPath
from urllib.parse import urlsplit

from xpnet._base.arguments import choose
from xpnet._base.tracebacks import entry_point
from xpnet.datasets.download import default_root, digest, download
from xpnet.errors import DataError
from xpnet.storage.atomic import PathLike

_MD5_DIGITS = 32
_FORMATS = {"auto": ("tar", "zip"), "tar": ("tar",), "zip": ("zip",)}


@entry_point
def get_file(
    fname: PathLike | None = None,
    origin: str | None = None,
    untar: bool = False,
    md5_hash: str | None = None,
    file_hash: str | None = None,
    cache_subdir: PathLike = "datasets",
    hash_algorithm: str = "auto",
    extract: bool = False,
    archive_format: str = "auto",
    cache_dir: PathLike | None = None,
    force_download: bool = False,
) -> str:
    """Download a file unless it is there already, and return its path.

    Args:
        fname: The name to keep it under. By default the last part of `origin`.
        origin: Its address.
        untar: The same as `extract`, for a tar archive.
        md5_hash: The same as `file_hash`, for MD5.
        file_hash: Its checksum. A download with another is refused, and such a file is downloaded
            again.
        cache_subdir: The folder within `cache_dir` to keep it in.
        hash_algorithm: "sha256", "md5", or "auto" to go by the checksum's length.
        extract: Whether to unpack it, and return the folder of its contents. An archive cannot
            write outside that folder.
        archive_format: "tar", which may be compressed, "zip", or "auto" for either.
        cache_dir: By default `downloads` in the folder of `xpnet.datasets`.
        force_download: Whether to download it even if it is there.
    """
    if not isinstance(origin, str):
        raise ValueError("Pass get_file the file's address, as origin='https://...'.")
    name = os.fspath(fname) if fname else PurePosixPath(urlsplit(origin).path).name
    if name in ("", "..") or PureWindowsPath(name).name != name:
        raise ValueError(
            f"fname must be a file's name without a folder, not {name!r}. Choose the folder with "
            "cache_dir and cache_subdir."
        )
    wanted = (file_hash or md5_hash or "").lower()
    automatic = "md5" if len(wanted) == _MD5_DIGITS else "sha256"
    algorithms = {"auto": automatic, "sha256": "sha256", "md5": "md5"}
    algorithm = choose(hash_algorithm, algorithms, "hash_algorithm")
    formats = choose("tar" if untar else archive_format, _FORMATS, "archive_format")
    top = Path(default_root(), "downloads") if cache_dir is None else Path(cache_dir)
    folder, source = top.expanduser() / cache_subdir, hashlib.sha256(origin.encode()).hexdigest()
    if (note := folder / f".{name}.origin").is_file() and note.read_text("ascii") != source:
        folder /= source[:16]  # Another address has taken the name.
    path = result = folder / name
    if extract or untar:  # These are the names that Keras gives the archive and its contents.
        if fname and "." in name:
            result = path.with_name(f"{name.partition('.')[0]}_extracted")
        else:
            path = path.with_name(f"{name}_archive")

    def is_right(file: Path) -> bool:
        return not wanted or digest(file, algorithm) == wanted

    needed = force_download or not (path.is_file() and is_right(path))
    if needed and (faults := download([origin], path, is_right)):
        raise DataError(
            f"Could not download {name!r}:\n{faults}Check the address and your connection, or copy "
            f"the file to {str(path)!r}."
        )
    if needed and not note.exists():
        note.write_text(source, "ascii")
    if result != path:
        _unpack(path, result, formats)
    return str(result)


def _unpack(path: Path, folder: Path, formats: tuple[str, ...]) -> None:
    def check_room(size: int) -> None:
        if size > (free := shutil.disk_usage(path).free):
            raise OSError(f"it holds {size:,} bytes, and the disk has room for {free:,}")

    try:
        if "tar" in formats and tarfile.is_tarfile(path):
            with tarfile.open(path) as tar:
                check_room(sum(member.size for member in tar))
                tar.extractall(folder, filter="data")
        elif "zip" in formats and zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_room(sum(member.file_size for member in archive.infolist()))
                archive.extractall(folder)  # It drops ".." and drives, and makes no links.
        else:
            raise OSError(f"it is no {' or '.join(formats)} archive")
    except (OSError, EOFError, RuntimeError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as e:
        raise DataError(f"Cannot unpack {str(path)!r}: {e}.") from e
