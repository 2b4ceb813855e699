"""A small run that reaches every check in unfolding.cu."""

from minigrad._base.dtypes import FLOAT32
from tests.kernels.cuda import checks, pointwise_checks


def exercise():
    window = checks.Window((2, 2, 3), (1, 2, 1), (1, 1, 2), (2, 3, 2))
    pointwise_checks.check_unfolding((1, 2, 3, 4, 3), window, FLOAT32)
