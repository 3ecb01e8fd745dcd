"""Checking the files that a command will write, before it does its work."""

from collections.abc import Iterable
from pathlib import Path

from xpnet.data.images.listing import is_image
from xpnet.storage import check_writable
from xpnet.storage.overwriting import check_overwrite

TABLES = (".csv", ".tsv", ".txt", ".data", ".gz", ".xls", ".xlsx", ".ods", ".parquet")
_MORE_ENDINGS = (".bz2", ".xz", ".zip", ".zst", ".dat", ".tab", ".xlsm", ".xlsb", ".pq")


def check(
    outputs: Iterable[str | Path | None], inputs: Iterable[str | None], overwrite: bool | None
) -> None:
    """Refuse an output that cannot be written, or that is an input or another output.

    Also refuse one that would replace a file against `overwrite`, which is as for `model.save`.
    """
    sources = [path for each in inputs if each and (path := Path(each).expanduser()).exists()]
    taken: set[Path] = set()
    for output in (each for each in outputs if each is not None):
        path = Path(output).expanduser().resolve()
        for source in sources if path.exists() else ():
            among = is_image(path.name) and path.is_relative_to(source.resolve())
            if among or path.samefile(source):
                raise ValueError(f"{output} is an input, and would be lost. Choose another name.")
        if path in taken:
            raise ValueError(f"{output} is named for two outputs. Give each a name of its own.")
        taken.add(path)
        check_writable(output)
        check_overwrite(output, overwrite)


def suffix(path: str | Path) -> str:
    return Path(path).suffix.lower()


def model_path(data: str, out: str | None) -> str:
    """Return where `train` saves its model: by default here, under the data's name."""
    if out is None:
        path = Path(data).expanduser().resolve()
        while suffix(path) in (*TABLES, *_MORE_ENDINGS):
            path = path.with_suffix("")
        return f"{path.name or 'model'}.xpnet"
    if suffix(out) in (*TABLES, ".onnx", ".c", ".html", ".keras", ".h5"):
        raise ValueError(
            f"--out {out} would hold an xpnet model, so name it {Path(out).stem}.xpnet. From that, "
            "`xpnet predict` makes a table, and `xpnet export` makes ONNX or C."
        )
    return out
