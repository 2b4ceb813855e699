"""A small run that reaches every check in dropout.cu."""

from minigrad._base.dtypes import FLOAT32
from tests.kernels.cuda import pointwise_checks


def exercise():
    for size in (32, 17):  # the last flag is then false, unlike memory that was never written
        pointwise_checks.check_dropout(size, FLOAT32)
