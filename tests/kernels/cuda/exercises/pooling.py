"""A small run that reaches every check in pooling.cu."""

from minigrad._base.dtypes import FLOAT32
from tests.kernels.cuda import checks


def exercise():
    x = checks.normal((1, 2, 4, 6, 4), FLOAT32)
    overhanging = checks.Window((3, 3, 3), (1, 2, 1), (0, 1, 1), (1, 1, 1), ceil_mode=True)
    checks.check_max_pool(x, overhanging)
    checks.check_max_pool(x, checks.Window((2, 2, 2), (1, 1, 1), (1, 1, 1), (2, 2, 2)))
    checks.check_avg_pool(x, overhanging)
