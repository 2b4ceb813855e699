"""Rows for ops that create, convert, rearrange, index and multiply tensors."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from minigrad.opperf._cases.functions import FUNCTIONS, assigned_through_views
from minigrad.opperf._draw import Call
from tests.catalogue.row import Bad, Row


def _shape_and_dtype(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: np.zeros_like(function(*args, **kwargs))


_MATRIX = np.ones((2, 3))


ROWS = [
    Row("reshape", bad=[Bad(Call(_MATRIX, (4, 2)), ValueError, r"reshape: .*size 6.*\(4, ?2\)")]),
    Row("transpose", bad=[Bad(Call(_MATRIX, (0,)), ValueError, "transpose: .*all 2 axes")]),
    Row("squeeze", bad=[Bad(Call(_MATRIX, 0), ValueError, "squeeze: only axes of size 1")]),
    Row("broadcast_to", bad=[Bad(Call(_MATRIX, (3, 3)), ValueError, r"\(2, 3\) to \(3, 3\)")]),
    Row("concatenate", bad=[Bad(Call([_MATRIX, _MATRIX.T]), ValueError, "concatenate: ")]),
    Row("stack", bad=[Bad(Call([]), ValueError, "at least one")]),
    Row("matmul", bad=[Bad(Call(_MATRIX, _MATRIX), ValueError, r"matmul: .*\(2, 3\) @ \(2, 3\)")]),
    Row(
        "getitem",
        reference=operator.getitem,
        bad=[
            Bad(Call(_MATRIX, 2), IndexError, "out of bounds"),
            Bad(Call(_MATRIX, [0, -3]), IndexError, "-3 is out of bounds for axis 0"),
            Bad(Call(_MATRIX, (..., np.array([3]))), IndexError, "out of bounds"),
            Bad(Call(_MATRIX, 0.5), IndexError, "only integers"),
            Bad(Call(_MATRIX, (0, 0, 0)), IndexError, "too many indices"),
        ],
    ),
    Row(
        "setitem",
        reference=FUNCTIONS["setitem"],
        bad=[
            Bad(Call(_MATRIX, np.array([2]), 0.0), IndexError, "out of bounds"),
            Bad(Call(_MATRIX, 0, np.ones(2)), ValueError, "assignment: "),
        ],
    ),
    Row("setitem:views", reference=assigned_through_views),
    Row(
        "sliding_window_view", reference=lambda *args: np.lib.stride_tricks.sliding_window_view(*args).copy()
    ),
    Row("tensor", reference=np.array, bad=[Bad(Call(["a"]), TypeError, "booleans or numbers")]),
    Row("tensor:nested", reference=np.array),
    Row("empty", reference=_shape_and_dtype(np.empty), function=_shape_and_dtype(mg.empty)),
    Row("empty_like", reference=_shape_and_dtype(np.empty_like), function=_shape_and_dtype(mg.empty_like)),
]
