"""Rows for reductions and running totals."""

from __future__ import annotations

import numpy as np

from minigrad.opperf._draw import Call
from tests.catalogue.row import Bad, Row
from tests.catalogue.samples.draw import Draw

_BAD_AXES = (
    Bad(Call(np.ones((2, 3)), axis=2), np.exceptions.AxisError, "axis 2 is out of bounds"),
    Bad(Call(np.ones((2, 3)), axis=(0, -2)), ValueError, "repeated axis"),
)


_EMPTY = Bad(Call(np.ones((0, 3)), axis=0), ValueError, "size 0.*initial")


def near_one(d: Draw) -> Call:
    return Call(d.array(low=0.9, high=1.1), axis=-1)


ROWS = [
    Row("sum", bad=_BAD_AXES),
    Row("prod", bad=_BAD_AXES, bench=near_one),
    Row("mean", bad=_BAD_AXES),
    Row("var", bad=_BAD_AXES),
    Row("std", bad=_BAD_AXES),
    Row("max", bad=[*_BAD_AXES, _EMPTY]),
    Row("min", bad=[*_BAD_AXES, _EMPTY]),
    Row("all", bad=_BAD_AXES),
    Row("any", bad=_BAD_AXES),
    Row("cumsum", bad=_BAD_AXES[:1]),
    Row("cumprod", bad=_BAD_AXES[:1], bench=near_one),
]
