"""A small run that reaches every check in copies.cu."""

import numpy as np

from tests.kernels.cuda.array_checks import check_copies


def exercise():
    check_copies([(8,), (4101,), (2, 3, 5), (3, 2, 700)], np.float32, np.float16, to_last=True)
