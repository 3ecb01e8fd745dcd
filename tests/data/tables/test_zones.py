"""Times with a zone are read as the local clock showed them. pandas tells what that was."""

import json

import pytest
from numpy.testing import assert_array_equal

from numerics import require
from xpnet.data import TableEncoder, read_table
from xpnet.errors import DataError

pd, pl = map(require, ["pandas", "polars"])

# Hours around both changes of the clock, with midnights among them.
UTC = pd.DatetimeIndex(
    [
        *pd.date_range("2024-03-30", periods=60, freq="h"),
        None,
        *pd.date_range("2024-10-26", periods=60, freq="h"),
    ],
    tz="UTC",
)
BERLIN = UTC.tz_convert("Europe/Berlin")


def frame(times):
    return pd.DataFrame({"t": times})


def written(times, form):
    return {"t": times.strftime(form).tolist()}


def parquet(times, path):
    frame(times).to_parquet(path)
    return path


SOURCES = {
    "pandas": lambda times, path: frame(times),
    "pandas, objects": lambda times, path: frame(times).astype(object),
    "pandas, arrow": lambda times, path: frame(times).convert_dtypes(dtype_backend="pyarrow"),
    "polars": lambda times, path: pl.from_pandas(frame(times)),
    "arrow": lambda times, path: pl.from_pandas(frame(times)).to_arrow(),
    "parquet": parquet,
    "python": lambda times, path: {"t": list(times.to_pydatetime())},
    "iso": lambda times, path: {"t": [each.isoformat() for each in times]},
    "mail": lambda times, path: written(times, "%a, %d %b %Y %H:%M:%S %z"),
    "table": lambda times, path: read_table(frame(times)),
}


def layout(data):
    return json.loads(json.dumps(read_table(data).layout()))


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_the_local_clock_of_the_training_data(source, tmp_path):
    def data(times):
        return SOURCES[source](times, tmp_path / "t.parquet")

    clocks = BERLIN.tz_localize(None).to_numpy()
    assert_array_equal(read_table(data(BERLIN))["t"], clocks)
    like = layout(data(BERLIN))
    for times in (BERLIN, UTC, UTC.tz_convert("Asia/Tokyo")):
        assert_array_equal(read_table(data(times), like=like)["t"], clocks)
    assert_array_equal(read_table({"t": clocks}, like=like)["t"], clocks)


def test_an_encoder_converts_a_table_that_was_read_in_another_zone():
    encoder = TableEncoder.fit(frame(BERLIN))
    rows = read_table(frame(UTC.tz_convert("Asia/Tokyo"))).take(slice(5, None))
    hours = encoder.numbers(rows)[:, encoder.features.index("t:hour")]
    assert_array_equal(hours, BERLIN.hour[5:])


def clock(training, new):
    return str(read_table({"t": new}, like=layout({"t": training}))["t"][0])[11:16]


def test_an_offset_in_winter_does_not_tell_the_one_in_summer():
    winter = ["2024-01-15T09:00+01:00"]
    assert clock(winter, "2024-07-15T09:00+02:00") == "09:00"
    assert clock(winter, "2024-01-16T08:00Z") == "09:00"
    with pytest.raises(DataError, match=r"row 1, column 't'.*do not tell which zone"):
        clock(winter, "2024-07-15T07:00Z")


def test_times_in_utc_stay_in_utc():
    assert clock(["2024-01-15T09:00Z"], "2024-07-15T09:00+02:00") == "07:00"


def test_an_offset_is_refused_if_the_training_data_had_none():
    with pytest.raises(DataError, match=r"row 1, column 't'.*had none"):
        clock(["2024-01-15 09:00"], "2024-01-16T09:00-08:00")


def test_several_places_keep_their_own_clocks():
    places = ["2024-01-15T09:00-08:00", "2024-01-15T09:00+05:30"]
    for training in (places, [places[1], "2024-01-15T09:00Z"]):
        assert "several places" in read_table({"t": training}).notes[0]
        assert clock(training, "2024-07-15T09:00+09:00") == "09:00"
    with pytest.raises(DataError, match="do not tell which zone"):
        clock(places, "2024-07-15T09:00Z")
