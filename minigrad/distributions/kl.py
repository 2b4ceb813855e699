"""Kullback-Leibler divergences that have a closed form."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from numpy import euler_gamma

from minigrad.distributions._formulas import half_line, interval, multivariate, real_line

from ._backend import Tensor
from ._categorical import Categorical, OneHotCategorical
from ._composite import Independent, TransformedDistribution
from ._counts import Bernoulli, Binomial, Geometric, OverTrials, Poisson
from ._distribution import Distribution, ExponentialFamily
from ._gamma import Beta, Dirichlet, Gamma, InverseGamma
from ._half_line import Exponential, HalfCauchy, HalfNormal, LogNormal, Pareto, Weibull
from ._interval import ContinuousBernoulli, Uniform
from ._multivariate import Gaussian, Wishart
from ._real_line import Cauchy, Gumbel, Laplace, Normal
from ._tensors import evaluate, xp
from .utils import _sum_rightmost

__all__ = ["kl_divergence", "register_kl"]

_Rule = TypeVar("_Rule", bound=Callable[[Any, Any], Any])
_RULES: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[_Rule], _Rule]:
    """Decorates the function that `kl_divergence` calls for these classes and their subclasses."""
    if not all(isinstance(each, type) and issubclass(each, Distribution) for each in (type_p, type_q)):
        raise TypeError(
            f"register_kl: expected two subclasses of Distribution, got {type_p!r} and {type_q!r}"
        )

    def register(rule: _Rule) -> _Rule:
        _RULES[type_p, type_q] = rule
        return rule

    return register


def _find(type_p: type, type_q: type) -> Callable[[Any, Any], Tensor]:
    for pair in itertools.product(type_p.__mro__, type_q.__mro__):
        if pair in _RULES:
            return _RULES[pair]
    raise NotImplementedError(
        f"kl_divergence: there is no formula from {type_p.__name__} to {type_q.__name__}; add one with "
        "register_kl, or average p.log_prob(x) - q.log_prob(x) over draws of p"
    )


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of `p.log_prob(x) - q.log_prob(x)` under `p`. The rule nearest to the class of `p` is used."""
    return _find(type(p), type(q))(p, q)


def _register_pairs(pairs: Iterable[tuple[type, type]]) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        for pair in pairs:
            register_kl(*pair)(rule)
        return rule

    return register


def _register_all(types_p: tuple[type, ...], *types_q: type) -> Callable[[_Rule], _Rule]:
    return _register_pairs(itertools.product(types_p, types_q))


def _within(*families: type) -> Callable[[_Rule], _Rule]:
    """Registers a rule between two members of any one of `families`."""
    return _register_pairs((family, family) for family in families)


def _same_events(p: Distribution, q: Distribution) -> None:
    if p.event_shape != q.event_shape:
        raise ValueError(
            f"kl_divergence: the event shapes must be equal, got {p.event_shape} and {q.event_shape}"
        )


def _term(weight: Tensor, log_p: Tensor, log_q: Tensor) -> Tensor:
    """One outcome's share. It is infinite if only `p` allows it, even where `weight` has underflowed."""
    share = xp.where(log_q == -math.inf, math.inf, xp.multiply(weight, xp.subtract(log_p, log_q)))
    return xp.where(log_p == -math.inf, 0, share)


def _infinite_where(condition: Tensor, otherwise: Tensor) -> Tensor:
    return xp.where(condition, math.inf, otherwise)


@_within(Normal, LogNormal)
def _normal(p: Normal, q: Normal) -> Tensor:
    return evaluate(real_line.normal_kl, p.loc, p.scale, q.loc, q.scale)


@_within(HalfNormal)
def _half_normal(p: HalfNormal, q: HalfNormal) -> Tensor:
    return evaluate(real_line.normal_kl, 0, p.scale, 0, q.scale)


@_within(Gamma, InverseGamma)
def _gamma(p: Gamma, q: Gamma) -> Tensor:
    return evaluate(half_line.gamma_kl, p.concentration, p.rate, q.concentration, q.rate)


@_within(Beta)
def _beta(p: Beta, q: Beta) -> Tensor:
    return evaluate(multivariate.dirichlet_kl, p._pair, q._pair)


