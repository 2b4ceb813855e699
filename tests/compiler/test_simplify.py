"""The rewrites that come before every back end."""

import itertools

import numpy as np
import pytest

import minigrad as mg
from minigrad._compiler.executable import Executable
from minigrad._compiler.simplify import simplify
from tests.compiler.building import Built, assert_as_eager


def simplified(function, *args):
    built = Built(function, *args, builder=lambda inputs, *rest: Executable(inputs, *simplify(inputs, *rest)))
    assert_as_eager(built, function, *args, ulps=0)
    return built


@pytest.fixture
def x():
    return mg.tensor([[0.0, -0.0, np.inf], [np.nan, -2, 3]], np.float32)


@pytest.mark.parametrize(
    "nothing",
    [
        lambda x: 1 * x * 1.0 / 1 - 0,
        lambda x: x.copy().astype(np.float32).conj(),
        lambda x: np.broadcast_to(x.reshape(3, 2).reshape(6).reshape(2, 3), (2, 3))[:, :],
        lambda x: -np.negative(+x),
        lambda x: np.where(mg.zeros((2, 3), bool), 5 * x, x),
        lambda x: x * np.broadcast_to(mg.full((), 4, np.float32) / 4, (2, 3)),
    ],
)
def test_steps_that_change_nothing_go(nothing, x):
    assert [step.name for step in simplified(lambda x: np.exp(nothing(x)), x).executable.steps] == ["exp"]


@pytest.mark.parametrize(
    "something",
    [
        lambda x: x + 0,
        lambda x: x - -0.0,
        lambda x: x * 0,
        lambda x: 1 / x,
        lambda x: x * np.float64(1),
        lambda x: x[0] * mg.ones((2, 3), np.float32),
        lambda x: x.astype(np.float16).astype(np.float32),
        lambda x: (x.astype(np.complex64) * 1).imag,
        lambda x: x[::-1],
        lambda x: x[:, :2].T,
    ],
)
def test_steps_that_only_look_idle_stay(something, x):
    assert len(simplified(lambda x: 1 / something(x), x).executable.steps) > 1


@pytest.mark.parametrize(("axis", "kept"), [(1, False), (0, True)])
def test_any_of_copies_is_what_was_copied(axis, kept, x):
    built = simplified(lambda x: ~np.broadcast_to(x[:, :1] == 0, (2, 5)).any(axis, keepdims=True), x)
    assert ("truth" in built.names) == kept


def test_repeats_are_computed_once_in_rules_too(x):
    def twice(x):
        return mg.grad(lambda y: (lambda z: np.tanh(z) + np.tanh(z))(y).sum())(x) + np.exp(x) * np.exp(x)

    names = simplified(twice, x).names
    assert names.count("exp") == 1
    assert sum("tanh" in name for name in names) == 1


def test_constants_are_folded_unless_they_would_grow(x):
    def masked(x):
        rows = mg.arange(1000.0) * 2
        return np.where(~(mg.arange(3) > 1), x, 0), (rows[:, None] * rows * x[1, 1]).sum()

    assert simplified(masked, x).names == ["where", "multiply", "multiply", "sum"]


def test_outputs_share_memory_only_where_eager_ones_do(x):
    def many(x):
        y = np.exp(x)
        z = x + 1
        return (
            x.copy(),
            x * 1,
            y,
            y.copy(),
            np.exp(x),
            np.exp(x).T,
            y.T,
            z.copy(),
            z.copy(),
            (mg.ones(3) * 2)[1:],
        )

    built = simplified(many, x)
    found = [x.numpy(), *built(x), *built(x)]
    eager = [y.numpy() for y in (x, *many(x), *many(x))]
    for i, j in itertools.combinations(range(len(found)), 2):
        assert np.shares_memory(found[i], found[j]) == np.shares_memory(eager[i], eager[j]), (i, j)


def test_an_output_takes_over_the_temporary_that_it_copies(x):
    assert simplified(lambda x: np.exp(x).copy(), x).names == ["exp"]
