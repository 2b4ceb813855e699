"""The part of cuBLASLt's C interface that minigrad uses. The tests hold all of it to cuBLAS's headers."""

from __future__ import annotations

import ctypes
from typing import Any

from minigrad._kernels import nvidia

# Constants, without the prefixes CUDA_, CUBLAS_ and CUBLASLT_.
R_32F, R_64F, R_16F, R_16BF = 0, 1, 2, 14
STATUS_SUCCESS = 0
OP_N, OP_T = 0, 1
COMPUTE_32F, COMPUTE_64F, COMPUTE_32F_FAST_TF32 = 68, 70, 77
EPILOGUE_DEFAULT, EPILOGUE_BIAS, EPILOGUE_GELU, EPILOGUE_GELU_BIAS = 1, 4, 32, 36
REDUCTION_SCHEME_COMPUTE_TYPE = 2

# For each kind of descriptor, the number and the C type of its attributes.
ATTRIBUTES: dict[str, dict[str, tuple[int, Any]]] = {
    "matrixLayout": {
        "MATRIX_LAYOUT_BATCH_COUNT": (5, ctypes.c_int32),
        "MATRIX_LAYOUT_STRIDED_BATCH_OFFSET": (6, ctypes.c_int64),
    },
    "matmulDesc": {
        "MATMUL_DESC_TRANSA": (3, ctypes.c_int32),
        "MATMUL_DESC_TRANSB": (4, ctypes.c_int32),
        "MATMUL_DESC_EPILOGUE": (7, ctypes.c_uint32),
        "MATMUL_DESC_BIAS_POINTER": (8, ctypes.c_void_p),
    },
    "matmulPreference": {
        "MATMUL_PREF_MAX_WORKSPACE_BYTES": (1, ctypes.c_uint64),
        "MATMUL_PREF_REDUCTION_SCHEME_MASK": (3, ctypes.c_uint32),
        "MATMUL_PREF_MIN_ALIGNMENT_A_BYTES": (5, ctypes.c_uint32),
        "MATMUL_PREF_MIN_ALIGNMENT_B_BYTES": (6, ctypes.c_uint32),
        "MATMUL_PREF_MIN_ALIGNMENT_C_BYTES": (7, ctypes.c_uint32),
        "MATMUL_PREF_MIN_ALIGNMENT_D_BYTES": (8, ctypes.c_uint32),
    },
}


class Heuristic(ctypes.Structure):
    """`cublasLtMatmulHeuristicResult_t`."""

    _fields_ = (
        ("algo", ctypes.c_uint64 * 8),
        ("workspaceSize", ctypes.c_size_t),
        ("state", ctypes.c_int),
        ("wavesCount", ctypes.c_float),
        ("reserved", ctypes.c_int * 4),
    )


_SET = "attr:int buf sizeInBytes:size"
_CALLS = {
    "create": "lightHandle:out",
    "matrixLayoutCreate": "matLayout:out type:int rows:uint64 cols:uint64 ld:int64",
    "matrixLayoutSetAttribute": f"matLayout {_SET}",
    "matrixLayoutDestroy": "matLayout",
    "matmulDescCreate": "matmulDesc:out computeType:int scaleType:int",
    "matmulDescSetAttribute": f"matmulDesc {_SET}",
    "matmulDescDestroy": "matmulDesc",
    "matmulPreferenceCreate": "pref:out",
    "matmulPreferenceSetAttribute": f"pref {_SET}",
    "matmulPreferenceDestroy": "pref",
    "matmulAlgoGetHeuristic": (
        "lightHandle operationDesc Adesc Bdesc Cdesc Ddesc preference requestedAlgoCount:int "
        "heuristicResultsArray:out_heuristic returnAlgoCount:out_int"
    ),
    "matmul": (
        "lightHandle computeDesc alpha A Adesc B Bdesc beta C Cdesc D Ddesc algo "
        "workspace workspaceSizeInBytes:size stream"
    ),
}
# Those calls return a status, and this does not.
OTHER_RESULTS: dict[str, tuple[Any, str]] = {"getStatusName": (ctypes.c_char_p, "status:int")}
PROTOTYPES = {name: (ctypes.c_int, text) for name, text in _CALLS.items()} | OTHER_RESULTS


def symbol(name: str) -> str:
    return "cublasLt" + name[0].upper() + name[1:]


def parameters(name: str) -> dict[str, Any]:
    return nvidia.parse(PROTOTYPES[name][1], out_heuristic=ctypes.POINTER(Heuristic))
