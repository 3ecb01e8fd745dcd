"""Time the estimators' `fit` against scikit-learn's, at equal settings.

Each case runs in a new process with an empty code cache, so its first fit traces and compiles.
A second process finds that code on disk. Later fits alternate between the two libraries.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings

import numpy as np

ROUNDS = 5


def _fashion(dtype):
    import xpnet

    data = xpnet.datasets.load("fashion-mnist")
    return data.x_train.reshape(-1, 784).astype(dtype) / 255, data.y_train


def _toy(name):
    from sklearn import datasets, preprocessing

    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return preprocessing.scale(x), preprocessing.scale(y) if name == "diabetes" else y


def _long():
    from sklearn import datasets

    return datasets.make_friedman1(100_000, 20, random_state=0)


CASES = {
    "iris": (lambda: _toy("iris"), "MLPClassifier", {"max_iter": 200}),
    "diabetes": (lambda: _toy("diabetes"), "MLPRegressor", {"max_iter": 200}),
    "digits": (lambda: _toy("digits"), "MLPClassifier", {"max_iter": 50}),
    "friedman": (_long, "MLPRegressor", {"max_iter": 5}),
    "fashion64": (lambda: _fashion(np.float64), "MLPClassifier", {"max_iter": 5}),
    "fashion32": (lambda: _fashion(np.float32), "MLPClassifier", {"max_iter": 5}),
}


def measure(name, rounds):
    """Return the seconds of each fit, and the last loss, by library."""
    import sklearn.neural_network

    import xpnet.sklearn

    warnings.simplefilter("ignore")
    load, kind, settings = CASES[name]
    data, found = load(), {}
    libraries = [xpnet.sklearn, sklearn.neural_network]
    for library in libraries[:1] + libraries * rounds:
        estimator = getattr(library, kind)(random_state=0, n_iter_no_change=200, **settings)
        time.sleep(0.2)  # The other library's threads spin for a while after their last job.
        start = time.perf_counter()
        estimator.fit(*data)
        entry = found.setdefault(library.__name__.partition(".")[0], {"seconds": []})
        entry["seconds"].append(time.perf_counter() - start)
        entry["loss"] = estimator.loss_
    return found


def _in_new_process(name, rounds, cache):
    code = f"from {__spec__.name} import *; print(json.dumps(measure({name!r}, {rounds})))"
    environment = os.environ | {"XPNET_CACHE": cache}
    return json.loads(subprocess.check_output([sys.executable, "-c", code], env=environment))


def main(names):
    print("| Case | scikit-learn, ms | xpnet, ms | Ratio | First fit | First, cached | Losses |")
    print("|---|---|---|---|---|---|---|")
    for name in names:
        with tempfile.TemporaryDirectory() as cache:
            found, again = (_in_new_process(name, rounds, cache) for rounds in (ROUNDS, 0))
        first, *later = (1000 * seconds for seconds in found["xpnet"]["seconds"])
        ours = statistics.median(later)
        theirs = 1000 * statistics.median(found["sklearn"]["seconds"])
        print(
            f"| {name} | {theirs:.0f} | {ours:.1f} | {theirs / ours:.1f} | {first:.0f} "
            f"| {1000 * again['xpnet']['seconds'][0]:.0f} "
            f"| {found['sklearn']['loss']:.4f}, {found['xpnet']['loss']:.4f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:] or CASES)
