"""NumPy's own answer, where it is as good as a composition of ops and quicker."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.devices import is_gpu_array
from minigrad._base.dtypes import HALVES
from minigrad._core.op import explain
from minigrad._core.operands import is_tracked, tensors_in
from minigrad._core.tensor import raw, wrap_result
from minigrad._core.watching import watchers


def shortcut(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`function` of the raw values, as tensors. It must return fresh memory.

    None says to use the composition: for gradients, a watcher, a GPU or 16-bit floats, or because an
    intermediate value left the range.
    """
    if watchers.get():
        return None
    tensors = list(tensors_in((args, kwargs)))
    if is_tracked(tensors) or any(is_gpu_array(x._array) or x.dtype in HALVES for x in tensors):
        return None
    try:
        with np.errstate(all="raise"):
            result = function(*map(raw, args), **{name: raw(value) for name, value in kwargs.items()})
    except ArithmeticError:
        return None
    except (TypeError, ValueError) as error:
        raise explain(error, function.__name__, tensors) from None
    if isinstance(result, tuple):
        return tuple(wrap_result(array) for array in result)
    return wrap_result(result)
