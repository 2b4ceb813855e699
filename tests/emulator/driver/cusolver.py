"""The factorisations that `cupy.linalg` asks of cuSOLVER and cuBLAS, computed by LAPACK.

As on a GPU, a failure is only written to `Info`. Capitalised parameters are addresses, and the rest ints.
"""

import ctypes
import functools
import inspect

import numpy as np

from tests.emulator.driver.arrays import DTYPES, LETTERS, at, matrix
from tests.emulator.driver.linking import define, entry
from tests.emulator.driver.work import Work, submit

_LOWER = 0  # CUBLAS_FILL_MODE_LOWER


def _lapack(name, dtype):
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, dtype=dtype)


def _define(name, function):
    def call(handle, *arguments):
        submit(Work("library", name, 0, np.errstate(all="ignore")(lambda: function(*arguments))))

    call.__signature__ = inspect.Signature(
        inspect.Parameter(
            name,
            inspect.Parameter.POSITIONAL_ONLY,
            annotation=ctypes.c_size_t if name.istitle() else ctypes.c_int,
        )
        for name in ("Handle", *inspect.signature(function).parameters)
    )
    entry(name, works=True)(call)


def _define_workspace(name, *positions):
    """No routine here needs a workspace, so each size that is asked for is one element."""

    def answer(*arguments):
        for position in positions:
            at(arguments[position], np.int64 if len(positions) > 1 else np.int32, (1,))[0] = 1
        return 0

    define(
        f"{name}_bufferSize", ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_size_t] * (positions[-1] + 1))(answer)
    )


def routine(real, complex=None, *, size_at=None):
    """Defines a routine for the four dtypes. `size_at` is where its `_bufferSize` has the result."""

    def register(function):
        for letter, dtype in LETTERS.items():
            name = (complex if complex and dtype.kind == "c" else real).format(letter)
            _define(name, functools.partial(function, dtype))
            if size_at:
                _define_workspace(name, size_at)
        return function

    return register


def _ints(address, count=1):
    return at(address, np.int32, (count,))


def _each(addresses, count):
    return enumerate(at(addresses, np.int64, (count,)).tolist())


def _real(dtype):
    return np.finfo(dtype).dtype


@routine("cusolverDn{}getrf", size_at=5)
def getrf(dtype, m, n, A, lda, Work, Pivots, Info):
    a = matrix(A, dtype, m, n, lda)
    a[...], pivots, _ints(Info)[0] = _lapack("getrf", dtype)(a)
    _ints(Pivots, min(m, n))[...] = pivots + 1


@routine("cusolverDn{}getrs")
def getrs(dtype, trans, n, columns, A, lda, Pivots, B, ldb, Info):
    a, b = matrix(A, dtype, n, n, lda), matrix(B, dtype, n, columns, ldb)
    b[...], _ints(Info)[0] = _lapack("getrs", dtype)(a, _ints(Pivots, n) - 1, b, trans)


@routine("cublas{}getrfBatched")
def _(dtype, n, As, lda, Pivots, Info, count):
    for k, A in _each(As, count):
        getrf(dtype, n, n, A, lda, None, Pivots + 4 * n * k, Info + 4 * k)


@routine("cublas{}getrsBatched")
def _(dtype, trans, n, columns, As, lda, Pivots, Bs, ldb, Info, count):
    for (k, A), (_, B) in zip(_each(As, count), _each(Bs, count), strict=True):
        getrs(dtype, trans, n, columns, A, lda, Pivots + 4 * n * k, B, ldb, Info)


@routine("cublas{}getriBatched")
def _(dtype, n, As, lda, Pivots, Cs, ldc, Info, count):
    for (k, A), (_, C) in zip(_each(As, count), _each(Cs, count), strict=True):
        matrix(C, dtype, n, n, ldc)[...] = np.eye(n)
        getrs(dtype, 0, n, n, A, lda, Pivots + 4 * n * k, C, ldc, Info + 4 * k)


