"""Cases made from a table of argument values, and the comparison of what each library gives."""

import dataclasses
import re

import numpy as np
import pytest

import xpnet
from keras_parity.manual import BEHAVIOUR_ROWS, PAGE
from keras_parity.names import Shared, keras


class Per:
    """An argument that each library makes for itself, from its top module."""

    def __init__(self, make):
        self.make = make

    def __repr__(self):
        return "..."


class Also(dict):
    """Stands for a value in a table, and gives all the arguments that it needs to take effect."""


@dataclasses.dataclass(frozen=True)
class Case:
    shared: Shared
    usual: dict
    changed: dict

    def __str__(self):
        changed = ", ".join(f"{k}={v!r}" for k, v in self.changed.items())
        return f"{self.shared}({re.sub(' at 0x[0-9a-fA-F]+', '', changed)})"  # Workers must agree.

    def make(self, library):
        given = self.usual | self.changed
        made = {k: v.make(library) if isinstance(v, Per) else v for k, v in given.items()}
        return self.shared.of(library)(**made)

    def is_meant_by(self, mention):
        """A row means the cases that change exactly the arguments that it names."""
        wanted = mention.arguments and mention.arguments in ({"..."}, set(self.changed))
        return wanted and self.shared.matches(mention.name)


class Table:
    """Makes the cases of some shared classes: the defaults, then each argument on its own.

    Args:
        classes: The shared classes.
        usual: For patterns of names, the arguments that every case gives.
        values: For patterns of names, each argument's values to try. Later entries win.
    """

    def __init__(self, classes, usual, values):
        self.cases, self.gaps = [], []
        for shared in classes:
            if not any(map(shared.matches, usual)):
                self.gaps.append(str(shared))
                continue
            given, tried = _merged(usual, shared), _merged(values, shared)
            self.cases.append(Case(shared, given, {}))
            for name in shared.arguments:
                if name not in tried | given:
                    self.gaps.append(f"{shared}({name})")
                for value in tried.get(name, ()):
                    changed = value if isinstance(value, Also) else {name: value}
                    if changed.keys() <= set(shared.arguments):
                        self.cases.append(Case(shared, given, changed))
        self.each = pytest.mark.parametrize("case", self.cases, ids=str)


def _merged(table, shared):
    return {
        k: v for names, entry in table.items() if shared.matches(names) for k, v in entry.items()
    }


def eagerly(library):
    """Return the arguments of `compile` that spare a small model the time to compile."""
    return {"jit": False} if library is xpnet else {"run_eagerly": True}


def numpy(value):
    """Convert an array or a Variable of either library."""
    if isinstance(value, xpnet.Variable):
        return value.numpy()
    if isinstance(value, keras.Variable):
        value = value.value
    return np.array(value.detach().numpy() if hasattr(value, "detach") else value)


@dataclasses.dataclass
class Roughly:
    """A statistic of random draws, and how far two samples may be apart."""

    value: np.ndarray
    tolerance: float


def mismatches(ours, theirs, where=""):
    """Yield a line for each place where two nests of arrays and plain values disagree."""
    if isinstance(theirs, dict) and ours.keys() == theirs.keys():
        for key in theirs:
            yield from mismatches(ours[key], theirs[key], f"{where} {key}")
    elif isinstance(theirs, list) and len(ours) == len(theirs):
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from mismatches(*pair, f"{where}[{index}]")
    elif isinstance(theirs, Roughly):
        if (gap := np.abs(ours.value - theirs.value).max()) > theirs.tolerance or np.isnan(gap):
            yield f"{where}: {gap:.3g} apart, where chance explains {theirs.tolerance:.3g}"
    elif isinstance(theirs, np.ndarray):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            yield f"{where}: {ours.dtype}{ours.shape}, not {theirs.dtype}{theirs.shape}"
        elif not np.allclose(ours, theirs, rtol=1e-4, atol=2e-5 * np.abs(theirs).max(initial=0)):
            yield f"{where}: {ours.ravel()[:6]}, not {theirs.ravel()[:6]}"
    elif ours != (pytest.approx(theirs, rel=1e-4) if isinstance(theirs, float) else theirs):
        yield f"{where}: {ours!r}, not {theirs!r}"


def compare(case, observe):
    """Require that `observe(case, library)` differs between the two just if the manual says so."""
    keras.utils.set_random_seed(0)
    found = list(mismatches(observe(case, xpnet), observe(case, keras)))
    if rows := [
        row.topic
        for row in BEHAVIOUR_ROWS
        if row.is_bare and any(map(case.is_meant_by, row.mentions))
    ]:
        assert found, f"{case} is as in Keras, so correct {rows} in {PAGE.name}."
    else:
        assert not found, f"Follow Keras, or add {case} to {PAGE.name}:\n" + "\n".join(found)
