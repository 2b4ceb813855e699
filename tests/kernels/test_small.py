"""The NumPy kernels for small arrays, against the references, on ordinary and on hard values."""

import numpy as np
import pytest

import minigrad as mg
from minigrad._base import dispatch
from minigrad.nn import functional as F

LABELS = [2, 0, -100, 5, 5]
CASES = {
    "max_pool": ((2, 3, 7, 6), lambda x: F.max_pool2d(x, 2)),
    "max_pool, padded": ((2, 3, 7, 6), lambda x: F.max_pool2d(x, (3, 2), (2, 1), 1, (1, 2), ceil_mode=True)),
    "max_pool, indices": ((1, 2, 4, 5, 3), lambda x: sum(F.max_pool3d(x, 3, 2, 1, return_indices=True))),
    "max_pool, uneven": ((2, 3, 7, 3), lambda x: F.adaptive_max_pool2d(x, (3, 5))),
    "avg_pool": ((2, 3, 7, 6), lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True)),
    "avg_pool, inside": ((2, 3, 8), lambda x: F.avg_pool1d(x, 3, 2, 1, True, count_include_pad=False)),
    "avg_pool, divisor": ((2, 3, 7, 6), lambda x: F.avg_pool2d(x, 2, divisor_override=5)),
    "avg_pool, uneven": ((2, 3, 7, 3), lambda x: F.adaptive_avg_pool2d(x, (3, 5))),
    "unfold": ((2, 3, 7, 6), lambda x: F.unfold(x, (3, 2), (2, 1), (1, 2), 2)),
    "fold": ((2, 8, 9), lambda x: F.fold(x, 4, 2, padding=1, stride=2)),
    "layer_norm": ((3, 4, 5), lambda x: F.layer_norm(x, (4, 5), x[0], x[1])),
    "rms_norm": ((3, 5), lambda x: F.rms_norm(x, 5)),
    "group_norm": ((3, 4, 5), lambda x: F.group_norm(x, 2, None, x[0, :, 0])),
    "batch_norm": ((3, 4, 5), lambda x: F.batch_norm(x, None, None, x[0, :, 0], training=True)),
    "cross_entropy": ((5, 6), lambda x: F.cross_entropy(x, LABELS, reduction="none")),
}
VALUES = {
    "normal": lambda x: x,
    "ties": np.round,
    "offset": lambda x: x + 1e4,
    "column-major": np.asfortranarray,
    "minus infinity": lambda x: np.where(x < 0.5, -np.inf, x),
    "nan": lambda x: np.where(x > 1.5, np.nan, x),
}


@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize("name", CASES)
def test_against_the_reference(name, values):
    (shape, function), rng = CASES[name], np.random.default_rng(0)
    array, log = VALUES[values](rng.standard_normal(shape)).astype(np.float32), []
    x = mg.asarray(array).requires_grad_()
    with dispatch.settings(kernels=True, check=True, log=log), np.errstate(invalid="ignore"):
        y = function(x)
        y.backward(rng.standard_normal(y.shape).astype(y.dtype))
    assert [call.kernel.split(".")[2] for call in log] == ["small"] * 2
