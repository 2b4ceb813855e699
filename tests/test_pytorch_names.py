"""PyTorch's spellings get errors that give NumPy's, and are otherwise as absent as any other name."""

import pytest

import minigrad as mg
from minigrad._base.pytorch_names import FUNCTIONS, METHODS


@pytest.mark.parametrize(
    ("call", "error", "spelling"),
    [
        (lambda x: x.size(0), TypeError, r"x\.shape\[0\]"),
        (lambda x: x.size(), TypeError, r"x\.shape"),
        (lambda x: x.view(-1), TypeError, "reshape"),
        (lambda x: x.argmax(dim=1), TypeError, "axis="),
        (lambda x: x.sum(1, keepdim=True), TypeError, "keepdims="),
        (lambda x: mg.mean(x, dim=1), TypeError, "axis="),
        (lambda x: mg.concatenate([x, x], dim=1), TypeError, "axis="),
        (lambda x: x.unsqueeze(0), AttributeError, "expand_dims"),
        (lambda x: mg.cat([x, x]), AttributeError, "concatenate"),
        (lambda x: mg.randn(2), AttributeError, "standard_normal"),
    ],
)
def test_the_error_gives_both_ways_out(call, error, spelling):
    for x in (mg.ones((2, 3)), mg.nn.Parameter(mg.ones((2, 3)))) * 20:  # Python specializes hot code
        with pytest.raises(error, match=rf"{spelling}.*minigrad\.torch"):
            call(x)


def test_the_names_are_pytorchs_and_hide_none_of_ours(torch):
    x = mg.ones(3)
    assert [name for name in FUNCTIONS if hasattr(mg, name) or not hasattr(torch, name)] == []
    assert [name for name in METHODS if hasattr(x, name) or not hasattr(torch.Tensor, name)] == []
    assert METHODS.keys().isdisjoint([*dir(x), *dir(x.numpy())])


def test_ordinary_uses_are_as_they_were():
    x = mg.nn.Parameter(mg.ones((2, 3)))
    assert {(type(x.size), x.size.bit_length()) for _ in range(99)} == {(int, 3)}
    x.dim = 5
    assert x.dim == 5
    with pytest.raises(TypeError, match=r"'axes'$"):
        x.sum(axes=1)
