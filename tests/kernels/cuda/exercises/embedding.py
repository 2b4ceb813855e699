"""A small run that reaches every check in embedding.cu."""

from minigrad._base.dtypes import FLOAT32
from tests.kernels.cuda import pointwise_checks


def exercise():
    pointwise_checks.check_flagged_ids()
    for width in (4, 5):
        pointwise_checks.check_embedding([2, 0, -1, 2, 3, 1], 3, width, FLOAT32, padding=1)