@_within(Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    _same_events(p, q)
    return evaluate(multivariate.dirichlet_kl, p.concentration, q.concentration)


@_within(Laplace)
def _laplace(p: Laplace, q: Laplace) -> Tensor:
    ratio, distance = p.scale / q.scale, abs(p.loc - q.loc)
    return ratio * xp.exp(-distance / p.scale) + distance / q.scale - xp.log(ratio) - 1


@_within(Cauchy)
def _cauchy(p: Cauchy, q: Cauchy) -> Tensor:
    return xp.log1p(((p.scale - q.scale) ** 2 + (p.loc - q.loc) ** 2) / (4 * p.scale * q.scale))


@_within(HalfCauchy)
def _half_cauchy(p: HalfCauchy, q: HalfCauchy) -> Tensor:
    return xp.log1p((p.scale - q.scale) ** 2 / (4 * p.scale * q.scale))


@_within(Pareto)
def _pareto(p: Pareto, q: Pareto) -> Tensor:
    ratio = q.alpha / p.alpha
    return _infinite_where(p.scale < q.scale, q.alpha * xp.log(p.scale / q.scale) + ratio - xp.log(ratio) - 1)


@_within(Bernoulli)
def _bernoulli(p: OverTrials, q: OverTrials) -> Tensor:
    success, failure = zip(p._logs(), q._logs(), strict=True)
    result = _term(p.probs, *success) + _term(p._failure, *failure)
    if "probs" not in q._names:
        return result
    # This matters where the logarithms are clamped.
    return _infinite_where(((q.probs == 0) & (p.probs > 0)) | ((q.probs == 1) & (p._failure > 0)), result)


@_within(Geometric)
def _geometric(p: Geometric, q: Geometric) -> Tensor:
    return _bernoulli(p, q) / p.probs


@_within(Binomial)
def _binomial(p: Binomial, q: Binomial) -> Tensor:
    if (p.total_count < q.total_count).any():
        raise NotImplementedError("kl_divergence: there is no formula to a Binomial of a larger total_count")
    return _infinite_where(p.total_count > q.total_count, xp.times(p.total_count, _bernoulli(p, q)))


@_within(Poisson)
def _poisson(p: Poisson, q: Poisson) -> Tensor:
    return _term(p.rate, xp.log(p.rate), xp.log(q.rate)) - p.rate + q.rate


@register_kl(Bernoulli, Poisson)
def _bernoulli_to_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - xp.times(p.probs, xp.log(q.rate)) - p.entropy()


@_register_all((Poisson,), Bernoulli, Binomial)
def _poisson_to_trials(p: Poisson, q: OverTrials) -> Tensor:
    return _infinite_where(p.rate > 0, -q.log_prob(0))


@_within(Categorical, OneHotCategorical)
def _categorical(p: Categorical, q: Categorical) -> Tensor:
    if p._num_events != q._num_events:
        raise ValueError(
            f"kl_divergence: expected as many categories, got {p._num_events} and {q._num_events}"
        )
    terms = _term(p.probs, p.logits, q.logits)
    return (_infinite_where((q.probs == 0) & (p.probs > 0), terms) if "probs" in q._names else terms).sum(-1)


@_within(Gaussian)
def _gaussian(p: Gaussian, q: Gaussian) -> Tensor:
    _same_events(p, q)
    offset, lower = p.loc - q.loc, p._unbroadcasted_scale_tril
    columns = xp.moveaxis(lower.reshape((*(1,) * (offset.ndim + 1 - lower.ndim), *lower.shape)), -1, 0)
    squares = q._mahalanobis(columns).sum(0) + q._mahalanobis(offset)
    return q._half_log_det() - p._half_log_det() + (squares - p.event_shape[0]) / 2


@_within(Wishart)
def _wishart(p: Wishart, q: Wishart) -> Tensor:
    _same_events(p, q)
    return evaluate(multivariate.wishart_kl, *p._arguments(), *q._arguments())


@_within(ExponentialFamily)
def _exponential_family(p: ExponentialFamily, q: ExponentialFamily) -> Any:
    if type(p) is not type(q):
        raise NotImplementedError(f"kl_divergence: there is no formula from {type(p)} to {type(q)}")
    return q._log_normalizer(*q._natural_params) - p._tangent(q._natural_params)


@_within(Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("kl_divergence: the two must have the same reinterpreted_batch_ndims")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@_within(TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise NotImplementedError("kl_divergence: the two must have the same transforms and event shape")
    return kl_divergence(p.base_dist, q.base_dist)


# The other rules are minus the entropy of `p`, minus its mean of `q.log_prob`, which takes a moment or two.
_UNIT, _POSITIVE = (Beta, ContinuousBernoulli), (Exponential, Gamma, LogNormal, Pareto, Weibull)
_REAL = (Normal, Laplace, Gumbel)


@_register_all((*_UNIT, *_POSITIVE, Laplace, Gumbel, Uniform), Normal)
def _to_normal(p: Distribution, q: Normal) -> Tensor:
    at_mean = evaluate(real_line.normal_logpdf, p.mean, q.loc, q.scale)
    return p.variance / (2 * q.variance) - at_mean - p.entropy()


@register_kl(Normal, Laplace)
def _normal_to_laplace(p: Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / p.scale / math.sqrt(2)
    distance = p.scale * math.sqrt(2) * (xp.exp(-z * z) / math.sqrt(math.pi) + z * xp.erf(z))
    return distance / q.scale + xp.log(2 * q.scale) - p.entropy()


def _unless_negative(p: Distribution, result: Tensor) -> Tensor:
    return _infinite_where(p.low < 0, result) if isinstance(p, Uniform) else result


@_register_all((*_UNIT, *_POSITIVE, Uniform), Exponential)
def _to_exponential(p: Distribution, q: Exponential) -> Tensor:
    return _unless_negative(p, q.rate * p.mean - xp.log(q.rate) - p.entropy())


def _uniform_mean_log(low: Tensor, high: Tensor) -> Tensor:
    return (xp.times(high, xp.log(high)) - xp.times(low, xp.log(low))) / (high - low) - 1


def _mean_log(p: Any) -> Any:
    if isinstance(p, Beta):
        return xp.digamma(p.concentration1) - xp.digamma(p.concentration1 + p.concentration0)
    if isinstance(p, Pareto):
        return xp.log(p.scale) + 1 / p.alpha
    return _uniform_mean_log(p.low, p.high) if isinstance(p, Uniform) else -euler_gamma - xp.log(p.rate)


@_register_all((Beta, Exponential, Pareto, Uniform), Gamma)
def _to_gamma(p: Distribution, q: Gamma) -> Tensor:
    a, rate = q.concentration, q.rate
    cross_entropy = rate * p.mean - (a - 1) * _mean_log(p) - a * xp.log(rate) + xp.gammaln(a)
    return _unless_negative(p, cross_entropy - p.entropy())


@register_kl(Uniform, Beta)
def _uniform_to_beta(p: Uniform, q: Beta) -> Tensor:
    a, b = q.concentration1, q.concentration0
    logs = (a - 1) * _mean_log(p) + (b - 1) * _uniform_mean_log(1 - p.high, 1 - p.low)
    return _infinite_where((p.low < 0) | (p.high > 1), xp.betaln(a, b) - logs - p.entropy())


@register_kl(Uniform, Pareto)
def _uniform_to_pareto(p: Uniform, q: Pareto) -> Tensor:
    cross_entropy = (q.alpha + 1) * _mean_log(p) - xp.log(q.alpha) - q.alpha * xp.log(q.scale)
    return _infinite_where(p.low < q.scale, cross_entropy - p.entropy())


def _log_laplace_transform(p: Any, t: Tensor) -> Any:
    """The logarithm of the mean of `exp(-t x)`."""
    if isinstance(p, Normal):
        return (t * p.scale) ** 2 / 2 - t * p.loc
    if isinstance(p, Gumbel):
        return xp.gammaln(1 + t * p.scale) - t * p.loc
    if isinstance(p, Uniform):
        return xp.log1mexp(t * (p.low - p.high)) - xp.log(t * (p.high - p.low)) - t * p.low
    return -xp.log1p(t / p.rate) * (p.concentration if isinstance(p, Gamma) else 1)


@_register_all((Normal, Gumbel, Uniform, Exponential, Gamma), Gumbel)
def _to_gumbel(p: Distribution, q: Gumbel) -> Tensor:
    tail = xp.exp(q.loc / q.scale + _log_laplace_transform(p, 1 / q.scale))
    return (p.mean - q.loc) / q.scale + tail + xp.log(q.scale) - p.entropy()


@_register_all((*_UNIT, Uniform), Uniform)
def _to_uniform(p: Distribution, q: Uniform) -> Tensor:
    outside = (q.low > p.support.lower_bound) | (q.high < p.support.upper_bound)
    return _infinite_where(outside, q.entropy() - p.entropy())


@_register_all((*_UNIT, Uniform), ContinuousBernoulli)
def _to_continuous_bernoulli(p: Distribution, q: ContinuousBernoulli) -> Tensor:
    result = -evaluate(interval.continuous_bernoulli_logpdf, p.mean, q.logits) - p.entropy()
    return _infinite_where((p.low < 0) | (p.high > 1), result) if isinstance(p, Uniform) else result


@_register_all((*_REAL, *_POSITIVE), *_UNIT, Uniform)
@_register_all(_REAL, *_POSITIVE)
@_register_all((*_UNIT, Exponential, Gamma), Pareto)
def _beyond_support(p: Distribution, q: Distribution) -> Tensor:
    return xp.full_like(p.entropy() + q.entropy(), math.inf)
