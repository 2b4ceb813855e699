"""Raw addresses as NumPy arrays, for the libraries that NumPy and SciPy stand in for."""

import ctypes

import ml_dtypes
import numpy as np

# By cudaDataType.
DTYPES = {0: "f4", 1: "f8", 2: "f2", 3: "i1", 4: "c8", 5: "c16", 10: "i4", 14: ml_dtypes.bfloat16}
DTYPES = {number: np.dtype(dtype) for number, dtype in DTYPES.items()}
# By the letter in the name of a BLAS or LAPACK routine.
LETTERS = {"S": DTYPES[0], "D": DTYPES[1], "C": DTYPES[4], "Z": DTYPES[5]}


def at(address, dtype, shape, strides=None):
    """`strides` are in elements."""
    dtype = np.dtype(dtype)
    if 0 in shape:
        return np.empty(shape, dtype)
    strides = strides or [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    assert address, "a null pointer"
    extent = (1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))) * dtype.itemsize
    memory = np.frombuffer((ctypes.c_char * extent).from_address(address), np.uint8)
    return np.ndarray(shape, dtype, memory, 0, [step * dtype.itemsize for step in strides])


def matrix(address, dtype, rows, columns, leading):
    """A column-major matrix."""
    return at(address, dtype, (rows, columns), (1, leading))
