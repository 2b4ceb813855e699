"""A `Function` with `generate_vmap_rule` against a loop."""

import numpy as np
import pytest

import minigrad as mg
from minigrad._core.watching import watching
from minigrad._graph.batching import BatchingError
from tests.graph.batching.loops import assert_like_a_loop, normal
from tests.graph.batching.test_catalogue import Loops
from tests.graph.batching.test_nesting import compare, stacks


class Wave(mg.Function):
    """It saves inputs and a result, and leaves a gradient broadcast."""

    generate_vmap_rule = True

    @staticmethod
    def forward(ctx, w, power, x, *, scale):
        grown = np.exp(w * x / 4)
        ctx.save_for_backward(w, x, grown)
        ctx.power, ctx.scale = power, scale
        return grown, scale * x**power

    @staticmethod
    def backward(ctx, g, h):
        w, x, grown = ctx.saved_tensors
        g = g * grown / 4
        return g * x, None, g * w + h * ctx.scale * ctx.power * x ** (ctx.power - 1) / len(w)


class WaveWithTangents(Wave):
    @staticmethod
    def jvp(ctx, dw, _, dx):
        w, x, grown = ctx.saved_tensors
        return grown * (dw * x + w * dx) / 4, ctx.scale * ctx.power * x ** (ctx.power - 1) * dx


class StraightThrough(mg.Function):
    """Its rule is not the slope of its forward pass, and reads an array that is no input."""

    generate_vmap_rule = True

    @staticmethod
    def forward(ctx, x):
        ctx.inside = abs(x) < 1
        return np.round(x)

    @staticmethod
    def backward(ctx, g):
        return g * ctx.inside


def check(function, transforms, device="cpu"):
    def program(w, x):
        grown, powers = function.apply(w, 3, x, scale=2)
        return grown.sum(0) * powers

    with watching(loops := Loops()):
        compare(program, transforms, device)
    assert not loops.names


@pytest.mark.parametrize("function", [Wave, WaveWithTangents])
@stacks(2)
def test_two_transforms(function, transforms):
    check(function, transforms)


@pytest.mark.slow
@pytest.mark.parametrize("function", [Wave, WaveWithTangents])
@stacks(3)
def test_three_transforms(function, transforms):
    check(function, transforms)


def test_the_users_rule_is_kept(device):
    x, f = normal(5, 3, device=device), StraightThrough.apply
    assert_like_a_loop(lambda vmap: vmap(mg.grad(lambda x: (f(x) * x).sum()))(x))
    assert_like_a_loop(lambda vmap: mg.grad(lambda x: (vmap(f)(x) * x).sum())(x))


def test_an_array_in_a_keyword_is_looped():
    def function(w, x):
        return Wave.apply(w, 2, x, scale=x[0])[0]

    assert_like_a_loop(lambda vmap: vmap(function)(normal(3, 2, 2), normal(3, 2)))


def test_a_method_that_reads_values_is_refused():
    class Branching(StraightThrough):
        @staticmethod
        def forward(ctx, x):
            return x if x.sum() > 0 else -x

    with pytest.raises(BatchingError, match="cannot branch"):
        mg.vmap(Branching.apply)(normal(3, 2))
