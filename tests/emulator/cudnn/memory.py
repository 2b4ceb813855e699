"""Raw addresses as NumPy arrays with cuDNN's descriptors."""

import numpy as np

from tests.emulator.driver.arrays import at
from tests.emulator.driver.linking import Refused
from tests.emulator.standin.array import BFLOAT16

__all__ = ["Refused", "at"]

DTYPES = {0: np.dtype(np.float32), 1: np.dtype(np.float64), 2: np.dtype(np.float16), 9: BFLOAT16}
BAD_PARAM, NOT_SUPPORTED, EXECUTION_FAILED = 2000, 3000, 5000


def ints(address, count):
    return tuple(at(address, np.int32, (count,)).tolist())


def view(descriptor, address):
    return at(address, descriptor.dtype, descriptor.shape, descriptor.strides)


def read(descriptor, address):
    """In the dtype that cuDNN computes in."""
    return view(descriptor, address).astype(_arithmetic(descriptor))


def write(descriptor, address, values, alpha, beta):
    alpha, beta = (at(factor, _arithmetic(descriptor), (1,))[0] for factor in (alpha, beta))
    assert values.shape == descriptor.shape
    view(descriptor, address)[...] = alpha * values + (beta * read(descriptor, address) if beta else 0)


def _arithmetic(descriptor):
    return np.float64 if descriptor.dtype == np.float64 else np.float32
