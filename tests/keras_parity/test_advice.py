"""The advice for what xpnet lacks reaches the user, and is not about what xpnet has."""

import pytest

import xpnet
from keras_parity.names import SHARED, keras
from xpnet._base.porting import instead_of

MODULES = ["", "applications.", "callbacks.", "datasets.", "layers.", "losses.", "metrics."]
MODULES += ["models.", "ops.", "optimizers.", "preprocessing.image.", "saving.", "utils."]


def find(library, path):
    for name in filter(None, path.split(".")):
        library = getattr(library, name)
    return library


def test_no_advice_is_for_a_name_that_we_have():
    assert [path for each in SHARED for path in each.paths if instead_of(path.split(".")[-1])] == []


@pytest.mark.parametrize("module", MODULES)
def test_each_module_gives_its_advice_on_import(module):
    ours = find(xpnet, module)
    lacking = [name for name in dir(find(keras, module)) if not hasattr(ours, name)]
    for name in filter(instead_of, lacking):
        with pytest.raises(ImportError) as refusal:
            exec(f"from {ours.__name__} import {name}")
        assert instead_of(name) in str(refusal.value)
