"""Refusals, dtypes, devices, transforms, and programs written for PyTorch."""

import copy
import pickle

import numpy as np
import pytest

import minigrad as mg
import minigrad.torch as mt
from minigrad import distributions as D
from tests.distributions.cases import ALL, COVARIANCE, each
from tests.helpers import assert_close, leaf, run_python


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: D.Normal(0, [1, -2]), r"Normal: expected parameter scale .* \[-2"),
        (lambda: D.Normal(np.nan, 1), "parameter loc"),
        (lambda: D.Normal([0, 0], [1, 1, 1]), "must broadcast"),
        (lambda: D.Uniform(2, 1), "parameter low"),
        (lambda: D.Chi2(0), "parameter df"),
        (lambda: D.Geometric(0), "parameter probs"),
        (lambda: D.Binomial(2.5, 0.5), "parameter total_count"),
        (lambda: D.Bernoulli(0.5, 0.5), "exactly one"),
        (lambda: D.Categorical([-1, -1]), "parameter probs"),
        (lambda: D.Categorical([0, 0]), "parameter probs"),
        (lambda: D.Categorical(logits=[-np.inf] * 2), "parameter logits"),
        (lambda: D.Categorical([1, 1]).log_prob(-1), "support"),
        (lambda: D.Poisson(1).log_prob(0.5), "support"),
        (lambda: D.Dirichlet([1, 1]).log_prob([1.0]), "event shape"),
        (lambda: D.Gamma(1, 1).icdf(2), "probability"),
        (lambda: D.MultivariateNormal([0, 0], [[1, 2], [2, 1]]), "PositiveDefinite"),
        (lambda: D.MultivariateNormal([0, 0], [[1, 0.5], [0, 1]]), "PositiveDefinite"),
        (lambda: D.MultivariateNormal([0, 0], COVARIANCE), "must have shapes"),
        (lambda: D.Wishart(2, COVARIANCE), "parameter df"),
        (lambda: D.RelaxedBernoulli(0, 0.5), "temperature"),
        (lambda: D.Normal([0, 0], 1).expand((3,)), "broadcast|expand"),
        (lambda: D.Independent(D.Normal(0, 1), 1), "reinterpreted_batch_ndims"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_what_has_no_formula_says_so():
    with pytest.raises(NotImplementedError, match="rsample"):
        D.Poisson(1).rsample()
    with pytest.raises(NotImplementedError, match="register_kl"):
        D.kl_divergence(D.StudentT(3), D.Normal(0, 1))


def _on(device, dtype=np.float32):
    return lambda x: leaf(x, device, dtype)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, pytest.mark.slow])])
@each(ALL)
def test_float32_stays_on_its_device(case, device):
    d, leaves = case.build(D, _on(device))
    assert not d.sample().requires_grad
    x = d.rsample((3,)) if d.has_rsample else d.sample((3,))
    logs = d.log_prob(x)
    assert (logs.dtype, logs.device, x.device) == (np.float32, leaves[0].device, leaves[0].device)
    assert x.dtype == (np.int64 if case.name == "Categorical" else np.float32)
    assert_close(logs.numpy(), case.build(D, _on("cpu"))[0].log_prob(x.numpy()), 1e-4, 1e-4)
    logs.sum().backward()
    assert all(np.isfinite(each.grad.numpy()).all() for each in leaves)


def _scoring(case):
    """The total `log_prob` of some draws as a function of the parameters, and those."""
    d, parameters = case.build(D, mg.tensor)
    x = d.sample((3,))

    def score(*parameters):
        remaining = iter(parameters)
        return case.build(D, lambda _: next(remaining))[0].log_prob(x).sum()

    return score, parameters


@each([case for case in ALL if case.name not in ("Pareto", "GeneralizedPareto", "Uniform")])
def test_vmap_of_grad_matches_a_loop(case):
    score, (first, *rest) = _scoring(case)
    gradient = mg.grad(lambda first: score(first, *rest))
    batch = mg.stack([first, first * 1.01])
    assert_close(mg.vmap(gradient)(batch), mg.stack([gradient(each) for each in batch]), 1e-9, 1e-12)


