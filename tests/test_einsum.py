"""`einsum` agrees with NumPy's, on real and on traced arrays."""

import array_api_strict
import numpy as np
import pytest
import torch

import xpnet
from xpnet.ops.contraction import einsum

CASES = [
    ("ij,jk->ik", [(2, 3), (3, 4)]),
    ("kj, ji", [(2, 3), (3, 4)]),
    ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
    ("...ij,...jk->...ki", [(5, 1, 2, 3), (4, 3, 6)]),
    ("i...,i", [(3, 2, 4), (3,)]),
    ("ii", [(3, 3)]),
    ("iji,j->ij", [(3, 2, 3), (2,)]),
    ("iii->i", [(3, 3, 3)]),
    ("i,j->ji", [(2,), (3,)]),
    (",i->", [(), (3,)]),
    ("ab,cd,bd,a->c", [(2, 3), (4, 5), (3, 5), (2,)]),
    ("ij,ij->i", [(2, 1), (2, 3)]),
    ("Ba,aC", [(2, 3), (3, 4)]),
    ("ij,jk->ik", [(2, 0), (0, 3)]),
]


@pytest.mark.parametrize(("equation", "shapes"), CASES)
def test_values_and_gradients(equation, shapes):
    rng = np.random.default_rng(0)
    arrays = [np.asarray(rng.normal(size=shape), "float32") for shape in shapes]
    expected = np.einsum(equation, *arrays)
    strict = einsum(equation, *map(array_api_strict.asarray, arrays))
    np.testing.assert_allclose(np.asarray(strict), expected, 1e-4, 1e-5, strict=True)
    whole = [np.asarray(10 * x, "int32") for x in arrays]
    np.testing.assert_array_equal(
        einsum(equation, *whole), np.einsum(equation, *whole), strict=True
    )

    dy = np.asarray(rng.normal(size=expected.shape), "float32")
    first, *others = map(torch.tensor, arrays)
    torch.einsum(equation, first.requires_grad_(), *others).backward(torch.tensor(dy))
    loss = lambda x: xpnet.array_namespace(x).sum(einsum(equation, x, *arrays[1:]) * dy)  # noqa: E731
    np.testing.assert_allclose(xpnet.grad(loss)(arrays[0]), first.grad, 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("ij", "describes 1 arrays, not 2"),
        ("i,jk", r"does not name the axes of shape \(2, 3\)"),
        ("ij,jk", r"'j' has the lengths \[3, 4\]"),
        ("ij,kl->m", "the operands' letters"),
        ("ij,kl->ii", "each once"),
        ("i1,kl", "must be letters"),
    ],
)
def test_an_equation_that_does_not_fit_is_explained(equation, message):
    with pytest.raises(ValueError, match=message):
        einsum(equation, np.ones((2, 3)), np.ones((4, 5)))
