"""Rows for ufuncs and other elementwise ops."""

from __future__ import annotations

import numpy as np

from minigrad.opperf._draw import Call
from tests.catalogue.row import Bad, Row
from tests.catalogue.samples.elementwise import SAMPLES

_MISMATCH = Call(np.ones((2, 3)), np.ones(4))
_UFUNCS = {name: ufunc for name in SAMPLES if isinstance(ufunc := getattr(np, name), np.ufunc)}
# Those that take two floats and give one float or boolean.
_BINARY = [name for name, ufunc in _UFUNCS.items() if {"dd->d", "dd->?"} & set(ufunc.types)]

ROWS = [
    *(Row(name, bad=[Bad(_MISMATCH, ValueError, rf"{name}: .*\(2, 3\) and \(4,\)")]) for name in _BINARY),
    Row("where", bad=[Bad(Call(np.ones(2, bool), np.ones(2)), ValueError, "both x and y")]),
]
