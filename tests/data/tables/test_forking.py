"""Reading tables in a process that was forked after Polars had started its threads."""

import os
import subprocess
import sys

import polars as pl
import pytest

import xpnet

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

ROWS = 60_000
START = f"""
import multiprocessing, os, signal, sys

def use_polars():
    import polars as pl
    pl.read_csv("t.csv").sort("word")
    return pl.read_parquet("t.parquet")

def read(source):
    import xpnet
    signal.alarm(100)  # A worker that hangs is ended.
    table = xpnet.data.read_table(source)
    assert table.kinds == {{"n": "number", "word": "text"}}
    assert table["n"].tolist() == list(range({ROWS}))
    assert table["word"].tolist() == [f"word {{n % 7}}" for n in range({ROWS})]

def forked(work):
    if not (child := os.fork()):
        work()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0

def read_both():
    read("t.csv"), read("t.parquet")
"""


@pytest.fixture
def run(tmp_path):
    frame = pl.DataFrame({"n": range(ROWS), "word": [f"word {n % 7}" for n in range(ROWS)]})
    frame.write_csv(tmp_path / "t.csv")
    frame.write_parquet(tmp_path / "t.parquet")
    root = os.path.dirname(os.path.dirname(xpnet.__file__))

    def run(script):
        command = [sys.executable, "-c", f"{START}\nsys.path.insert(0, {root!r})\n{script}"]
        # A helper that outlived its worker would keep these pipes open.
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stderr

    return run


@pytest.mark.parametrize(
    "script",
    [
        "read_both(); forked(read_both); read_both()",
        "import xpnet; use_polars(); forked(read_both)",
        "read_both(); forked(lambda: (read_both(), forked(read_both), read_both()))",
        pytest.param(
            "use_polars(); forked(read_both)",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of a fork"),
        ),
    ],
    ids=["xpnet used it", "the user did", "forks of forks", "before xpnet is imported"],
)
def test_a_forked_process_reads_the_same_table(run, script):
    run(script)


def test_a_pool_s_workers_share_no_helper_and_pass_on_errors(run):
    run("""
use_polars()
with open("cut.parquet", "wb") as cut:
    cut.write(open("t.parquet", "rb").read(100))
with multiprocessing.get_context("fork").Pool(2) as pool:
    pool.map(read, ["t.csv", "t.parquet"] * 3, chunksize=1)
    (failed := pool.apply_async(read, ["cut.parquet"])).wait()
try:
    failed.get()
except ValueError as error:
    sys.exit("cut.parquet is a damaged Parquet file" not in str(error))
sys.exit("no error")
""")


def test_threads_read_at_once_and_a_lost_helper_is_replaced(run):
    run("""
from concurrent.futures import ThreadPoolExecutor
from xpnet.data.tables.forking import with_polars
use_polars()

def work():
    try:
        with_polars(os._exit, 1)
    except ChildProcessError:
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(read, ["t.csv", "t.parquet"] * 2))
    sys.exit("no error")

forked(work)
""")


def test_an_inherited_data_frame_is_read(run):
    run("""
import polars as pl, xpnet
frame = use_polars()
nested = frame.with_columns(both=pl.concat_list("n", "n"), pair=pl.struct("n", "word"))

def work():
    read(frame)
    assert xpnet.data.read_table(lists)["both"][3] == "[3 3]"
    try:
        xpnet.data.read_table(nested)
    except xpnet.errors.DataError as error:
        sys.exit("'pair' holds arrays" not in str(error))
    sys.exit("no error")

lists = nested.drop("pair")
forked(work)
""")


def test_a_model_takes_an_inherited_data_frame(run):
    run("""
import xpnet
frame = use_polars().with_columns(word=0.5)
dense = xpnet.layers.Dense(1, kernel_initializer="ones")
model = xpnet.Sequential([xpnet.Input((2,)), dense])
forked(lambda: sys.exit(model.predict(frame)[3].item() != 3.5))
""")
