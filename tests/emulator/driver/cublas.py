"""cuBLAS's products, computed by NumPy as NVIDIA's manual describes them."""

import functools
from ctypes import POINTER, c_int, c_longlong, c_size_t, c_void_p

import numpy as np

from tests.emulator.driver.arrays import DTYPES, LETTERS, at, matrix
from tests.emulator.driver.linking import Refused, define, entry
from tests.emulator.driver.work import Work, submit

INVALID_VALUE = 7
_COMPUTE_16F = (2, 64, 65)  # as a cudaDataType and as a cublasComputeType_t

streams, math_modes = {}, {}  # by handle


def operated(x, operation):
    return (x, x.T, x.conj().T)[operation]


def _products(name, handle, operations, sizes, alpha, beta, dtypes, leading, addresses, scalar=None):
    """`addresses` gives those of A, B and C for each product, and is called when the work runs."""
    m, n, k, count = sizes
    shapes = (k, m) if operations[0] else (m, k), (n, k) if operations[1] else (k, n), (m, n)
    if min(sizes) < 0 or any(step < max(rows, 1) for step, (rows, _) in zip(leading, shapes, strict=True)):
        raise Refused(INVALID_VALUE)
    wide = DTYPES[0] if dtypes[2].itemsize == 2 else dtypes[2]
    alpha, beta = (at(factor, scalar or wide, (1,))[0] for factor in (alpha, beta))

    @np.errstate(all="ignore")
    def run():
        for triple in addresses():
            a, b, c = (matrix(triple[i], dtypes[i], *shapes[i], leading[i]) for i in range(3))
            a, b = operated(a.astype(wide), operations[0]), operated(b.astype(wide), operations[1])
            product = a @ b if alpha == 1 else alpha * (a @ b)
            c[...] = product + beta * c.astype(wide) if beta else product

    submit(Work("library", name, streams.get(handle, 0), run, (count, m, n, k, *map(str, dtypes))))


@entry(works=True)
def cublasGemmStridedBatchedEx(
    handle: c_size_t, transa: c_int, transb: c_int, m: c_int, n: c_int, k: c_int, alpha: c_void_p,
    a: c_size_t, a_type: c_int, lda: c_int, a_stride: c_longlong,
    b: c_size_t, b_type: c_int, ldb: c_int, b_stride: c_longlong, beta: c_void_p,
    c: c_size_t, c_type: c_int, ldc: c_int, c_stride: c_longlong, count: c_int, compute: c_int,
):  # fmt: skip
    dtypes = DTYPES[a_type], DTYPES[b_type], DTYPES[c_type]
    steps = np.array([a_stride, b_stride, c_stride]) * [dtype.itemsize for dtype in dtypes]
    _products(
        "cublasGemm", handle, (transa, transb), (m, n, k, count), alpha, beta, dtypes, (lda, ldb, ldc),
        lambda: ([a, b, c] + steps * np.arange(count)[:, None]).tolist(),
        np.float16 if compute in _COMPUTE_16F else None,
    )  # fmt: skip


@entry(works=True)
def cublasGemmEx(
    handle: c_size_t, transa: c_int, transb: c_int, m: c_int, n: c_int, k: c_int, alpha: c_void_p,
    a: c_size_t, a_type: c_int, lda: c_int, b: c_size_t, b_type: c_int, ldb: c_int, beta: c_void_p,
    c: c_size_t, c_type: c_int, ldc: c_int, compute: c_int,
):  # fmt: skip
    cublasGemmStridedBatchedEx(
        handle, transa, transb, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0, beta, c, c_type, ldc, 0,
        1, compute,
    )  # fmt: skip


def _define_for(letter, dtype):
    @entry(f"cublas{letter}gemmBatched", works=True)
    def _(
        handle: c_size_t, transa: c_int, transb: c_int, m: c_int, n: c_int, k: c_int, alpha: c_void_p,
        a: c_size_t, lda: c_int, b: c_size_t, ldb: c_int, beta: c_void_p, c: c_size_t, ldc: c_int,
        count: c_int,
    ):  # fmt: skip
        _products(
            "cublasGemmBatched", handle, (transa, transb), (m, n, k, count), alpha, beta, [dtype] * 3,
            (lda, ldb, ldc), lambda: np.stack([at(x, np.int64, (count,)) for x in (a, b, c)], 1).tolist(),
        )  # fmt: skip

    @entry(f"cublas{letter}geam", works=True)
    def _(
        handle: c_size_t, transa: c_int, transb: c_int, m: c_int, n: c_int, alpha: c_void_p, a: c_size_t,
        lda: c_int, beta: c_void_p, b: c_size_t, ldb: c_int, c: c_size_t, ldc: c_int,
    ):  # fmt: skip
        """CuPy transposes with this."""
        assert (transa, at(alpha, dtype, (1,))[0], at(beta, dtype, (1,))[0]) == (1, 1, 0)
        run = functools.partial(np.copyto, matrix(c, dtype, m, n, ldc), matrix(a, dtype, n, m, lda).T)
        submit(Work("library", "cublasGeam", streams.get(handle, 0), run, (m, n)))


for letter, dtype in LETTERS.items():
    _define_for(letter, dtype)


@entry(works=True)
def cublasSetStream_v2(handle: c_size_t, stream: c_size_t):
    streams[handle] = stream


@entry(works=True)
def cublasSetMathMode(handle: c_size_t, mode: c_int):
    math_modes[handle] = mode


@entry()
def cublasGetMathMode(handle: c_size_t, mode: POINTER(c_int)):
    mode[0] = math_modes.get(handle, 0)


@entry()
def cublasGetVersion_v2(handle: c_size_t, version: POINTER(c_int)):
    version[0] = 130000


define("cublasCreate_v2", "new_handle")
define("cublasDestroy_v2", "succeed")
