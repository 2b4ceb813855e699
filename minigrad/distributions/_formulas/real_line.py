"""Families on the whole real line."""

from __future__ import annotations

import math

from minigrad._base.dtypes import Array
from minigrad._ops import log
from minigrad.distributions._formulas.special import ndtr

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def normal_logpdf(x: Array, loc: Array, scale: Array) -> Array:
    z = (x - loc) / scale
    return -0.5 * z * z - (log(scale) + LOG_ROOT_TWO_PI)


def normal_cdf(x: Array, loc: Array, scale: Array) -> Array:
    return ndtr((x - loc) / scale)
