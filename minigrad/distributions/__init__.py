"""Probability distributions, with the names and arguments of `torch.distributions`."""

from . import constraint_registry, constraints, kl, transforms, utils
from ._categorical import Categorical, OneHotCategorical, OneHotCategoricalStraightThrough
from ._composite import Independent, MixtureSameFamily, TransformedDistribution
from ._counts import Bernoulli, Binomial, Geometric, Multinomial, NegativeBinomial, Poisson
from ._distribution import Distribution, ExponentialFamily
from ._gamma import Beta, Chi2, Dirichlet, FisherSnedecor, Gamma, InverseGamma
from ._half_line import Exponential, GeneralizedPareto, HalfCauchy, HalfNormal, LogNormal, Pareto, Weibull
from ._interval import ContinuousBernoulli, Kumaraswamy, Uniform
from ._multivariate import LKJCholesky, LowRankMultivariateNormal, MultivariateNormal, Wishart
from ._real_line import Cauchy, Gumbel, Laplace, Normal, StudentT, VonMises
from ._relaxed import LogisticNormal, RelaxedBernoulli, RelaxedOneHotCategorical
from .constraint_registry import biject_to, transform_to
from .kl import kl_divergence, register_kl
from .transforms import *

__all__ = [
    "Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy", "Chi2", "ContinuousBernoulli", "Dirichlet",
    "Distribution", "Exponential", "ExponentialFamily", "FisherSnedecor", "Gamma", "GeneralizedPareto",
    "Geometric", "Gumbel", "HalfCauchy", "HalfNormal", "Independent", "InverseGamma", "Kumaraswamy",
    "LKJCholesky", "Laplace", "LogNormal", "LogisticNormal", "LowRankMultivariateNormal", "MixtureSameFamily",
    "Multinomial", "MultivariateNormal", "NegativeBinomial", "Normal", "OneHotCategorical",
    "OneHotCategoricalStraightThrough", "Pareto", "Poisson", "RelaxedBernoulli", "RelaxedOneHotCategorical",
    "StudentT", "TransformedDistribution", "Uniform", "VonMises", "Weibull", "Wishart", "biject_to",
    "constraint_registry", "constraints", "kl", "kl_divergence", "register_kl", "transform_to", "transforms",
    "utils",
]  # fmt: skip
__all__ += transforms.__all__
