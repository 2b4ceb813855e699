"""Rows for what ufuncs take beyond their operands: `out`, `where`, `dtype`, and their methods."""

from __future__ import annotations

import numpy as np

from minigrad.opperf._cases.functions import FUNCTIONS
from minigrad.opperf._draw import Call
from tests.catalogue.row import Bad, Row

_MISFIT = Bad(Call(np.ones(2), np.ones(3), np.ones(3)), ValueError, "divide|shape")


ROWS = [
    *(Row(name, reference=function) for name, function in FUNCTIONS.items() if name.endswith(".at")),
    Row("divide:out", reference=FUNCTIONS["divide:out"], bad=[_MISFIT]),
]
