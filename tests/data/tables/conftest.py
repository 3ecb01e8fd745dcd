import pytest

from xpnet.data import read_table
from xpnet.data.tables import delimited


@pytest.fixture(params=["small", "large"])
def read(request, tmp_path, monkeypatch):
    """Read text as the file t.csv, by the parser for small files and by the one for large ones."""
    monkeypatch.chdir(tmp_path)
    if request.param == "large":
        monkeypatch.setattr(delimited, "BULK_BYTES", 0)

    def read(text, /, **options):
        (tmp_path / "t.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_table("t.csv", **options)

    return read
