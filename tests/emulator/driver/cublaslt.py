"""cuBLASLt's product, computed by NumPy as NVIDIA's headers describe it.

It takes every liberty that a call leaves it: it rounds operands to TF32, splits a long sum and adds the parts
in the result's dtype, and asks for a workspace. The numbers here are not taken from minigrad's binding.
"""

import ctypes
import itertools
from ctypes import POINTER, c_int, c_int64, c_size_t, c_uint64, c_void_p
from types import SimpleNamespace

import numpy as np

from tests.emulator.driver.arrays import DTYPES, at
from tests.emulator.driver.linking import Refused, define, entry
from tests.emulator.driver.work import Work, submit

INVALID_VALUE, NOT_SUPPORTED = 7, 15
_STATUS_NAMES = {
    INVALID_VALUE: ctypes.create_string_buffer(b"CUBLAS_STATUS_INVALID_VALUE"),
    NOT_SUPPORTED: ctypes.create_string_buffer(b"CUBLAS_STATUS_NOT_SUPPORTED"),
}
_32F, _64F, _TF32 = 68, 70, 77
_BIAS, _GELU = 4, 32
_IN_RESULT_DTYPE = 1 | 4  # the reduction schemes that round partial sums
_LONG_SUM, _WORKSPACE = 256, 1024
# For each kind of descriptor and attribute: a name, a size in bytes and the default.
_ATTRIBUTES = {
    "MatrixLayout": {5: ("count", 4, 1), 6: ("stride", 8, 0)},
    "MatmulDesc": {3: ("transa", 4, 0), 4: ("transb", 4, 0), 7: ("epilogue", 4, 1), 8: ("bias", 8, 0)},
    "MatmulPreference": {1: ("workspace", 8, 0), 3: ("schemes", 4, 7)}
    | {number: (name, 4, 256) for number, name in enumerate("abcd", 5)},
}

descriptors = {}
_handles = itertools.count(1)


def _create(kind, **fields):
    defaults = {name: default for name, _, default in _ATTRIBUTES[kind].values()}
    descriptors[handle := next(_handles)] = SimpleNamespace(**defaults, **fields)
    return handle


@entry()
def cublasLtMatrixLayoutCreate(
    layout: POINTER(c_size_t), kind: c_int, rows: c_uint64, columns: c_uint64, leading: c_int64
):
    layout[0] = _create("MatrixLayout", dtype=DTYPES[kind], rows=rows, columns=columns, leading=leading)


@entry()
def cublasLtMatmulDescCreate(operation: POINTER(c_size_t), compute: c_int, scale_kind: c_int):
    operation[0] = _create("MatmulDesc", compute=compute, wide=DTYPES[scale_kind])


@entry()
def cublasLtMatmulPreferenceCreate(preference: POINTER(c_size_t)):
    preference[0] = _create("MatmulPreference")


def _define_for(kind):
    @entry(f"cublasLt{kind}SetAttribute")
    def _(handle: c_size_t, attribute: c_int, value: c_void_p, size: c_size_t):
        name, expected, _ = _ATTRIBUTES[kind][attribute]
        if size != expected:
            raise Refused(INVALID_VALUE)
        setattr(descriptors[handle], name, int.from_bytes(ctypes.string_at(value, size), "little"))

    @entry(f"cublasLt{kind}Destroy")
    def _(handle: c_size_t):
        del descriptors[handle]


for _kind in _ATTRIBUTES:
    _define_for(_kind)


def _sizes(operation, a, b, c, d):
    m, k = (a.columns, a.rows) if operation.transa else (a.rows, a.columns)
    depth, n = (b.columns, b.rows) if operation.transb else (b.rows, b.columns)
    fits = depth == k and (d.rows, d.columns) == (m, n) and c == d and a.count == b.count == d.count
    apart = d.count == 1 or d.stride >= d.leading * n
    if not (fits and apart and all(x.leading >= x.rows > 0 for x in (a, b, d))):
        raise Refused(INVALID_VALUE)
    wide = DTYPES[1] if a.dtype == DTYPES[1] else DTYPES[0]
    computes = {8: [_64F], 4: [_32F, _TF32], 2: [_32F]}[a.dtype.itemsize]
    dtypes_fit = a.dtype == b.dtype and d.dtype in (a.dtype, wide) and operation.wide == wide
    if not dtypes_fit or operation.compute not in computes:
        raise Refused(NOT_SUPPORTED)
    return d.count, m, n, k


