import csv
import io

import numpy as np

from xpnet.data.tables.writing import write_csv


def written(values):
    file = io.StringIO()
    write_csv({"=name": values}, file)
    return [cell for (cell,) in csv.reader(io.StringIO(file.getvalue()))]


def test_text_stays_text():
    cells = written(["=1+1", "@a", "-1+1", " +x", "\x1b[2J", "a\rb", "<script>", 'a,"b"', "é"])
    assert cells[:5] == ["'=name", "'=1+1", "'@a", "'-1+1", "' +x"]
    assert cells[5:] == ["\\x1b[2J", "a\\rb", "<script>", 'a,"b"', "é"]


def test_numbers_stay_numbers():
    assert written(np.float32([-0.1, -1e-9, 2, np.nan]))[1:] == ["-0.1", "-1e-09", "2", ""]
    assert written(["-1", "+2.5", "-", -3])[1:] == ["-1", "+2.5", "-", "-3"]
