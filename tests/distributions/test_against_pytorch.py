"""Both kinds of distribution beside PyTorch's, in float64: values, and gradients to the parameters."""

import itertools

import numpy as np
import pytest

import minigrad as mg
import minigrad.torch as mt
from tests.distributions.cases import ALL, COVARIANCE, LOC, ROWS, A, B, P, each
from tests.helpers import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:Singular sample detected")


@pytest.fixture(params=[mg, mt], ids=["native", "torch"])
def ours(request, torch):
    torch.set_default_dtype(torch.float64)  # or PyTorch rounds some constants to float32
    yield request.param
    torch.set_default_dtype(torch.float32)


def leaves_of(library):
    return lambda x: library.tensor(np.asarray(x), requires_grad=True)


def values(x):
    return x.detach().numpy()


def agree(ours, torch, compute):
    """`compute(library)` gives a result and the leaves that it came from."""
    (got, leaves), (expected, their_leaves) = compute(ours), compute(torch)
    assert type(got) is ours.Tensor
    assert values(got).dtype == values(expected).dtype
    assert_close(values(got), values(expected), 1e-7, 1e-10)
    if expected.requires_grad and expected.isfinite().all():
        weights = np.random.default_rng(0).normal(size=expected.shape)
        (got * ours.tensor(weights)).sum().backward()
        (expected * torch.tensor(weights)).sum().backward()
        for x, theirs in zip(leaves, their_leaves, strict=True):
            found = [np.zeros(x.shape) if t.grad is None else values(t.grad) for t in (x, theirs)]
            assert_close(*found, 1e-6, 1e-8)


# PyTorch's Bessel functions have seven digits, and its mode of a Kumaraswamy is always NaN.
PYTORCH_IS_OFF = {("VonMises", "log_prob"), ("VonMises", "variance"), ("Kumaraswamy", "mode")}


@each(ALL)
def test_a_family_matches(case, ours, torch):
    torch.manual_seed(0)
    theirs, _ = case.build(torch.distributions, torch.tensor)
    mine, _ = case.build(ours.distributions, ours.tensor)
    x = theirs.sample((3,)).numpy()
    assert (mine.batch_shape, mine.event_shape) == (theirs.batch_shape, theirs.event_shape)
    assert mine.has_rsample >= theirs.has_rsample
    drawn = mine.sample((3,))
    assert (drawn.shape, values(drawn).dtype) == (x.shape, x.dtype)
    assert theirs.support.check(torch.tensor(values(drawn))).all()
    wide = mine.expand((4, 2))
    assert wide.sample().shape == (4, 2, *mine.event_shape)
    assert_close(values(wide.log_prob(drawn[0]))[3], values(mine.log_prob(drawn[0])))

    calls = {"log_prob": [x], "icdf": [P], "entropy": [], "enumerate_support": []}
    for name in [*calls, "mean", "variance", "mode"]:

        def compute(library, name=name):
            distribution, leaves = case.build(library.distributions, leaves_of(library))
            found = getattr(distribution, name)
            return found(*map(library.tensor, calls[name])) if name in calls else found, leaves

        try:
            compute(torch)
        except NotImplementedError:
            continue
        if (case.name, name) not in PYTORCH_IS_OFF:
            agree(ours, torch, compute)


def test_every_divergence_that_pytorch_has_matches(ours, torch):
    def shifted(library):
        return lambda x: leaves_of(library)(x * 0.9)

    count = 0
    for p, q in itertools.product(ALL, ALL):

        def compute(library, p=p, q=q):
            first, leaves = p.build(library.distributions, leaves_of(library))
            second, more = q.build(library.distributions, shifted(library))
            return library.distributions.kl_divergence(first, second), leaves + more

        if p.name == "Wishart":  # PyTorch's is wrong, so ours is tested against SciPy's densities
            continue
        kinds = (getattr(torch.distributions, case.name) for case in (p, q))
        if torch.distributions.kl._dispatch_kl(*kinds) is NotImplemented:
            continue
        try:
            compute(torch)
        except RuntimeError:  # it lacks this case, or cannot broadcast the pair
            continue
        agree(ours, torch, compute)
        count += 1
    assert count > 90


