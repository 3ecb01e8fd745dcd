"""Public tables as they were published, against pandas told exactly how to read each."""

import pytest
from numpy.testing import assert_allclose

from numerics import require
from real_data import outside_file
from xpnet.data import read_table

pd = require("pandas")

SPACED = {"header": None, "sep": r"\s+", "na_values": "?"}
FILES = {
    "AirQualityUCI.csv": {"sep": ";", "decimal": ",", "date_format": "%d/%m/%Y"},
    "ENB2012_data.xlsx": {},
    "SeoulBikeData.csv": {"encoding": "latin-1", "date_format": "%d-%m-%Y"},
    "adult.data": {"header": None, "skipinitialspace": True},
    "auto-mpg.data": SPACED,
    "california-housing.csv": {},
    "digits-validationsample.csv": {},
    "heart.csv": {},
    "horse-colic.data": {**SPACED, "dtype": dict.fromkeys([24, 25], str)},  # Lesion codes.
    "mnist_test_10.csv": {"header": None},
    "mnist_train_100.csv": {"header": None},
    "mushrooms.csv": {},
    "penguins.csv": {},
    "penguins_raw.csv": {"date_format": "%Y-%m-%d"},
    "sonar.csv": {"header": None},
    "titanic-test.csv": {},
    "titanic-train.csv": {},
    "winequality-red.csv": {"sep": ";"},
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", FILES)
def test_the_values_are_those_of_pandas(name):
    path, how = outside_file("tables", name), FILES[name]
    frame = pd.read_excel(path) if path.suffix == ".xlsx" else pd.read_csv(path, **how)
    frame = frame.dropna(how="all").dropna(how="all", axis=1)
    table = read_table(path)
    assert table.shape == frame.shape
    assert table.header == ("header" not in how)
    assert not table.header or table.names == list(frame.columns)
    for (label, expected), values in zip(frame.items(), table.columns.values(), strict=True):
        if str(label).startswith("Date"):
            assert (values == pd.to_datetime(expected, format=how["date_format"])).all()
        elif expected.dtype.kind in "if":
            assert_allclose(values, expected.to_numpy(float), rtol=1e-15)
        else:  # pandas takes NA for missing in text too.
            assert [cell or "NA" for cell in values] == expected.fillna("NA").str.strip().tolist()
