"""Finding the images, classes and parts of a data set in a folder."""

import os
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, field

from xpnet._base.text import first_few
from xpnet._base.tracebacks import warn
from xpnet.errors import DataError

PathLike = str | os.PathLike[str]

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".avif", ".heic", ".heif"),
)
_SYSTEM_FILES = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}
_PARTS = {"train": "train(ing)?", "test": "test(ing)?", "validation": "val(id(ation)?)?"}


@dataclass
class Listing:
    """The images found so far, and what was passed over that a user might have counted on."""

    ignored: list[str] = field(default_factory=list)
    suffixes: tuple[str, ...] = SUFFIXES
    kind: str = "image"
    """What messages call a file with one of the `suffixes`."""

    def images(self, folder: str, above: tuple[str, ...] = ()) -> list[str]:
        """Return the images at any depth, sorted by name in each folder."""
        if (real := os.path.realpath(folder)) in above:  # A link that leads back up.
            return []
        found = []
        for entry in _visible(folder):
            if entry.is_dir():
                found += self.images(entry.path, (*above, real))
            else:
                wanted = entry.name.lower().endswith(self.suffixes)
                (found if wanted else self.ignored).append(entry.path)
        return found

    def classes(self, root: str) -> dict[str, list[str]]:
        """Return the images of each subfolder that has any."""
        found: dict[str, list[str]] = {}
        for entry in _visible(root):
            if entry.is_dir() and (paths := self.images(entry.path, (os.path.realpath(root),))):
                found.setdefault(class_name(entry.name), []).extend(paths)
            else:
                self.ignored.append(entry.path)
        if not found:
            end = self.suffixes[0]
            raise DataError(
                f"{root!r} has no subfolders with {self.kind}s. Put the {self.kind}s of each class "
                f"in a folder of its name, such as data/cat/1{end} and data/dog/1{end}."
            )
        return found

    def report(self) -> None:
        """Warn about what was passed over."""
        if self.ignored:
            named = first_few(self.ignored, 3)
            one = "an image" if self.kind == "image" else f"a {self.kind}"
            warn(f"Left out {named}: not {one}, or outside a class's folder of {self.kind}s.")


def is_image(name: str) -> bool:
    """Tell by its suffix whether a file is meant to be an image."""
    return name.lower().endswith(SUFFIXES)


def class_name(name: object) -> str:
    """Spell a name as one text, whichever way the file system stores its accents."""
    return unicodedata.normalize("NFC", str(name))


def top_of(path: PathLike, classes: Collection[str] = ()) -> str:
    """Return the folder at `path`, looking through the lone folders that unpacking leaves."""
    root = os.path.expanduser(os.fspath(path))
    if not os.path.isdir(root):
        raise DataError(f"There is no folder {root!r}.")
    while len(inner := _folders(root)) == 1 and class_name(inner[0].name) not in classes:
        if inner[0].is_symlink() or not _folders(inner[0].path):
            break
        root = inner[0].path
    return root


def parts_of(root: str) -> dict[str, str]:
    """Return the folders for "train", "test" and "validation", if `root` is divided so."""
    found = {
        part: entry.path
        for entry in reversed(_folders(root))
        for part, word in _PARTS.items()
        if re.fullmatch(rf"(.*[ _-])?{word}([ _-]?(set|data|images))?", entry.name, re.IGNORECASE)
    }
    # Beside bus and car, train is a class.
    return found if "train" in found and len(found) > 1 else {}


def has_classes(root: str) -> bool:
    """Tell whether a folder has subfolders."""
    return bool(_folders(top_of(root)))


def subfolders(root: str) -> list[str]:
    """Return the sorted names of the folders in `root` that may be classes, empty ones too."""
    return sorted({class_name(entry.name) for entry in _folders(root)})


def _folders(folder: str) -> list[os.DirEntry[str]]:
    return [entry for entry in _visible(folder) if entry.is_dir()]


def _visible(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        shown = [e for e in entries if e.name[0] != "." and e.name.lower() not in _SYSTEM_FILES]
    return sorted(shown, key=lambda entry: entry.name)