@pytest.mark.slow
@each([case for case in ALL if case.name not in ("Pareto", "GeneralizedPareto", "Uniform")])
def test_compiled_gradients_match(case):
    score, parameters = _scoring(case)
    compiled = mg.compile(mg.grad(score))
    for factor in (1, 1.01, 1.02):
        scaled = [x * factor for x in parameters]
        assert_close(compiled(*scaled), mg.grad(score)(*scaled), 1e-9, 1e-10)


@pytest.mark.parametrize("transform", [mg.vmap, pytest.param(mg.compile, marks=pytest.mark.slow)])
def test_transforms_check_each_call_and_draw_afresh(transform):
    draw = transform(lambda a: D.Gamma(a, 1).rsample() + D.Categorical(mg.stack([a, a], -1)).sample())
    assert len({x for _ in range(4) for x in draw(mg.ones(2)).tolist()}) == 8
    with pytest.raises(ValueError, match="concentration"):
        draw(mg.tensor([1.0, -1.0]))


def test_pytorchs_conventions_hold_for_its_tensors():
    d = mt.distributions
    loc = mt.zeros(2, requires_grad=True)
    normal = d.Normal(loc, 1)
    assert normal.loc is loc
    assert isinstance(normal.batch_shape, mt.Size)
    assert d.Normal(0, 1).sample().dtype is normal.log_prob(mt.tensor([1, 2])).dtype is mt.float32
    assert d.kl_divergence(normal, d.Normal(0, 1)).dtype is mt.float32
    assert_close(d.Bernoulli(mt.tensor(1.0)).log_prob(mt.tensor(0.0)).item(), np.log(2.0**-23))
    for twin in (copy.deepcopy(normal), pickle.loads(pickle.dumps(normal))):
        assert type(twin) is d.Normal
        assert mt.equal(twin.entropy(), normal.entropy())


PROGRAM = """
import torch
from torch import distributions as td
from torch.distributions import constraints
from torch.distributions.categorical import Categorical
from torch.distributions.kl import kl_divergence, register_kl
from torch.distributions.relaxed_categorical import ExpRelaxedCategorical
from torch.distributions.transforms import Transform
from torch.distributions.utils import broadcast_all

class Sinh(Transform):
    domain = codomain = constraints.real
    bijective, sign = True, 1
    def _call(self, x): return x.sinh()
    def _inverse(self, y): return y.asinh()
    def log_abs_det_jacobian(self, x, y): return x.cosh().log()

class Logistic(td.Distribution):
    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    def __init__(self, loc, scale):
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.size())
    def log_prob(self, value):
        self._validate_sample(value)
        z = (value - self.loc) / self.scale
        return (z.sigmoid() * (-z).sigmoid() / self.scale).log()

class Masked(Categorical):
    def __init__(self, logits, mask):
        self.mask = mask
        super().__init__(logits=logits.masked_fill(~mask, -1e8))
    def entropy(self): return -(self.logits * self.probs).where(self.mask, torch.tensor(0.0)).sum(-1)

register_kl(Logistic, td.Normal)(lambda p, q: (p.loc - q.loc).abs())
x = torch.tensor([0.5, -1.0, 2.0], requires_grad=True)
masked = Masked(x, x > 0)
total = td.TransformedDistribution(td.Independent(Logistic(x, 2), 1), Sinh(cache_size=1)).log_prob(x * 3)
total = total + masked.entropy() + kl_divergence(masked, Categorical(logits=-x))
total = total + kl_divergence(Logistic(x, 1), td.normal.Normal(0, 1)).sum()
total.backward()
print(total.item(), *x.grad.tolist())
"""


@pytest.mark.slow
def test_a_program_with_subclasses_runs_as_on_pytorch(torch):
    ours = run_python(f"import minigrad.torch; minigrad.torch.install()\n{PROGRAM}")
    assert_close(*(np.array(text.split(), float) for text in (ours, run_python(PROGRAM))), 1e-5)
