"""The tables that `ci.benchmarks.auto_tables` scores, and what scikit-learn makes of them."""

import json
import os
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

SEEDS = range(5)
_BARE = {"header": None, "na_values": "?", "skipinitialspace": True}
_SPACED = {"header": None, "na_values": "?", "sep": r"\s+"}
_AIR = {"sep": ";", "decimal": ",", "na_values": ["-200", "-200,0"]}


@dataclass(frozen=True)
class Case:
    """A file, or one of scikit-learn's loaders. `options` are what pandas needs to read it."""

    source: str
    targets: list[Any]
    classes: bool
    options: dict[str, Any] = field(default_factory=dict)
    identifiers: tuple[Any, ...] = ()
    missing: int | None = None

    @property
    def path(self) -> Path | None:
        root = Path(os.environ["XPNET_DATA"], "tables")
        return None if self.source.startswith("load_") else root / self.source

    def frame(self) -> Any:
        """Read the table with pandas. Columns without names are numbered from 1."""
        if self.path is None:
            return getattr(datasets, self.source)(as_frame=True).frame
        read = pd.read_excel if self.path.suffix == ".xlsx" else pd.read_csv
        frame = read(self.path, **self.options).dropna(how="all").dropna(axis=1, how="all")
        return frame.rename(columns=lambda name: name + 1 if isinstance(name, int) else name)

    def split(self, frame: Any, seed: int) -> list[Any]:
        """Return the positions of the rows to train on, and of the fifth to test on."""
        rows = np.flatnonzero(frame[self.targets].notna().all(axis=1))
        strata = frame[self.targets[0]].iloc[rows] if self.classes else None
        return list(train_test_split(rows, test_size=0.2, random_state=seed, stratify=strata))


CASES = {
    "titanic": Case("titanic-train.csv", ["Survived"], True, {}, ("PassengerId",)),
    "penguins": Case("penguins.csv", ["species"], True),
    "penguins-raw": Case("penguins_raw.csv", ["Species"], True),
    "sonar": Case("sonar.csv", [61], True, _BARE),
    "heart": Case("heart.csv", ["target"], True),
    "horse-colic": Case("horse-colic.data", [24], True, _SPACED, (3,)),
    "mnist-100": Case("mnist_train_100.csv", [1], True, _BARE),
    "digits-500": Case("digits-validationsample.csv", ["label"], True),
    "wine-classes": Case("winequality-red.csv", ["quality"], True, {"sep": ";"}),
    "wine-number": Case("winequality-red.csv", ["quality"], False, {"sep": ";"}),
    "auto-mpg": Case("auto-mpg.data", [1], False, _SPACED),
    "energy": Case("ENB2012_data.xlsx", ["Y1", "Y2"], False),
    "mushrooms": Case("mushrooms.csv", ["type"], True),
    "air-quality": Case("AirQualityUCI.csv", ["C6H6(GT)"], False, _AIR, missing=-200),
    "bikes": Case("SeoulBikeData.csv", ["Rented Bike Count"], False, {"encoding": "latin-1"}),
    "california": Case("california-housing.csv", ["median_house_value"], False),
    "adult": Case("adult.data", [15], True, _BARE),
    "sklearn-iris": Case("load_iris", ["target"], True),
    "sklearn-wine": Case("load_wine", ["target"], True),
    "sklearn-cancer": Case("load_breast_cancer", ["target"], True),
    "sklearn-diabetes": Case("load_diabetes", ["target"], False),
    "sklearn-digits": Case("load_digits", ["target"], True),
}


def rival_scores(name: str, cache: Path) -> dict[str, list[float]]:
    """Return the linear model's and the MLP's score on each split."""
    saved = cache / f"{name}.json"
    if not saved.exists():
        case = CASES[name]
        frame, scores = case.frame(), dict[str, list[float]](linear=[], mlp=[])
        x, y = _inputs(frame, case), frame[case.targets].squeeze(axis=1)
        for seed in SEEDS:
            train, test = case.split(frame, seed)
            for kind, estimator in _estimators(case, seed).items():
                with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                    model = make_pipeline(_encoder(x), estimator).fit(x.iloc[train], y.iloc[train])
                scores[kind].append(model.score(x.iloc[test], y.iloc[test]))
        cache.mkdir(parents=True, exist_ok=True)
        saved.write_text(json.dumps(scores))
    return dict(json.loads(saved.read_text()))


def _inputs(frame: Any, case: Case) -> Any:
    """Prepare the columns as an analyst would: dates in parts, no identifiers or free text."""
    x = frame.drop(columns=[*case.targets, *case.identifiers]).rename(columns=str)
    for name in [name for name in x if name.startswith("Date")]:
        dates = pd.to_datetime(x.pop(name), dayfirst=name == "Date")
        x["day"] = (dates - dates.min()).dt.days
        x["month"], x["weekday"] = dates.dt.month_name(), dates.dt.day_name()
    text = x.select_dtypes(exclude="number").columns
    return x.drop(columns=[name for name in text if x[name].nunique() > 50])


def _encoder(x: Any) -> Any:
    numbers = list(x.select_dtypes("number").columns)
    return make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numbers),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )


def _estimators(case: Case, seed: int) -> dict[str, Any]:
    if case.classes:
        return {
            "linear": LogisticRegression(max_iter=1000),
            "mlp": MLPClassifier(random_state=seed),
        }
    mlp = TransformedTargetRegressor(MLPRegressor(random_state=seed), transformer=StandardScaler())
    return {"linear": Ridge(), "mlp": mlp}