@entry()
def cublasLtMatmulAlgoGetHeuristic(
    handle: c_size_t, operation: c_size_t, a: c_size_t, b: c_size_t, c: c_size_t, d: c_size_t,
    preference: c_size_t, requested: c_int, results: c_size_t, found: POINTER(c_int),
):  # fmt: skip
    *described, allowed = map(descriptors.__getitem__, (operation, a, b, c, d, preference))
    splits = _sizes(*described)[3] >= _LONG_SUM and allowed.workspace >= _WORKSPACE
    rounds = splits and bool(allowed.schemes & _IN_RESULT_DTYPE)
    bias = described[0].bias
    algo = allowed.a, allowed.b, allowed.c, allowed.d, bias & -bias or 256, splits, rounds, 0
    at(results, np.uint64, (12,))[:] = *algo, _WORKSPACE * splits, 0, 0, 0
    found[0] = 1


def product(a, b, result_dtype, rounds):
    if not rounds:
        return a @ b
    half = a.shape[-1] // 2
    parts = a[..., :half] @ b[..., :half, :], a[..., half:] @ b[..., half:, :]
    return sum(part.astype(result_dtype).astype(a.dtype) for part in parts)


@entry(works=True)
def cublasLtMatmul(
    handle: c_size_t, operation: c_size_t, alpha: c_void_p, a: c_size_t, a_layout: c_size_t, b: c_size_t,
    b_layout: c_size_t, beta: c_void_p, c: c_size_t, c_layout: c_size_t, d: c_size_t, d_layout: c_size_t,
    algo: c_size_t, workspace: c_size_t, workspace_size: c_size_t, stream: c_size_t,
):  # fmt: skip
    handles = operation, a_layout, b_layout, c_layout, d_layout
    how, *layouts = (SimpleNamespace(**vars(descriptors[x])) for x in handles)
    sizes, dtype = _sizes(how, *layouts), layouts[3].dtype
    *alignments, splits, rounds, _ = at(algo, np.uint64, (8,)).tolist()
    misaligned = any(x % n for x, n in zip((a, b, c, d, how.bias), alignments, strict=True))
    if misaligned or workspace % 256 or (splits and not (workspace and workspace_size >= _WORKSPACE)):
        raise Refused(INVALID_VALUE)
    alpha, beta = (at(factor, how.wide, (1,))[0] for factor in (alpha, beta))

    @np.errstate(all="ignore")
    def run():
        left, right, added, out = (
            at(address, x.dtype, (x.count, x.rows, x.columns), (x.stride, 1, x.leading))
            for address, x in zip((a, b, c, d), layouts, strict=True)
        )
        left, right = left.astype(how.wide), right.astype(how.wide)
        for x in (left, right) if how.compute == _TF32 else ():
            x.view(np.uint32)[...] &= 0xFFFFE000
        if splits:
            ctypes.memset(workspace, 0xFF, _WORKSPACE)
        y = alpha * product(left.mT if how.transa else left, right.mT if how.transb else right, dtype, rounds)
        y = y + beta * added.astype(how.wide) if beta else y
        if how.epilogue & _BIAS:
            y += at(how.bias, dtype, (sizes[1], 1)).astype(how.wide)
        if how.epilogue & _GELU:
            y = y / 2 * (1 + np.tanh(0.7978845608 * (y + 0.044715 * y**3)))
        out[...] = y

    submit(Work("library", "cublasLtMatmul", stream, run, (*sizes, str(layouts[0].dtype), how.epilogue)))


@entry(returns=c_size_t)
def cublasLtGetStatusName(status: c_int):
    return ctypes.addressof(_STATUS_NAMES.get(status, _STATUS_NAMES[INVALID_VALUE]))


define("cublasLtCreate", "new_handle")
