"""A small run that reaches every check in norm_columns.cu."""

import numpy as np

from tests.kernels import norms
from tests.kernels.cuda.calling import blended, run


def exercise():
    x = norms.normal((35, 4), np.float32)
    norms.check_norm(run, "batch", x)
    norms.check_inference(run, x)
    moments, running = np.ones((3, 2, 4), np.float32), np.zeros(4, np.float32)
    mean, var = blended(running, running, moments, None, momentum=0.5, count=2)
    assert (mean.tolist(), var.tolist()) == ([0.5] * 4, [1] * 4)
