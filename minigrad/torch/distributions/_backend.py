"""What `minigrad/distributions/_backend.py` says about native tensors, for ours."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import minigrad as mg
from minigrad._base.devices import CPU
from minigrad._core.operands import common_device
from minigrad.torch import _promotion
from minigrad.torch._devices import native_device
from minigrad.torch._tensor import Size, Tensor, wrap
from minigrad.torch._wrapping import quietly, rewrap, unwrap

__all__ = ["CLAMPS_PROBS", "Size", "Tensor", "as_tensor", "lift", "promote"]

# Programs rely on PyTorch's finite `log_prob` where a sigmoid or a softmax has saturated.
CLAMPS_PROBS = True


def lift(function: Callable[..., Any]) -> Callable[..., Any]:
    def lifted(*args: Any, **kwargs: Any) -> Any:
        natives = unwrap(args)
        result = quietly(function, *natives, **{key: unwrap(value) for key, value in kwargs.items()})
        return args[0] if args and result is natives[0] else rewrap(result)

    return lifted


def promote(*operands: Any) -> list[Any]:
    promoted = _promotion.promote(*operands, to_float=True)
    tensors = [x for x in promoted if isinstance(x, mg.Tensor)]
    device = common_device("distributions", tensors) if tensors else native_device(None) or CPU
    return [x if isinstance(x, mg.Tensor) else mg.asarray(x, device=device) for x in promoted]


def as_tensor(value: Any, caller: str) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if not isinstance(value := unwrap(value), int | float):
        raise ValueError(f"{caller}: expected a Tensor or a number, got {type(value).__name__}")
    return wrap(promote(value)[0])
