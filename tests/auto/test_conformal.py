import numpy as np
import pytest

import xpnet
from xpnet import auto
from xpnet.auto.conformal import bounds, calibrate


def draw(rng, count, noise):
    x = rng.uniform(0, 1, (count, 8))
    return x[:, 0] + noise(x) * rng.standard_t(4, count), x[:, 0], x


@pytest.mark.parametrize("count", [19, 100, 1500])
@pytest.mark.parametrize("noise", [lambda x: 1, lambda x: 0.1 + x[:, 0]], ids=["even", "growing"])
def test_intervals_hold_their_share_of_new_rows(count, noise):
    rng, shares = np.random.default_rng(0), []
    for _ in range(30 if count > 1000 else 150):
        errors = calibrate(*draw(rng, count, noise), range(8), -np.inf)
        y, *new = draw(rng, 500, noise)
        lower, upper = bounds(errors, *new, 0.9)
        shares.append(np.mean((lower <= y) & (y <= upper)))
    assert np.mean(shares) == pytest.approx(0.9, abs=0.015)


def test_a_saved_model_is_wider_where_an_input_makes_errors_larger(tmp_path):
    rng = np.random.default_rng(0)

    def table(count):
        x, meter = rng.uniform(size=count), rng.choice(["old", "new"], count)
        y = 5 * x + np.where(meter == "old", 2, 0.4) * rng.normal(size=count)
        return {"x": x, "meter": meter, "y": y}

    auto.train(table(3000), "y", epochs=10, verbose=0).model.save(tmp_path / "m.xpnet")
    model, new = xpnet.load(tmp_path / "m.xpnet"), table(3000)
    for coverage, z in ((None, 1.645), (0.5, 0.674)):
        found = auto.predict(model, new, coverage=coverage)
        inside = (found["lower"] <= new["y"]) & (new["y"] <= found["upper"])
        for meter, deviation in (("old", 2), ("new", 0.4)):
            rows = new["meter"] == meter
            half = (found["upper"] - found["prediction"])[rows].mean()
            assert half == pytest.approx(z * deviation, rel=0.15)
            assert inside[rows].mean() == pytest.approx(coverage or 0.9, abs=0.06)


def test_few_rows_vouch_for_little():
    x = np.linspace(0, 1, 30)
    result = auto.train({"x": x, "y": np.sin(9 * x) ** 2}, "y", epochs=1, refit=False, verbose=0)
    assert list(auto.predict(result.model, {"x": x})) == ["prediction"]
    assert "Too few rows" in " ".join(result.notes)
    found = auto.predict(result.model, {"x": x}, coverage=0.85)
    assert (found["lower"] >= np.minimum(found["prediction"], 0)).all()
    with pytest.raises(ValueError, match=r"at most 0\.857, not 0\.9"):
        auto.predict(result.model, {"x": x}, coverage=0.9)
