"""What boosted trees, a linear model and RealMLP make of a table, each at its defaults."""

import json
import time
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, r2_score
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from .table_cases import CASES, Case


def rival_score(rival: str, name: str, seed: int, cache: Path) -> tuple[float, float]:
    """Return a rival's score on one split of a table, and its processor time in seconds."""
    saved = cache / f"{name.replace('/', '-')}-{rival}-{seed}.json"
    if not saved.exists():
        case = CASES[name]
        frame = case.frame()
        x, y = _inputs(frame, case), frame[case.targets].squeeze(axis=1)
        train, test = case.split(frame, seed)
        model, start = RIVALS[rival](x, case, seed), time.process_time()
        with warnings.catch_warnings(action="ignore"):
            model.fit(x.iloc[train], y.iloc[train])
        seconds, metric = time.process_time() - start, accuracy_score if case.classes else r2_score
        cache.mkdir(parents=True, exist_ok=True)
        saved.write_text(json.dumps([metric(y.iloc[test], model.predict(x.iloc[test])), seconds]))
    return tuple(json.loads(saved.read_text()))


def _inputs(frame: Any, case: Case) -> Any:
    """Prepare the columns as an analyst would: dates in parts, no identifiers or free text."""
    x = frame.drop(columns=[*case.targets, *case.identifiers]).rename(columns=str)
    for name in [name for name in x if name.startswith("Date")]:
        dates = pd.to_datetime(x.pop(name), dayfirst=name == "Date")
        x["day"] = (dates - dates.min()).dt.days
        x["month"], x["weekday"] = dates.dt.month_name(), dates.dt.day_name()
    text = x.select_dtypes(exclude="number").columns
    x = x.astype(dict.fromkeys(text, "category"))
    return x.drop(columns=[name for name in text if x[name].nunique() > min(255, len(x) / 10)])


def _linear(x: Any, case: Case, seed: int) -> Any:
    numbers = list(x.select_dtypes("number").columns)
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numbers),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return make_pipeline(encoder, LogisticRegression(max_iter=1000) if case.classes else Ridge())


def _trees(x: Any, case: Case, seed: int) -> Any:
    if case.classes:
        return HistGradientBoostingClassifier(random_state=seed)
    trees = HistGradientBoostingRegressor(random_state=seed)
    return MultiOutputRegressor(trees) if case.targets[1:] else trees


def _realmlp(x: Any, case: Case, seed: int) -> Any:
    import pytabkit

    numbers = list(x.select_dtypes("number").columns)
    filler = make_column_transformer(
        (SimpleImputer(strategy="median"), numbers), remainder="passthrough"
    ).set_output(transform="pandas")
    kind = pytabkit.RealMLP_TD_Classifier if case.classes else pytabkit.RealMLP_TD_Regressor
    return make_pipeline(filler, kind(random_state=seed, device="cpu", n_threads=1))


RIVALS = {"linear": _linear, "trees": _trees, "realmlp": _realmlp}