TRANSFORMS = {
    "exp": lambda d, t: d.ExpTransform(),
    "sigmoid": lambda d, t: d.SigmoidTransform(),
    "softplus": lambda d, t: d.SoftplusTransform(),
    "tanh": lambda d, t: d.TanhTransform(cache_size=1),
    "power": lambda d, t: d.ComposeTransform([d.ExpTransform(), d.PowerTransform(t(-ROWS))]),
    "affine": lambda d, t: d.AffineTransform(t(ROWS), t(ROWS[0] - 1.5), event_dim=1),
    "affine_numbers": lambda d, t: d.AffineTransform(1, -2.0).inv,
    "cdf": lambda d, t: d.CumulativeDistributionTransform(d.Laplace(t(ROWS[0]), t(ROWS[1]))),
    "sticks": lambda d, t: d.ComposeTransform([d.AffineTransform(0, t(ROWS)), d.StickBreakingTransform()]),
    "correlation": lambda d, t: d.CorrCholeskyTransform(),
    "reshape": lambda d, t: d.ComposeTransform([d.ExpTransform(), d.ReshapeTransform((2, 3), (6,))]),
    "independent": lambda d, t: d.IndependentTransform(d.SigmoidTransform(), 2),
    "cat": lambda d, t: d.CatTransform([d.ExpTransform(), d.TanhTransform()], -1, [1, 2]),
    "stack": lambda d, t: d.StackTransform([d.ExpTransform(), d.TanhTransform()], 0),
    "interval": lambda d, t: d.biject_to(d.constraints.interval(t(-ROWS), 3.0)),
    "less_than": lambda d, t: d.biject_to(d.constraints.independent(d.constraints.less_than(2.0), 1)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transformed_distribution_matches(name, ours, torch):
    make, x = TRANSFORMS[name], ROWS / 3 - 0.6
    y = make(torch.distributions, torch.tensor)(torch.tensor(x)).numpy()

    def image(library):
        leaf = leaves_of(library)(x)
        return make(library.distributions, library.tensor)(leaf), [leaf]

    def log_det(library):
        leaf, transform = leaves_of(library)(x), make(library.distributions, library.tensor)
        return transform.log_abs_det_jacobian(leaf, transform(leaf)), [leaf]

    def log_prob(library):
        d, leaves = library.distributions, [leaves_of(library)(each) for each in (ROWS, ROWS[0])]
        distribution = d.TransformedDistribution(d.Normal(*leaves), make(d, library.tensor))
        if name != "stack":
            assert distribution.expand((5, *distribution.batch_shape)).rsample().shape == (5, *y.shape)
        return distribution.log_prob(library.tensor(y)), leaves

    for compute in (image, log_det, log_prob):
        agree(ours, torch, compute)


@pytest.mark.parametrize(
    "name", ["simplex", "lower_cholesky", "positive_definite", "positive", "unit_interval"]
)
def test_transform_to_matches_and_lands_in_its_constraint(name, ours, torch):
    def compute(library):
        constraint, x = getattr(library.distributions.constraints, name), leaves_of(library)(COVARIANCE / 4)
        transform = library.distributions.transform_to(constraint)
        y = transform(x)
        assert constraint.check(y).all()
        assert not constraint.check(-y).any()
        assert_close(values(transform(transform.inv(y))), values(y))
        return y, [x]

    agree(ours, torch, compute)


@pytest.mark.parametrize("what", ["log_prob", "mean", "variance"])
def test_a_mixture_of_independent_normals_matches(what, ours, torch):
    def compute(library):
        d, leaves = library.distributions, [leaves_of(library)(x) for x in (LOC, ROWS, ROWS[0])]
        mixture = d.MixtureSameFamily(
            d.Categorical(logits=leaves[0]), d.Independent(d.Normal(*leaves[1:]), 1)
        )
        assert mixture.expand((4,)).sample((5,)).shape == (5, 4, 3)
        found = getattr(mixture, what)
        return found(library.tensor(COVARIANCE)) if what == "log_prob" else found, leaves

    agree(ours, torch, compute)


def test_an_exponential_family_derives_its_entropy_and_divergence(ours):
    class Waiting(ours.distributions.ExponentialFamily):
        _mean_carrier_measure = 0

        def __init__(self, rate):
            self._natural_params = (-rate,)
            super().__init__(rate.shape)

        def _log_normalizer(self, x):
            return -ours.log(-x)

    rate = leaves_of(ours)(A)
    entropy = Waiting(rate).entropy()
    entropy.sum().backward()
    assert_close(values(entropy), 1 - np.log(A))
    assert_close(values(rate.grad), -1 / A)
    divergence = ours.distributions.kl_divergence(Waiting(rate), Waiting(ours.tensor(B)))
    assert_close(values(divergence), np.log(A / B) + B / A - 1)
