"""Probability distributions, with the names and arguments of `torch.distributions`."""

from . import constraints, utils
from ._categorical import Categorical
from ._distribution import Distribution
from ._real_line import Normal

__all__ = ["Categorical", "Distribution", "Normal", "constraints", "utils"]
