"""Permutation importance: how much worse a model does when one of a table's columns is shuffled."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet.auto.decisions import for_each_class
from xpnet.backends import to_numpy
from xpnet.data.encoding import TableEncoder
from xpnet.data.tables import Table
from xpnet.models import Model
from xpnet.network.network import network_of
from xpnet.network.predict import predict_preprocessed

_WORK = 3e8  # Predicted rows times the model's weights, which any table may spend.
_ROWS = (500, 2000)  # For each column: what is wanted at least, and what is enough.
_FEWEST_ROWS = 4
_FINALISTS = 20


def column_importance(model: Model, table: Table, y: NDArray[Any], rows: int) -> dict[str, float]:
    """Return the R² that shuffling each input column loses, from the most to the least.

    For classes that is the R² of the probabilities. `y` has a column for each class or target. The
    model predicts about `rows` rows in all, or more if it is small. If that leaves few for each
    column, half go to finding the columns that move the predictions most, and half to those.
    """
    encoder = model.preprocessing
    assert isinstance(encoder, TableEncoder)
    names = list(dict.fromkeys(encoder.columns))
    places = {name: place for place, name in enumerate(names)}
    x, owners = encoder.numbers(table), np.array([places[name] for name in encoder.columns])

    def predict(numbers: NDArray[Any]) -> NDArray[Any]:
        wanted: Any = "confidences" if model.classes else "outputs"
        found = predict_preprocessed(network_of(model), wanted, numbers, None)
        return for_each_class(found) if model.classes else to_numpy(found)

    spread = np.full(y.shape[1], y.var(axis=0).mean()) if model.classes else y.var(axis=0)
    shuffler = _Shuffler(predict, x, owners, y, 1 / (len(spread) * np.where(spread, spread, 1)))
    rows, columns = max(rows, int(_WORK / model.count_params())), np.arange(len(names))
    lost = np.zeros(len(names))
    if len(names) > 2 * _FINALISTS and rows < _ROWS[0] * len(names):
        rows //= 2
        lost, moved = shuffler.effects(columns, max(_FEWEST_ROWS, rows // len(names)))
        columns = np.argsort(-moved)[:_FINALISTS]
        lost = np.minimum(lost, moved)  # So few rows can show a loss that is mostly chance.
    lost[columns] = shuffler.effects(columns, int(np.clip(rows // len(columns), *_ROWS)))[0]
    return {names[place]: float(lost[place]) for place in np.argsort(-lost, kind="stable")}


class _Shuffler:
    """Predicts rows that have one column from another row."""

    def __init__(
        self,
        predict: Callable[[NDArray[Any]], NDArray[Any]],
        x: NDArray[Any],
        owners: NDArray[Any],
        y: NDArray[Any],
        weights: NDArray[Any],
    ) -> None:
        self._predict, self._x, self._owners = predict, x, owners
        self._y, self._weights, self._before = y, weights, predict(x)

    def effects(self, columns: NDArray[Any], count: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return each column's mean rise in squared error, and mean squared change of prediction.

        Every batch is as long as the table, so that the program that scored it serves again.
        """
        size, rng = len(self._x), np.random.default_rng(0)
        own = np.resize(rng.permutation(size), count)
        donors = (own + rng.integers(1, max(size, 2), count)) % size
        cases, effects = len(columns) * count, []
        for start in range(0, cases, size):
            column, pair = np.divmod(np.arange(start, start + size) % cases, count)
            rows, batch = own[pair], self._x[own[pair]]
            cells = np.flatnonzero(self._owners == columns[column, None])
            down, across = np.divmod(cells, len(self._owners))
            batch[down, across] = self._x[donors[pair[down]], across]
            after = self._predict(batch)
            before, truth = self._before[rows], self._y[rows]
            rise, change = (after - truth) ** 2 - (before - truth) ** 2, (after - before) ** 2
            effects.append([rise @ self._weights, change @ self._weights])
        rises, changes = np.hstack(effects)[:, :cases].reshape(2, -1, count).mean(axis=2)
        return rises, changes
