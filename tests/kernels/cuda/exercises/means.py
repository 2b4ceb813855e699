"""A small run that reaches every check in means.cu."""

from minigrad._base.dtypes import FLOAT32
from tests.kernels.cuda import pointwise_checks


def exercise():
    pointwise_checks.check_weighted_mean(300, FLOAT32)
