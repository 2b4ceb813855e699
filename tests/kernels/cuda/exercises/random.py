"""A small run that reaches every check in random.cu."""

from minigrad._base.dtypes import FLOAT32
from tests.kernels.cuda import pointwise_checks


def exercise():
    for name in ("draw_uniform", "draw_normal"):
        pointwise_checks.check_draw(name, 17, FLOAT32)
