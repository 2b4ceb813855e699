"""A small run that reaches every check in activations.cu."""

from minigrad._base.dtypes import FLOAT32
from tests.kernels.cuda import pointwise_checks


def exercise():
    with pointwise_checks.wide_accesses(5 * 2):  # three arrays are read and two written
        pointwise_checks.check_relu(8, FLOAT32)
    pointwise_checks.check_relu(5, FLOAT32, "misaligned")
    pointwise_checks.check_activations(FLOAT32, 12)
