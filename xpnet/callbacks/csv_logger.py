"""Writing each epoch's scores to a table."""

import csv
import numbers
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from xpnet._base.arguments import flag
from xpnet.backends import is_array, to_numpy
from xpnet.callbacks.base import FileWriter, Forecast, Logs
from xpnet.data.tables.writing import escape_cell
from xpnet.storage import atomic_path, limits
from xpnet.storage.claims import claimed


class CSVLogger(FileWriter):
    """Write a row of scores as each epoch ends. The file is untouched until the first one does.

    Args:
        filename: The file to write, in a folder that exists.
        separator: The character between cells.
        append: Whether to keep an earlier log's rows. New rows then go under its columns, which are
            extended for any new score. Otherwise the file is replaced.
    """

    def __init__(
        self, filename: str | os.PathLike[str], separator: str = ",", append: bool = False
    ) -> None:
        if not isinstance(separator, str) or len(separator) != 1 or separator in '"\r\n':
            raise ValueError(f"separator must be one character, such as ';', not {separator!r}.")
        self.filename, self.separator = Path(filename), separator
        self.append = flag(append, "append")

    def __xpnet_destination__(self) -> Path:
        return self.filename

    def check_fit(self, forecast: Forecast) -> None:
        path = self.__path = self.filename.expanduser().resolve()
        if not self.__xpnet_writes__:
            return
        what = f"CSVLogger cannot write to {str(self.filename)!r}"
        if not path.parent.is_dir():
            raise FileNotFoundError(f"{what}: its folder does not exist. Create it first.")
        if path.exists() and not path.is_file():
            raise ValueError(f"{what}: it is not a plain file. Give a name such as 'log.csv'.")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise PermissionError(f"{what}: permission is denied. Choose another place.")
        if self.append and (rows := self.__read()) and "epoch" not in rows[0]:
            raise ValueError(
                f"{what}: with the separator {self.separator!r}, it has no column 'epoch'. Append "
                "only to an earlier log, with the same separator."
            )

    def on_train_begin(self, logs: Logs) -> None:
        self.__header: list[str] | None = None
        self.__resumed: list[list[str]] | None = None  # The table that a checkpoint had.

    def get_state(self) -> list[list[str]] | None:
        """Return the table so far, for a checkpoint."""
        if self.__header is None and (self.__resumed is not None or not self.append):
            return self.__resumed
        return self.__read()

    def set_state(self, rows: list[list[str]] | None) -> None:
        """Go back to a checkpoint's table, but keep what other runs have appended.

        Args:
            rows: What `get_state` returned.
        """
        if rows is None or not self.__xpnet_writes__:
            return
        present, self.__resumed = self.__read(), rows
        if present != rows and (not self.append or present == rows[: len(present)]):
            self.__replace(rows)
        if not self.append:
            self.__header = rows[0]

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if self.__xpnet_writes__:
            with claimed(self.__path):
                self.__add_row(epoch, logs)

    def __add_row(self, epoch: int, logs: Logs) -> None:
        cells = {_cell(name): _cell(value) for name, value in {"epoch": epoch, **logs}.items()}
        if self.__header is None:
            self.__header = self.__start(list(cells), epoch)
        if new := [name for name in cells if name not in self.__header]:
            self.__header += new
            self.__widen(self.__header)
        self.__write(self.__path, "a", [[cells.get(name, "") for name in self.__header]])

    def __start(self, names: list[str], epoch: int) -> list[str]:
        """Make the file ready for a row, and return its header."""
        if not (self.append and (rows := self.__read())):
            self.__write(self.__path, "w", [names])
            return names
        last = dict(zip(rows[0], rows[-1], strict=False)).get("epoch")
        extra = self.__resumed is not None and len(rows) - 1 == max(len(self.__resumed), 1)
        if extra and last == str(epoch):
            self.__replace(rows[:-1])  # The run was killed between that row and its checkpoint.
        if not self.__path.read_bytes().endswith(b"\n"):
            self.__write(self.__path, "a", [[]])
        return rows[0]

    def __widen(self, header: list[str]) -> None:
        self.__replace(
            [header, *(row + [""] * (len(header) - len(row)) for row in self.__read()[1:])]
        )

    def __replace(self, rows: list[list[str]]) -> None:
        with atomic_path(self.__path) as draft:
            self.__write(draft, "w", rows)

    def __read(self) -> list[list[str]]:
        if not self.__path.exists():
            return []
        with self.__path.open("rb") as raw:
            limits.check_file(raw, limits.LOG, repr(str(self.filename)))
        with self.__path.open(newline="", encoding="utf-8-sig", errors="surrogateescape") as file:
            return [row for row in csv.reader(file, delimiter=self.separator) if row]

    def __write(self, path: Path, mode: str, rows: Iterable[Sequence[str]]) -> None:
        with path.open(mode, newline="", encoding="utf-8", errors="surrogateescape") as file:
            csv.writer(file, delimiter=self.separator, lineterminator="\n").writerows(rows)


def _cell(value: Any) -> str:
    """Spell a number in full, and anything else so that no spreadsheet or terminal acts on it."""
    if is_array(value):
        value = to_numpy(value).tolist()
    if isinstance(value, numbers.Real):
        return str(value)
    return escape_cell(str(value))
