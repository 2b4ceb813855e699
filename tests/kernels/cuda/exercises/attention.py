"""A small run that reaches every check in attention.cu."""

import numpy as np

from tests.kernels.cuda.running import run
from tests.kernels.sequences import check_attention


def exercise():
    check_attention(
        run, np.float32, (2,), 3, 6, 2, 2, causal=True, allowed=(3, 6), dropout=True, blocked=True
    )
    check_attention(run, np.float32, (), 2, 200, 2, 2, bias=(200,), blocked=True)  # a team of several warps
