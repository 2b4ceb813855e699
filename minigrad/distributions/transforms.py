"""Maps for `TransformedDistribution`, with their inverses and Jacobians."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minigrad._base.dtypes import Shape
from minigrad.distributions._formulas import bijections, multivariate

from . import constraints
from ._backend import CLAMPS_PROBS, Size, Tensor
from ._distribution import Distribution
from ._tensors import evaluate, expanded, xp
from ._transform import (
    ByValue,
    CatTransform,
    ComposeTransform,
    IndependentTransform,
    StackTransform,
    Transform,
    with_event_dim,
)
from .utils import _sum_rightmost

__all__ = [
    "AbsTransform", "AffineTransform", "CatTransform", "ComposeTransform", "CorrCholeskyTransform",
    "CumulativeDistributionTransform", "ExpTransform", "IndependentTransform", "LowerCholeskyTransform",
    "PositiveDefiniteTransform", "PowerTransform", "ReshapeTransform", "SigmoidTransform", "SoftmaxTransform",
    "SoftplusTransform", "StackTransform", "StickBreakingTransform", "TanhTransform", "Transform",
    "identity_transform",
]  # fmt: skip

identity_transform = ComposeTransform([])


class _OfNumbers(ByValue):
    """A monotonic map of each element. Its settings broadcast against its input."""

    domain: Any = constraints.real
    bijective = True
    sign: Any = 1

    def forward_shape(self, shape: Shape) -> Shape:
        shapes = (getattr(getattr(self, name), "shape", ()) for name in self._settings)
        return Size(np.broadcast_shapes(shape, *shapes))

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.forward_shape(shape)


class ExpTransform(_OfNumbers):
    """`exp(x)`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return xp.exp(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return xp.log(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(_OfNumbers):
    """`1 / (1 + exp(-x))`, which is kept from rounding to 0 or 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return xp.inside_unit_interval(xp.sigmoid(x))

    def _inverse(self, y: Tensor) -> Tensor:
        y = xp.inside_unit_interval(y) if CLAMPS_PROBS else y
        return xp.log(y) - xp.log1p(-y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return xp.logsigmoid(x) + xp.logsigmoid(-x)


class SoftplusTransform(_OfNumbers):
    """`log(1 + exp(x))`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return xp.softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + xp.log1mexp(-y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return xp.logsigmoid(x)


class TanhTransform(_OfNumbers):
    """`tanh(x)`. It rounds to 1 early, so give it `cache_size=1` to score its own draws."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return xp.tanh(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return xp.arctanh(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return evaluate(bijections.tanh_log_slope, x)


def _sign(x: Any) -> Any:
    return (x > 0) - (x < 0) if isinstance(x, int | float) else xp.sign(x)


class PowerTransform(_OfNumbers):
    """`x**exponent`, of positive numbers."""

    domain = codomain = constraints.positive
    _settings = ("exponent",)

    def __init__(self, exponent: Any, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.exponent = exponent

    @property
    def sign(self) -> Any:
        return _sign(self.exponent)

    def _call(self, x: Tensor) -> Tensor:
        return evaluate(pow, x, self.exponent)

    def _inverse(self, y: Tensor) -> Tensor:
        return evaluate(pow, y, 1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return evaluate(bijections.power_log_slope, x, self.exponent)


class AffineTransform(_OfNumbers):
    """`loc + scale * x`. The last `event_dim` axes are summed in its Jacobian."""

    _settings = ("loc", "scale", "event_dim")

    def __init__(self, loc: Any, scale: Any, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = with_event_dim(constraints.real, event_dim)

    @property
    def sign(self) -> Any:
        return _sign(self.scale)

    def _call(self, x: Tensor) -> Tensor:
        return evaluate(lambda x, loc, scale: loc + scale * x, x, self.loc, self.scale)

    def _inverse(self, y: Tensor) -> Tensor:
        return evaluate(lambda y, loc, scale: (y - loc) / scale, y, self.loc, self.scale)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        each = xp.log(evaluate(lambda x, scale: abs(scale), x, self.scale))
        return _sum_rightmost(expanded(each, self.forward_shape(x.shape)), self.event_dim)


class CumulativeDistributionTransform(_OfNumbers):
    """The `cdf` of `distribution`, as for a copula."""

    codomain = constraints.unit_interval
    _settings = ("distribution",)

    def __init__(self, distribution: Distribution, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution, self.domain = distribution, distribution.support

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)

    def forward_shape(self, shape: Shape) -> Shape:
        return Size(np.broadcast_shapes(shape, self.distribution.batch_shape))


class AbsTransform(ByValue):
    """`abs(x)`, which is not one to one."""

    domain, codomain = constraints.real, constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return abs(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class SoftmaxTransform(ByValue):
    """The softmax of the last axis, which is not one to one."""

    domain, codomain = constraints.real_vector, constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return xp.softmax(x, -1)

    def _inverse(self, y: Tensor) -> Tensor:
        return xp.log(y)


class StickBreakingTransform(ByValue):
    """From n real numbers to n + 1 probabilities: each takes a share of what those before it left."""

    domain, codomain, bijective = constraints.real_vector, constraints.simplex, True

    def _call(self, x: Tensor) -> Tensor:
        return evaluate(bijections.stick_breaking, x)

    def _inverse(self, y: Tensor) -> Tensor:
        return evaluate(bijections.stick_breaking_inverse, y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return evaluate(bijections.stick_breaking_log_det, x)

    def forward_shape(self, shape: Shape) -> Shape:
        return Size((*shape[:-1], shape[-1] + 1))

    def inverse_shape(self, shape: Shape) -> Shape:
        return Size((*shape[:-1], shape[-1] - 1))


class CorrCholeskyTransform(ByValue):
    """From n (n - 1) / 2 real numbers to the Cholesky factor of a correlation matrix of size n."""

    domain, codomain, bijective = constraints.real_vector, constraints.corr_cholesky, True

    def _call(self, x: Tensor) -> Tensor:
        return evaluate(bijections.corr_cholesky_of, x)

    def _inverse(self, y: Tensor) -> Tensor:
        return evaluate(bijections.corr_cholesky_inverse, y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return evaluate(bijections.corr_cholesky_log_det, x)

    def forward_shape(self, shape: Shape) -> Shape:
        return Size((*shape[:-1], *[bijections.triangle_side(shape[-1])] * 2))

    def inverse_shape(self, shape: Shape) -> Shape:
        return Size((*shape[:-2], math.comb(shape[-1], 2)))


def _with_diagonal(matrix: Tensor, diagonal: Tensor) -> Tensor:
    return xp.where(xp.identity_like(matrix) == 1, diagonal[..., None], xp.tril(matrix))


class LowerCholeskyTransform(ByValue):
    """The lower triangle of a matrix, with the exponential of its diagonal."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return _with_diagonal(x, xp.exp(xp.diagonal_of(x)))

    def _inverse(self, y: Tensor) -> Tensor:
        return _with_diagonal(y, xp.log(xp.diagonal_of(y)))


class PositiveDefiniteTransform(ByValue):
    """The matrix whose Cholesky factor `LowerCholeskyTransform` gives."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.positive_definite

    def _call(self, x: Tensor) -> Tensor:
        lower = LowerCholeskyTransform()(x)
        return lower @ lower.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return LowerCholeskyTransform().inv(evaluate(multivariate.cholesky, y))


def _with_end(shape: Shape, old: Shape, new: Shape) -> Shape:
    if shape[len(shape) - len(old) :] != old:
        raise ValueError(f"ReshapeTransform: expected a shape that ends in {old}, got {shape}")
    return Size((*shape[: len(shape) - len(old)], *new))


class ReshapeTransform(ByValue):
    """Reshapes the last axes from `in_shape` to `out_shape`."""

    bijective = True
    _settings = ("in_shape", "out_shape")

    def __init__(self, in_shape: Shape, out_shape: Shape, cache_size: int = 0) -> None:
        if math.prod(in_shape) != math.prod(out_shape):
            raise ValueError(
                f"ReshapeTransform: the shapes must have one size, got {in_shape} and {out_shape}"
            )
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        self.domain = constraints.independent(constraints.real, len(in_shape))
        self.codomain = constraints.independent(constraints.real, len(out_shape))

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(xp.zeros_like(x), len(self.in_shape))

    def forward_shape(self, shape: Shape) -> Shape:
        return _with_end(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return _with_end(shape, self.out_shape, self.in_shape)
