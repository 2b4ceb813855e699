"""The sums and copies, against NumPy. Small whole numbers make every sum exact."""

import numpy as np

from minigrad._base import devices
from minigrad._kernels.cuda import copies, sums
from tests.kernels.cuda.calling import upload


def whole_numbers(shape, dtype, channels_last=False):
    x = np.random.default_rng(len(shape)).integers(-3, 4, shape).astype(dtype)
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1) if channels_last else x


def check_sum(x, axes, dtype=None, placement="dense"):
    dtype = np.dtype(dtype or x.dtype)
    got = sums.sum_axes(upload(x, placement), axes=axes, dtype=dtype).get()
    np.testing.assert_array_equal(got, x.astype(float).sum(axes, keepdims=True).astype(dtype), strict=True)


def check_copies(shapes, source, target, from_last=False, to_last=False, placement="dense"):
    values = [whole_numbers(shape, source, from_last and len(shape) > 2) for shape in shapes]
    blanks = [whole_numbers(shape, target, to_last and len(shape) > 2) * 0 for shape in shapes]
    targets = [upload(x.astype(target), placement) for x in blanks]
    copies.copy_all(targets, [upload(x, placement) for x in values])
    for got, expected in zip(targets, values, strict=True):
        np.testing.assert_array_equal(devices.to_host(got).astype(float), expected.astype(float), strict=True)
