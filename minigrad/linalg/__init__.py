"""Linear algebra with gradients, under the names and arguments of `numpy.linalg`."""

from numpy.linalg import LinAlgError

from minigrad._ops._matmul import matmul
from minigrad._ops._products import tensordot, vecdot
from minigrad._ops._shape import matrix_transpose
from minigrad.linalg._determinants import det, slogdet
from minigrad.linalg._eigen import eig, eigh, eigvals, eigvalsh
from minigrad.linalg._factors import cholesky, qr
from minigrad.linalg._least_squares import lstsq, matrix_rank, pinv
from minigrad.linalg._norms import cond, matrix_norm, norm, vector_norm
from minigrad.linalg._products import cross, diagonal, matrix_power, multi_dot, outer, trace
from minigrad.linalg._solving import inv, solve, tensorinv, tensorsolve
from minigrad.linalg._svd import svd, svdvals

__all__ = [
    "LinAlgError", "cholesky", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh",
    "inv", "lstsq", "matmul", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "multi_dot",
    "norm", "outer", "pinv", "qr", "slogdet", "solve", "svd", "svdvals", "tensordot", "tensorinv",
    "tensorsolve", "trace", "vecdot", "vector_norm",
]  # fmt: skip