@routine("cusolverDn{}potrf", size_at=5)
def potrf(dtype, uplo, n, A, lda, Work, size, Info):
    a = matrix(A, dtype, n, n, lda)
    a[...], _ints(Info)[0] = _lapack("potrf", dtype)(a, lower=uplo == _LOWER, clean=False)


@routine("cusolverDn{}potrfBatched")
def _(dtype, uplo, n, As, lda, Info, count):
    for k, A in _each(As, count):
        potrf(dtype, uplo, n, A, lda, None, 0, Info + 4 * k)


@routine("cusolverDn{}geqrf", size_at=5)
def _(dtype, m, n, A, lda, Tau, Work, size, Info):
    a = matrix(A, dtype, m, n, lda)
    a[...], at(Tau, dtype, (min(m, n),))[...], _, _ints(Info)[0] = _lapack("geqrf", dtype)(a)


@routine("cusolverDn{}orgqr", "cusolverDn{}ungqr", size_at=7)
def _(dtype, m, n, k, A, lda, Tau, Work, size, Info):
    a = matrix(A, dtype, m, n, lda)
    a[...], _, _ints(Info)[0] = _lapack("orgqr", dtype)(a, at(Tau, dtype, (k,)))


def _svd(a, full):
    finite = np.isfinite(a).all()
    parts = np.linalg.svd(a if finite else np.zeros_like(a), full)
    return [part if finite else part * np.nan for part in parts]


@routine("cusolverDn{}gesvd", size_at=3)
def _(dtype, jobu, jobvt, m, n, A, lda, S, U, ldu, Vt, ldvt, Work, size, Rwork, Info):
    assert m >= n, "cuSOLVER takes only tall matrices"
    job = chr(jobu & 255)
    u, at(S, _real(dtype), (n,))[...], vt = _svd(matrix(A, dtype, m, n, lda), job == "A")
    if job != "N":
        matrix(U, dtype, *u.shape, ldu)[...], matrix(Vt, dtype, n, n, ldvt)[...] = u, vt
    _ints(Info)[0] = 0


@routine("cusolverDn{}gesvdjBatched", size_at=11)
def _(dtype, vectors, m, n, A, lda, S, U, ldu, V, ldv, Work, size, Info, Parameters, count):
    def stack(address, rows, columns, leading):
        return at(address, dtype, (count, rows, columns), (leading * columns, 1, leading))

    for k, a in enumerate(stack(A, m, n, lda)):
        u, at(S, _real(dtype), (count, min(m, n)))[k], vt = _svd(a, True)
        if vectors:
            stack(U, m, m, ldu)[k], stack(V, n, n, ldv)[k] = u, vt.conj().T
    _ints(Info, count)[...] = 0


@routine("cusolverDn{}syevjBatched", "cusolverDn{}heevjBatched", size_at=7)
def eigh(dtype, vectors, uplo, n, A, lda, W, Work, size, Info, Parameters, count):
    solve = _lapack("heev" if dtype.kind == "c" else "syev", dtype)
    for k, a in enumerate(at(A, dtype, (count, n, n), (lda * n, 1, lda))):
        at(W, _real(dtype), (count, n))[k], a[...], _ints(Info, count)[k] = solve(a, lower=uplo == _LOWER)


def _syevd(Parameters, vectors, uplo, n, kind, A, lda, w_kind, W, compute, Work, size, Host, host_size, Info):
    eigh(DTYPES[kind], vectors, uplo, n, A, lda, W, None, 0, Info, None, 1)


_define("cusolverDnXsyevd", _syevd)
_define_workspace("cusolverDnXsyevd", 11, 12)


@entry()
def cusolverGetProperty(which: ctypes.c_int, value: ctypes.POINTER(ctypes.c_int)):
    value[0] = (11, 6, 0)[which]


for kind in ("", "Params", "GesvdjInfo", "SyevjInfo"):
    define(f"cusolverDnCreate{kind}", "new_handle")
    define(f"cusolverDnDestroy{kind}", "succeed")
define("cusolverDnSetStream", "succeed")
