"""einops gives NumPy's answers on both kinds of tensor, and gradients pass through it."""

import copy

import numpy as np
import pytest

import minigrad as mg
import minigrad.torch
from tests.helpers import run_python

einops = pytest.importorskip("einops")

VALUES = np.random.default_rng(0).normal(size=(2, 3, 4))
CALLS = [
    lambda x: einops.rearrange(x, "b c (h w) -> (b w) h c", h=2),
    lambda x: einops.rearrange([x, x], "n b c w -> b (n c) w"),
    lambda x: einops.reduce(x, "b c w -> c", "mean"),
    lambda x: einops.reduce(x, "b c w -> w ()", "max"),
    lambda x: einops.reduce(x, "b c w -> b", "prod"),
    lambda x: einops.repeat(x, "b c w -> b (k c) n w", k=2, n=3),
    lambda x: einops.einsum(x, x, "b i w, b j w -> b i j"),
    lambda x: einops.unpack(*einops.pack([x, x[:, 0]], "b * w"), "b * w")[1],
]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("library", [mg, minigrad.torch])
def test_functions(library, call):
    x = library.tensor(VALUES, requires_grad=True)
    y = call(x)
    assert type(y) is library.Tensor
    np.testing.assert_allclose(y.detach().numpy(), call(VALUES))
    y.sum().backward()
    step = np.random.default_rng(1).normal(size=VALUES.shape) * 1e-6
    slope = (call(VALUES + step) - call(VALUES - step)).sum() / 2
    np.testing.assert_allclose((x.grad.numpy() * step).sum(), slope, rtol=1e-5)


def test_layers():
    from minigrad.einops import EinMix, Rearrange, Reduce

    mix = EinMix("b (h w) c -> b h o", "w c o", "o", h=2, w=2, c=3, o=5)
    model = copy.deepcopy(mg.nn.Sequential(Rearrange("b c w -> b w c"), mix, Reduce("b h o -> b o", "sum")))
    y = model(mg.tensor(VALUES, mg.float32))
    mixed = np.einsum("bchw,wco->bo", VALUES.reshape(2, 3, 2, 2), mix.weight.numpy())
    np.testing.assert_allclose(y.numpy(), mixed + 2 * mix.bias.numpy().ravel(), atol=1e-5)
    y.sum().backward()
    assert [p.grad.shape for p in model.parameters()] == [mix.weight.shape, mix.bias.shape]


@pytest.mark.slow
@pytest.mark.parametrize("imports", ["einops, minigrad", "minigrad, einops"])
def test_either_may_be_imported_first(imports):
    assert (
        run_python(f"import {imports}; print(einops.repeat(minigrad.ones(1), 'a -> a 2').shape)") == "(1, 2)"
    )
