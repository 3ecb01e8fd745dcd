import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xpnet.data import split_rows
from xpnet.errors import DataError


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 40), min_size=1, max_size=8), st.floats(0.1, 0.5))
def test_each_class_keeps_its_share_and_a_training_row(sizes, fraction):
    labels = np.repeat(np.arange(len(sizes) + 1), [20, *sizes])
    kept, held = split_rows(len(labels), fraction, strata=labels)
    assert sorted([*kept, *held]) == list(range(len(labels)))
    assert set(labels[kept]) == set(labels)
    shares = np.bincount(labels) * round(len(labels) * fraction) / len(labels)
    assert np.abs(np.bincount(labels[held], minlength=len(shares)) - shares).max() <= 1


def test_the_seed_decides_which_rows_are_held():
    first, again, other = (split_rows(100, 0.2, seed=seed)[1].tolist() for seed in (1, 1, 2))
    assert first == again != other
    assert len(first) == 20


def test_a_tail_split_holds_the_last_rows():
    assert [part.tolist() for part in split_rows(5, 0.4, tail=True)] == [[0, 1, 2], [3, 4]]


@pytest.mark.parametrize(("fraction", "message"), [(0.01, "validate on"), (0.99, "train on")])
def test_neither_side_may_be_empty(fraction, message):
    with pytest.raises(DataError, match=message):
        split_rows(5, fraction)


def test_strata_may_be_an_arrow_array_of_text():
    import pyarrow

    _, held = split_rows(6, 0.5, strata=pyarrow.array([*"aabbcc"]))
    assert (held // 2).tolist() == [0, 1, 2]
