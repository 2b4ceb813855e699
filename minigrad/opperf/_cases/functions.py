"""What to call where an op's name is no path to it, or where it writes to its argument and needs a copy."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from minigrad._base.dtypes import Array


def on_a_copy(write: Callable[..., object]) -> Callable[..., Array]:
    def written(x: Array, *args: Any, **options: Any) -> Array:
        y = x.copy("K")
        write(y, *args, **options)
        return y

    return written


def assigned_through_views(x: Array, value: Array) -> Array:
    y = x.copy()
    row = y[-1]
    y.T[::2].reshape(y.T[::2].shape)[..., -1] *= value
    return row * y


def scipy_special(name: str) -> Callable[..., Any]:
    return lambda *args: getattr(importlib.import_module("scipy.special"), name)(*args)


_WRITES = ("put", "put_along_axis", "putmask", "place", "copyto", "fill_diagonal")
# These are reached only by calling SciPy's on a tensor.
_SPECIAL = ("erfc", "ndtr", "expit", "log_expit", "erfinv", "logit", "gamma", "digamma", "xlogy")

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "getitem": operator.getitem,
    "setitem": on_a_copy(operator.setitem),
    "setitem:views": assigned_through_views,
    "divide:out": on_a_copy(lambda out, x1, x2, **options: np.divide(x1, x2, out=out, **options)),
    "sort:descending": lambda x, axis: mg.sort(x, axis, descending=True),
    "argsort:descending": lambda x, axis: mg.argsort(x, axis, descending=True),
    **{name: on_a_copy(getattr(mg, name)) for name in _WRITES},
    **{f"{ufunc.__name__}.at": on_a_copy(ufunc.at) for ufunc in (np.add, np.multiply, np.maximum)},
    **{f"scipy.special.{name}": scipy_special(name) for name in _SPECIAL},
}
