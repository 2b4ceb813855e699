"""Random functions draw from PyTorch's distributions, and seeds and states repeat them."""

import numpy as np
import pytest
from scipy import stats

import minigrad.torch as ours

N = 4000
DRAWS = {
    "rand": lambda t: t.rand(N),
    "randn": lambda t: t.randn(size=(N,), dtype=t.float64),
    "complex": lambda t: t.randn(N, dtype=t.complex64).abs(),
    "randint": lambda t: t.randint(2, 9, (N,)),
    "randint high": lambda t: t.randint(high=4, size=(N,)),
    "randint_like": lambda t: t.randint_like(t.empty(N), 3),
    "random_": lambda t: t.empty(N).random_(5),
    "randperm": lambda t: t.randperm(N).diff(),
    "normal": lambda t: t.normal(t.ones(N), 3.0),
    "normal size": lambda t: t.normal(2, 0.5, size=(N,)),
    "normal_": lambda t: t.empty(N).normal_(std=2, mean=-1),
    "uniform_": lambda t: t.empty(N).uniform_(-2, to=5),
    "bernoulli": lambda t: t.bernoulli(t.full((N,), 0.2)),
    "bernoulli_": lambda t: t.zeros(N, dtype=t.long).bernoulli_(0.7),
    "multinomial": lambda t: t.multinomial(t.tensor([1.0, 0, 3, 6]), N, True),
    "multinomial rows": lambda t: t.tensor([1.0, 0, 3, 6]).repeat(N, 1).multinomial(1, True)[:, 0],
    "without replacement": lambda t: t.tensor([1.0, 0, 3, 6]).repeat(N, 1).multinomial(2)[:, 1],
    "poisson": lambda t: t.poisson(t.full((N,), 3.0)),
    "binomial": lambda t: t.binomial(t.full((N,), 9.0), t.full((N,), 0.3)),
    "exponential_": lambda t: t.empty(N).exponential_(4),
    "geometric_": lambda t: t.empty(N).geometric_(0.3),
    "log_normal_": lambda t: t.empty(N).log_normal_(),
    "cauchy_": lambda t: t.empty(N).cauchy_(1, 2),
}


@pytest.mark.parametrize("name", DRAWS)
def test_the_distribution_is_pytorchs(torch, name):
    torch.manual_seed(0)
    got, expected = (DRAWS[name](each).numpy() for each in (ours, torch))
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert stats.ks_2samp(got, expected, method="asymp").pvalue > 1e-4


def test_seeds_and_states_repeat_draws():
    for generator in (ours.manual_seed(5), ours.Generator().manual_seed(5)):
        state, first = generator.get_state(), ours.rand(3, generator=generator)
        assert not ours.rand(3, generator=generator).equal(first)
        assert ours.rand(3, generator=generator.set_state(state)).equal(first)
        assert ours.rand(3, generator=generator.manual_seed(5)).equal(first)
        assert generator.initial_seed() == 5
    with ours.random.fork_rng():
        first = ours.randn(3)
    assert ours.randn(3).equal(first)


def test_16_bit_uniform_numbers_stay_below_1():
    assert ours.rand(N, dtype=ours.bfloat16).max() < 1


@pytest.mark.parametrize("weights", [[0.0, 0.0], [1.0, -1.0], [1.0, np.nan]])
def test_multinomial_refuses_what_is_no_distribution(weights):
    with pytest.raises(RuntimeError, match="weights must be"):
        ours.multinomial(ours.tensor(weights), 1)
