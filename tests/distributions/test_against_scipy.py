"""Densities far into the tails and beyond the support, and the fit of draws and of their gradients."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import minigrad as mg
from minigrad import distributions as D
from tests.distributions.cases import ALL, CONTINUOUS, COUNTS, COVARIANCE, ROWS, each
from tests.helpers import assert_close, leaf

LEVELS = np.array([0, 1e-30, 1e-9, 0.01, 0.3, 0.5, 0.8, 1 - 1e-6, 1])[:, None]
DRAWS = 4000


@pytest.fixture
def unchecked():
    D.Distribution.set_default_validate_args(False)
    yield
    D.Distribution.set_default_validate_args(True)


@each(CONTINUOUS)
def test_tails_and_edges(case, unchecked):
    d, _ = case.build(D, mg.tensor)
    assert_close(d.icdf(LEVELS), case.scipy.ppf(LEVELS), 1e-8, 1e-300)
    beyond = np.broadcast_to([[-50.0], [-1e-3], [0], [1], [1e-12], [40], [np.nan]], (7, 2))
    x = np.concatenate([case.scipy.ppf(LEVELS[2:-1]), beyond])
    with np.errstate(all="ignore"):
        assert_close(d.log_prob(x), case.scipy.logpdf(x), 1e-8, 1e-12)
        assert_close(d.cdf(x), case.scipy.cdf(x), 1e-8, 1e-300)
    ends = np.array([[-np.inf], [np.inf]])
    assert_close(d.log_prob(ends), np.full((2, 2), -np.inf))
    assert_close(d.cdf(ends), [[0, 0], [1, 1]])


@each(COUNTS)
def test_counts_in_and_beyond_their_support(case, unchecked):
    d, _ = case.build(D, mg.tensor)
    k = np.array([-2, -1, 0, 1, 2, 7, 8, 300])[:, None]
    assert_close(d.log_prob(k), case.scipy.logpmf(k), 1e-10)
    assert_close(d.cdf(k + 0.5), case.scipy.cdf(k + 0.5), 1e-10)


def test_certain_outcomes_have_exact_probabilities_and_gradients():
    p = leaf([0.0, 1.0])
    logs = D.Bernoulli(p).log_prob([0, 1])
    logs.sum().backward()
    assert (logs.tolist(), p.grad.tolist()) == ([0, 0], [-1, 1])
    assert D.Bernoulli(p).log_prob([1, 0]).tolist() == [-np.inf] * 2
    assert D.Poisson(0.0).log_prob([0, 1]).tolist() == [0, -np.inf]
    logits = leaf([0.0, -np.inf, 1.0])
    masked = D.Categorical(logits=logits)
    (masked.entropy() + D.kl_divergence(masked, D.Categorical(logits=[0.0, -np.inf, 0.0]))).backward()
    assert_close(logits.grad, np.zeros(3), atol=1e-15)  # their sum is log(2)
    assert 1 not in masked.sample((1000,)).tolist()


@pytest.mark.parametrize("concentration", [0.3, 500.0])
def test_von_mises(concentration):
    d, theirs = D.VonMises(1.0, concentration), stats.vonmises(concentration, 1.0)
    assert_close(d.log_prob([-2.0, 1.0, 3.0]), theirs.logpdf([-2.0, 1.0, 3.0]), 1e-12)
    assert_close(d.entropy(), theirs.entropy(), 1e-10)
    assert_close(d.variance, 1 - special.ive(1, concentration) / special.ive(0, concentration), 1e-10)


def test_large_counts_keep_their_digits_in_float32():
    assert_close(D.Poisson(mg.tensor(1e6, "float32")).log_prob(10**6), stats.poisson.logpmf(10**6, 1e6))


@each(CONTINUOUS)
def test_cdf_and_icdf_have_the_gradients_of_finite_differences(case):
    p = np.array([[0.02], [0.5], [0.9]]) + np.array([0, 0.01])
    for method, x in (("icdf", p), ("cdf", case.scipy.ppf(p))):
        inputs = [x, *case.parameters.values()]

        def total(x, *parameters, method=method):
            return getattr(getattr(D, case.name)(*parameters), method)(x).sum()

        leaves = [leaf(each) for each in inputs]
        for i, found in enumerate(mg.autograd.grad(total(*leaves), leaves)):
            step = 1e-6 * np.minimum(abs(inputs[i]), 1) + 1e-12
            ends = [total(*inputs[:i], inputs[i] + h, *inputs[i + 1 :]).item() for h in (step, -step)]
            assert_close((found * step).sum(), (ends[0] - ends[1]) / 2, 1e-4, 1e-12)


@each(CONTINUOUS)
def test_continuous_draws_fit(case):
    levels = case.scipy.cdf(case.build(D, mg.tensor)[0].sample((DRAWS,)).numpy())
    assert stats.kstest(levels, "uniform", axis=0).pvalue.min() > 1e-3


@each(COUNTS)
def test_counts_fit(case):
    k = case.build(D, mg.tensor)[0].sample((DRAWS,)).numpy()
    levels = case.scipy.cdf(k) - np.random.default_rng(5).random(k.shape) * case.scipy.pmf(k)
    assert stats.kstest(levels, "uniform", axis=0).pvalue.min() > 1e-3


def assert_mean(draws, expected):
    error = draws.std(0) / len(draws) ** 0.5
    assert (abs(draws.mean(0) - expected) <= 4.5 * error + 1e-9).all()


@each([case for case in ALL if case.scipy is None and case.name != "Wishart"])
def test_other_draws_have_the_density_that_log_prob_states(case):
    """The mean of q / p under p is 1, for a q nearby."""
    p, _ = case.build(D, mg.tensor)
    q, _ = case.build(D, lambda x: mg.tensor(x * (1.03 + 0.02 * (x > 1))))
    x = p.sample((DRAWS,))
    assert_mean(np.exp((q.log_prob(x) - p.log_prob(x)).numpy()), 1)


def test_matrix_and_mixture_draws_fit():
    wishart = D.Wishart(4.5, COVARIANCE)
    x = wishart.sample((DRAWS,)).numpy()
    assert_mean(x, 4.5 * COVARIANCE)
    assert_mean((x - 4.5 * COVARIANCE) ** 2, stats.wishart(4.5, COVARIANCE).var())
    lower = D.LKJCholesky(4, 1.5).sample((DRAWS,))
    correlations = (lower @ lower.mT).numpy()[:, *np.tril_indices(4, -1)]
    assert stats.kstest(correlations, stats.beta(2.5, 2.5, -1, 2).cdf, axis=0).pvalue.min() > 1e-3
    mixture = D.MixtureSameFamily(D.Categorical([0.25, 0.75]), D.Uniform([0, 2], [1, 3]))
    assert stats.kstest(mixture.cdf(mixture.sample((DRAWS,))).numpy(), "uniform").pvalue > 1e-3
    assert_close(mixture.log_prob([0.5, 2.5]), np.log([0.25, 0.75]))


def test_the_divergence_of_wisharts_is_the_mean_log_ratio():
    p, q = stats.wishart(9, COVARIANCE), stats.wishart(8.1, 0.9 * COVARIANCE)
    x = p.rvs(1000, random_state=0).T
    assert_mean(
        p.logpdf(x) - q.logpdf(x), D.kl_divergence(*(D.Wishart(d.df, d.scale) for d in (p, q))).item()
    )


def test_tiny_concentrations_draw_inside_the_support():
    a = leaf([1e-3, 2e-3, 1e-3], dtype=np.float32)
    for d in (D.Dirichlet(a), D.Beta(a, 1e-3), D.Gamma(a, 1)):
        x = d.rsample((DRAWS,))
        assert mg.isfinite(d.log_prob(x)).all()
        assert mg.isfinite(mg.autograd.grad((x * x).sum(), a)[0]).all()
    assert_mean(D.Dirichlet(a).sample((DRAWS,)).numpy().astype(float), [0.25, 0.5, 0.25])


@pytest.mark.parametrize("a", [0.05, 1.0, 7.0, 3000.0])
def test_a_gamma_draw_moves_as_its_quantile_does(a):
    shape = leaf(np.full(5, a))
    x = D.Gamma(shape, 1).rsample()
    (slope,) = mg.autograd.grad(x.sum(), shape, create_graph=True)
    for at, found in zip(x.tolist(), slope.tolist(), strict=True):
        side = 1 if np.log(at) > special.digamma(a) else -1

        def integrand(s, at=at, side=side):
            with np.errstate(over="ignore"):
                return (abs(np.log(at) - special.digamma(a)) + s) * np.exp(
                    side * a * s - at * np.expm1(side * s)
                )

        assert_close(found, at * integrate.quad(integrand, 0, np.inf, epsabs=0, epsrel=1e-10)[0], 1e-8)
    p, h = special.gammainc(a, x.numpy()), 1e-4 * a
    curvature = (special.gammaincinv(a + h, p) - 2 * x.numpy() + special.gammaincinv(a - h, p)) / h**2
    assert_close(mg.autograd.grad(slope.sum(), shape)[0], curvature, 1e-3, 1e-6)


@pytest.mark.parametrize(
    "make",
    [
        lambda a: D.Gamma(a, 2.0),
        lambda a: D.Beta(a, a[..., ::-1] + 1),
        D.Dirichlet,
        lambda a: D.StudentT(a + 10),
        lambda a: D.Weibull(1.0, a + 1),
    ],
)
def test_gradients_of_draws_average_to_those_of_the_moments(make):
    weights, one, many = mg.tensor([1.0, -2.0, 0.5]), leaf(ROWS[0]), leaf(np.tile(ROWS[0], (DRAWS, 1)))
    ((make(one).variance + make(one).mean ** 2) * weights).sum().backward()
    (make(many).rsample() ** 2 * weights).sum().backward()
    assert_mean(many.grad.numpy(), one.grad.numpy())
