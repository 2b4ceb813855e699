"""Rows for ops that stack, split, pad and repeat tensors, and that make grids."""

from __future__ import annotations

import numpy as np

from minigrad.opperf._draw import Call
from tests.catalogue.row import Bad, Row

_VECTOR, _MATRIX = np.ones(3), np.ones((2, 3))
_MISFITS = Call([_MATRIX, _MATRIX.T])


ROWS = [
    Row("vstack", bad=[Bad(_MISFITS, ValueError, "vstack: ")]),
    Row("hstack", bad=[Bad(Call([]), ValueError, "hstack: .*at least one")]),
    Row("dstack", bad=[Bad(_MISFITS, ValueError, "dstack: ")]),
    Row("column_stack", bad=[Bad(_MISFITS, ValueError, "column_stack: ")]),
    Row(
        "block",
        bad=[
            Bad(_MISFITS, ValueError, "block: "),
            Bad(Call([_VECTOR, [_VECTOR]]), ValueError, "equally deep"),
            Bad(Call([[_VECTOR], []]), ValueError, "empty"),
            Bad(Call((_VECTOR, _VECTOR)), TypeError, "only lists"),
        ],
    ),
    Row("append", bad=[Bad(Call(_MATRIX, _VECTOR, 0), ValueError, "append: .*dimensions")]),
    Row(
        "insert",
        bad=[
            Bad(Call(_VECTOR, [0, -4], 1), IndexError, "insert: index -4 is out of bounds"),
            Bad(Call(_VECTOR, 0.5, 1), TypeError, "integers"),
            Bad(Call(_VECTOR, [[0]], 1), ValueError, "1-D"),
        ],
    ),
    Row("delete", bad=[Bad(Call(_VECTOR, np.array([0, 3])), IndexError, "delete: .*out of bounds")]),
    Row("unstack", bad=[Bad(Call(np.ones(())), ValueError, "1 or more dimensions")]),
    Row("split", bad=[Bad(Call(_VECTOR, 2), ValueError, "equal division.*array_split")]),
    Row("array_split", bad=[Bad(Call(_VECTOR, 0), ValueError, "above 0")]),
    Row("vsplit", bad=[Bad(Call(_VECTOR, 1), ValueError, "2 or more")]),
    Row(
        "pad",
        bad=[
            Bad(Call(_MATRIX, -1), ValueError, "negative"),
            Bad(Call(_MATRIX, 1.5), TypeError, "integers"),
            Bad(Call(_MATRIX, (1, 1, 1, 1)), ValueError, "pair for each of 2 axes"),
            Bad(Call(_MATRIX, 1, "circular"), ValueError, "one of .*wrap"),
            Bad(Call(_MATRIX, 1, "edge", constant_values=1), ValueError, "takes no keyword"),
            Bad(Call(_MATRIX, 1, "reflect", reflect_type="both"), ValueError, "'even' or 'odd'"),
            Bad(Call(_MATRIX, 1, "maximum", stat_length=0), ValueError, "at least 1"),
            Bad(Call(np.ones(0), 1, "wrap"), ValueError, "empty axis"),
        ],
    ),
    Row(
        "repeat",
        bad=[
            Bad(Call(_VECTOR, [1, 2]), ValueError, "one for each of 3"),
            Bad(Call(_VECTOR, [1, -1, 1]), ValueError, "repeat: .*negative"),
            Bad(Call(_VECTOR, np.array(1.5)), TypeError, "integers"),
        ],
    ),
    Row("tile", bad=[Bad(Call(_VECTOR, -1), ValueError, "negative")]),
    Row("resize", bad=[Bad(Call(_VECTOR, -1), ValueError, "negative")]),
    Row("roll", bad=[Bad(Call(_MATRIX, (1, 2, 3), (0, 1)), ValueError, "one for each axis")]),
    Row("flip", bad=[Bad(Call(_VECTOR, 1), ValueError, "flip: axis 1")]),
    Row("rot90", bad=[Bad(Call(_MATRIX, 1, (0, -2)), ValueError, "repeated axis")]),
    Row("trim_zeros", bad=[Bad(Call(_VECTOR, "x"), ValueError, "'f', 'b' or 'fb'")]),
    Row(
        "linspace",
        bad=[Bad(Call(0, 1, -1), ValueError, "negative"), Bad(Call(0, 1, 2.5), TypeError, "integer")],
    ),
    Row("geomspace", bad=[Bad(Call(_VECTOR, 0), ValueError, "zero")]),
    Row("meshgrid", bad=[Bad(Call(_VECTOR, indexing="yx"), ValueError, "'xy' or 'ij'")]),
]
