"""Forecast how many bikes Seoul rents out in an hour, a day ahead, with a GRU.

A window holds 48 hours of counts, weather and calendar, and its target is the count 24 hours after
its end. So no forecast uses anything from the last 24 hours before it, not even the weather. The
last fifth of the year is the test. All that is learned, scales included, comes from before it.
"""

import argparse
import sys

import numpy as np

import xpnet
from xpnet import layers

WINDOW, AHEAD, WEEK = 48, 24, 168

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("csv", help="SeoulBikeData.csv, which is UCI's data set 560")
parser.add_argument("--backend", help="numpy (the default), cupy, cupy:1 or auto")
parser.add_argument("--epochs", type=int, default=15)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

try:
    table = np.loadtxt(options.csv, str, delimiter=",", encoding="latin-1")
    columns = {name.partition("(")[0]: values for name, *values in table.T.tolist()}
    count, hour, *weather = (
        np.array(columns[name], float)
        for name in ("Rented Bike Count", "Hour", "Temperature", "Humidity", "Rainfall")
    )
    is_open = np.array(columns["Functioning Day"]) == "Yes"
    holiday = np.array(columns["Holiday"]) == "Holiday"
except (OSError, ValueError, KeyError) as error:
    sys.exit(f"Cannot read {options.csv!r} as SeoulBikeData.csv: {error!r}")

# The series starts late enough for each hour to have the count of a week before its target.
now = np.arange(WEEK - AHEAD, len(count) - AHEAD)
then, last_week = now + AHEAD, now + AHEAD - WEEK
temperature, humidity, rain = (column[now] for column in weather)
series = np.column_stack(
    [
        *(count[now], is_open[now], count[last_week], is_open[last_week]),
        *(temperature, humidity, np.log1p(rain)),
        # The calendar is known in advance.
        *(holiday[then], np.eye(7)[then // 24 % 7], np.eye(24)[hour[then].astype(int)]),
    ]
).astype("float32")
target_hours = then[WINDOW - 1 :]  # For the window that starts at each row of the series.
targets = count[target_hours].astype("float32")

# Training ends with the last target that is known when the first test forecast is made.
first_test = int(np.searchsorted(target_hours, round(0.8 * len(count))))
known = first_test - AHEAD + 1
windows = xpnet.utils.timeseries_dataset_from_array
xpnet.seed(options.seed)
training = windows(series, targets[:known], WINDOW, batch_size=64, shuffle=True)
test = windows(series, targets, WINDOW, start_index=first_test)

scaling = layers.Normalization()
scaling.adapt(series[None, : known + WINDOW - 1])
model = xpnet.Sequential(
    [
        xpnet.Input((WINDOW, series.shape[1])),
        scaling,
        layers.GRU(32),
        layers.Dense(32, "relu"),
        layers.Dense(1),
        layers.Rescaling(targets[:known].std(), targets[:known].mean()),
    ],
    backend=options.backend,
)
model.compile(xpnet.optimizers.Adam(xpnet.schedules.CosineDecay(0.003)), "mae")
model.fit(training, epochs=options.epochs, verbose=2)

hours = target_hours[first_test:]
forecasts = {
    "GRU": model.predict(test)[:, 0],
    "same hour last week": count[hours - WEEK],
    "same hour yesterday": count[hours - AHEAD],
}
# On some days the service was closed. Copying such a day is an easy baseline to beat.
usual = is_open[hours] & is_open[hours - WEEK] & is_open[hours - AHEAD]
print(f"Mean absolute error on the last {len(hours):,} hours, and on {usual.sum():,} usual ones:")
for name, forecast in forecasts.items():
    errors = np.abs(forecast - count[hours])
    print(f"{name:>20}: {errors.mean():6.1f} {errors[usual].mean():6.1f}")
