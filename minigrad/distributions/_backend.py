"""All that the classes know about their kind of tensor. `minigrad.torch.distributions` replaces this file."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.devices import CPU
from minigrad._base.dtypes import FLOAT64, FLOATS
from minigrad._core.operands import as_tensor
from minigrad._core.tensor import Tensor
from minigrad._ops._promotion import promoted

__all__ = ["CLAMPS_PROBS", "Size", "Tensor", "as_tensor", "lift", "promote"]

Size: Callable[[Any], tuple[int, ...]] = tuple
# Whether a probability is kept away from 0 and 1 before its logarithm is taken.
CLAMPS_PROBS = False


def lift(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of native tensors, for the classes to call. Infinities are ordinary results here."""
    return np.errstate(all="ignore")(function)


def promote(*operands: Any) -> list[Any]:
    """Native tensors and numbers, as tensors of one float dtype. 0-d ones join the others on a GPU."""
    given = [x if isinstance(x, int | float) else as_tensor(x) for x in operands]
    tensors = [x for x in given if isinstance(x, Tensor)]
    floats = [x for x in tensors if x.dtype in FLOATS or x.dtype.kind == "c"]
    dtype = promoted(*floats) if floats else FLOAT64
    device = next((x.device for x in tensors if x.device is not CPU), CPU)
    made = [x if isinstance(x, Tensor) else as_tensor(float(x), device=device) for x in given]
    return [(x if x.ndim else x.to(device)).astype(dtype, copy=False) for x in made]
