"""A batch of each family: its class's name, its parameters, and SciPy's distribution where there is one."""

from typing import Any, NamedTuple

import numpy as np
import pytest
from scipy import stats

LOC, A, B, P = np.array([-1.0, 2.0]), np.array([0.6, 3.5]), np.array([5.0, 1.5]), np.array([0.2, 0.7])
ROWS = np.array([[0.5, 2.0, 1.2], [3.0, 0.7, 4.0]])
LOWER = np.array([[1.5, 0, 0], [0.4, 0.8, 0], [-0.7, 0.3, 2.0]])
COVARIANCE = LOWER @ LOWER.T


class Case(NamedTuple):
    name: str
    parameters: dict[str, Any]
    scipy: Any = None

    def build(self, module, convert):
        """The distribution, and the tensors among its parameters."""
        given = {k: convert(x) if isinstance(x, np.ndarray) else x for k, x in self.parameters.items()}
        tensors = [given[k] for k, x in self.parameters.items() if isinstance(x, np.ndarray)]
        return getattr(module, self.name)(**given), tensors


def _case(name, scipy=None, **parameters):
    return Case(name, parameters, scipy)


CONTINUOUS = [
    _case("Normal", stats.norm(LOC, A), loc=LOC, scale=A),
    _case("Laplace", stats.laplace(LOC, A), loc=LOC, scale=A),
    _case("Cauchy", stats.cauchy(LOC, A), loc=LOC, scale=A),
    _case("Gumbel", stats.gumbel_r(LOC, A), loc=LOC, scale=A),
    _case("StudentT", stats.t(B, LOC, A), df=B, loc=LOC, scale=A),
    _case("Gamma", stats.gamma(A, scale=1 / B), concentration=A, rate=B),
    _case("Chi2", stats.chi2(B), df=B),
    _case("InverseGamma", stats.invgamma(A, scale=B), concentration=A, rate=B),
    _case("FisherSnedecor", stats.f(A, B), df1=A, df2=B),
    _case("Beta", stats.beta(A, B), concentration1=A, concentration0=B),
    _case("Exponential", stats.expon(scale=1 / A), rate=A),
    _case("LogNormal", stats.lognorm(A, scale=np.exp(LOC)), loc=LOC, scale=A),
    _case("HalfNormal", stats.chi(1, scale=A), scale=A),
    _case("HalfCauchy", stats.halfcauchy(scale=A), scale=A),
    _case("Weibull", stats.weibull_min(B, scale=A), scale=A, concentration=B),
    _case("Pareto", stats.pareto(B, scale=A), scale=A, alpha=B),
    _case("GeneralizedPareto", stats.genpareto(P - 0.45, LOC, A), loc=LOC, scale=A, concentration=P - 0.45),
    _case("Uniform", stats.uniform(LOC, A), low=LOC, high=LOC + A),
]
COUNTS = [
    _case("Bernoulli", stats.bernoulli(P), probs=P),
    _case("Bernoulli", stats.bernoulli(1 / (1 + np.exp(-LOC))), logits=LOC),
    _case("Binomial", stats.binom(7, P), total_count=7, probs=P),
    _case("Geometric", stats.geom(P, loc=-1), probs=P),
    _case("NegativeBinomial", stats.nbinom(B, 1 - P), total_count=B, probs=P),
    _case("Poisson", stats.poisson(A), rate=A),
]
OTHERS = [
    _case("VonMises", loc=LOC, concentration=A),
    _case("Kumaraswamy", concentration1=A + 1, concentration0=B),
    _case("ContinuousBernoulli", probs=P),
    _case("Categorical", probs=ROWS),
    _case("Categorical", logits=ROWS),
    _case("OneHotCategorical", logits=ROWS),
    _case("OneHotCategoricalStraightThrough", probs=ROWS),
    _case("Multinomial", total_count=5, probs=ROWS),
    _case("Dirichlet", concentration=ROWS),
    _case("MultivariateNormal", loc=ROWS, covariance_matrix=COVARIANCE),
    _case("MultivariateNormal", loc=ROWS[0], precision_matrix=np.stack([COVARIANCE, 2 * COVARIANCE])),
    _case("LowRankMultivariateNormal", loc=ROWS, cov_factor=LOWER[:, :2], cov_diag=ROWS),
    _case("Wishart", df=B + 4, covariance_matrix=COVARIANCE),
    _case("LKJCholesky", dim=4, concentration=B),
    _case("RelaxedBernoulli", temperature=np.array(0.8), probs=P),
    _case("RelaxedOneHotCategorical", temperature=np.array(0.8), logits=ROWS),
    _case("LogisticNormal", loc=ROWS - 2, scale=ROWS / 4),
]
ALL = CONTINUOUS + COUNTS + OTHERS


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)
