"""Families on the whole real line."""

from __future__ import annotations

from collections.abc import Sequence

from minigrad._core.tensor import ArrayLike
from minigrad.distributions._formulas import real_line as f
from minigrad.distributions._formulas import sampling

from . import constraints
from ._backend import Tensor
from ._distribution import Family, Formulas
from ._tensors import xp


class _LocationScale(Family):
    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    loc: Tensor
    scale: Tensor

    def __init__(self, loc: ArrayLike, scale: ArrayLike, validate_args: bool | None = None) -> None:
        self._define(validate_args, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc


class Normal(_LocationScale):
    """The Gaussian with mean `loc` and standard deviation `scale`."""

    _formulas = Formulas(f.normal_logpdf, f.normal_cdf)

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale**2

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + self.scale * self._draw(sampling.standard_normal, sample_shape, self.loc)

    def entropy(self) -> Tensor:
        return xp.log(self.scale) + (0.5 + f.LOG_ROOT_TWO_PI)
