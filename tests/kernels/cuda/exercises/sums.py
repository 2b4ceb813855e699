"""A small run that reaches every check in sums.cu."""

import numpy as np

from tests.kernels.cuda.array_checks import check_sum, whole_numbers


def exercise():
    check_sum(whole_numbers((3, 21, 5), np.float32), (1,))
    check_sum(whole_numbers((1100, 33), np.float32), (0,))  # two bands, the second of them short
