"""A small run that reaches every check in cross_entropy.cu."""

import numpy as np

from minigrad._base.dtypes import FLOAT32
from tests.kernels.cuda import checks


def exercise():
    for classes in (10, 200):  # teams within a warp, and of several warps
        logits, labels, weight = checks.cross_entropy_inputs(7, classes, FLOAT32, weighted=True)
        labels[:2] = -1, classes
        labels[5] = 3
        checks.check_cross_entropy(logits, labels, weight, smoothing=0.1)
        logits[:, 0] = -np.inf
        checks.check_cross_entropy(logits, labels, weight)
