"""Files that a release wrote still open, and give the numbers that the release gave.

`released.py` has the programs that wrote them.
"""

import json
from pathlib import Path
from unittest import mock

import pytest

import released
from numerics import require

SAMPLES = Path(__file__).parent / "files" / "5a8c93d"
OBSERVED = json.loads((SAMPLES / "observed.json").read_text())
NEEDS = {"estimator": "sklearn", "frame": "pandas", "auto": "polars"}
# Further training now averages BatchNormalization's statistics along with the weights.
STATISTICS = [f"/weights/{number}" for number in range(24, 32)]


def leaves(value, path=""):
    """Flatten nested lists and dicts, so that a failure names the number that differs."""
    if not (value and isinstance(value, dict | list)):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, each in items for k, v in leaves(each, f"{path}/{key}").items()}


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator", "ignore:Stochastic Optimizer")
@pytest.mark.parametrize("sample", OBSERVED)
def test_a_sample_gives_what_the_release_gave(sample, tmp_path):
    for word, package in NEEDS.items():
        if word in sample:
            require(package)
    found = released.observe(SAMPLES, *sample.split(), tmp_path)
    expected = {  # Another processor rounds differently.
        path: pytest.approx(value, rel=1e-4, abs=2e-5) if isinstance(value, float) else value
        for path, value in leaves(OBSERVED[sample]).items()
    }
    if sample.startswith(("model averaged", "checkpoint averaged")):
        expected |= dict.fromkeys(STATISTICS, mock.ANY)
    assert leaves(found) == expected
