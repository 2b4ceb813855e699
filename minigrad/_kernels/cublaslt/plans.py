"""All that cuBLASLt needs to know of a product but the addresses, worked out once for each signature."""

from __future__ import annotations

import ctypes
import itertools
import math
import threading
from typing import Any, NamedTuple

import numpy as np

from minigrad._base.devices import cupy
from minigrad._base.dtypes import FLOAT16, FLOAT32, FLOAT64, Array, DType, Shape, bfloat16
from minigrad._kernels.cublaslt import api
from minigrad._kernels.cublaslt.library import Descriptor

DATA_TYPES = {FLOAT16: api.R_16F, bfloat16(): api.R_16BF, FLOAT32: api.R_32F, FLOAT64: api.R_64F}
MOST_WORKSPACE = 32 << 20  # what NVIDIA recommends for Hopper, the most demanding
_EPILOGUES = {
    (False, False): api.EPILOGUE_DEFAULT,
    (True, False): api.EPILOGUE_BIAS,
    (False, True): api.EPILOGUE_GELU,
    (True, True): api.EPILOGUE_GELU_BIAS,
}


class Unsupported(RuntimeError):
    """cuBLASLt has no way to do this product, which says nothing about others."""


class Stack(NamedTuple):
    """Matrices as cuBLASLt takes them: `lines` of `length` adjacent elements. Steps count elements."""

    transposed: bool  # whether the lines are columns
    lines: int
    length: int
    line_step: int
    matrix_step: int


def as_stack(x: Array, batch: Shape) -> Stack | None:
    """`x` broadcast to `batch`, or None if cuBLASLt cannot step through it."""
    steps = [stride // x.itemsize if size > 1 else 0 for size, stride in zip(x.shape, x.strides, strict=True)]
    steps = [0] * (len(batch) + 2 - x.ndim) + steps
    axes = [(size, step) for size, step in zip(batch, steps, strict=False) if size > 1]
    if min(steps) < 0 or any(outer != size * step for (_, outer), (size, step) in itertools.pairwise(axes)):
        return None
    rows, columns = zip(x.shape[-2:], steps[-2:], strict=True)
    for transposed, (lines, line_step), (length, step) in (False, rows, columns), (True, columns, rows):
        if (step == 1 or length == 1) and (line_step >= length or lines == 1):
            return Stack(transposed, lines, length, max(line_step, length), axes[-1][1] if axes else 0)
    return None


class Options(NamedTuple):
    dtype: DType  # of the result
    scale: float
    bias: bool
    gelu: bool
    tf32: bool
    alignment: int  # of every operand's address, in bytes


class Plan:
    """`gelu(scale * a @ b + bias)`. cuBLASLt is column-major, so it is asked for `b.T @ a.T`."""

    def __init__(self, library: Any, like: Array, batch: Shape, a: Stack, b: Stack, options: Options) -> None:
        rows, columns = a.length if a.transposed else a.lines, b.lines if b.transposed else b.length
        self.shape, self.dtype, count = (*batch, rows, columns), options.dtype, math.prod(batch)

        def layout(stack: Stack, dtype: DType) -> Descriptor:
            return Descriptor(
                library, "matrixLayout", DATA_TYPES[dtype], stack.length, stack.lines, stack.line_step,
                MATRIX_LAYOUT_BATCH_COUNT=count, MATRIX_LAYOUT_STRIDED_BATCH_OFFSET=stack.matrix_step,
            )  # fmt: skip

        out = Stack(False, rows, columns, columns, rows * columns if count > 1 else 0)
        self.layouts = layout(b, like.dtype), layout(a, like.dtype), layout(out, self.dtype)
        self.operation = _operation(library, like.dtype, a, b, options)
        self.matmul, self.handle = library.matmul, library.handle(like.device.id)
        self.choice = self._choose(library, options.alignment)
        self.workspace, self.algo = self.choice.workspaceSize, ctypes.addressof(self.choice)
        self.factors = np.array([options.scale, 0], FLOAT64 if like.dtype == FLOAT64 else FLOAT32)
        self.alpha, self.beta = self.factors.ctypes.data, self.factors[1:].ctypes.data
        # The bias's address is part of the descriptor.
        self.lock, self.bias = threading.Lock(), 0

    def _choose(self, library: Any, alignment: int) -> api.Heuristic:
        preference = Descriptor(
            library,
            "matmulPreference",
            MATMUL_PREF_MAX_WORKSPACE_BYTES=MOST_WORKSPACE,
            # Otherwise it may split a long sum, and add the parts in 16 bits.
            MATMUL_PREF_REDUCTION_SCHEME_MASK=api.REDUCTION_SCHEME_COMPUTE_TYPE,
            **{f"MATMUL_PREF_MIN_ALIGNMENT_{matrix}_BYTES": alignment for matrix in "ABCD"},
        )
        descriptors = self.operation, *self.layouts, self.layouts[2], preference
        try:
            choice, found = library.matmulAlgoGetHeuristic(self.handle, *(x.address for x in descriptors), 1)
        except RuntimeError as error:
            raise Unsupported(error) from None
        if not found or choice.state != api.STATUS_SUCCESS:
            raise Unsupported("it has no algorithm for some shapes")
        return choice  # type: ignore[no-any-return]

    def __call__(self, a: int, b: int, bias: int) -> Array:
        """The result for the operands at these addresses, queued on the current stream."""
        xp, (first, second, result) = cupy(), self.layouts
        out = xp.empty(self.shape, self.dtype)
        scratch = xp.empty(self.workspace, np.uint8) if self.workspace else None
        target = out.data.ptr
        with self.lock:
            if bias != self.bias:
                self.bias = -1  # in case of Ctrl-C
                self.operation.set("MATMUL_DESC_BIAS_POINTER", bias)
                self.bias = bias
            self.matmul(
                self.handle, self.operation.address,
                self.alpha, b, first.address, a, second.address,
                self.beta, target, result.address, target, result.address,
                self.algo, 0 if scratch is None else scratch.data.ptr, self.workspace,
                xp.cuda.get_current_stream().ptr,
            )  # fmt: skip
        return out


def _operation(library: Any, dtype: DType, a: Stack, b: Stack, options: Options) -> Descriptor:
    single = api.COMPUTE_32F_FAST_TF32 if options.tf32 else api.COMPUTE_32F
    operation = Descriptor(
        library,
        "matmulDesc",
        *((api.COMPUTE_64F, api.R_64F) if dtype == FLOAT64 else (single, api.R_32F)),
        MATMUL_DESC_TRANSA=api.OP_T if b.transposed else api.OP_N,
        MATMUL_DESC_TRANSB=api.OP_T if a.transposed else api.OP_N,
        MATMUL_DESC_EPILOGUE=_EPILOGUES[options.bias, options.gelu],
    )
    if options.bias:  # the heuristics look at this address, but only for its alignment
        operation.set("MATMUL_DESC_BIAS_POINTER", 1024 + options.alignment)
    return operation
