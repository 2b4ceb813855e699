"""Helpers for writing a distribution."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from minigrad import random
from minigrad._core.modes import enable_grad

from ._backend import CLAMPS_PROBS, Tensor, lift, promote
from ._tensors import expanded, xp

__all__ = ["broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits"]

_Value = TypeVar("_Value")
_promote = lift(promote)


def _as_floats(*values: Any) -> list[Tensor]:
    """`values` as tensors of one float dtype. Those that need no conversion stay the same objects."""
    results = _promote(*values)
    if "complex" in str(results[0].dtype):
        raise TypeError(f"a distribution's parameters must be real, got {results[0].dtype}")
    return [
        old if isinstance(old, Tensor) and (old.dtype, old.device) == (new.dtype, new.device) else new
        for old, new in zip(values, results, strict=True)
    ]


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    """Tensors and numbers as tensors of one shape. Numbers take the dtype and device of the tensors."""
    floats = _as_floats(*values)
    shape = np.broadcast_shapes(*(x.shape for x in floats))
    return tuple(
        expanded(old if isinstance(old, Tensor) and old.device == new.device else new, shape)
        for old, new in zip(values, floats, strict=True)
    )


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    for _ in range(dim):
        value = value.sum(-1)
    return value


def _standard_normal(shape: Any, dtype: Any, device: Any) -> Any:
    """Private in PyTorch too, but subclasses of `Normal` often import it."""
    return lift(random.standard_normal)(shape, dtype, device=device)


def clamp_probs(probs: Tensor) -> Tensor:
    """`probs`, kept at least the dtype's epsilon away from 0 and 1."""
    return xp.clamp_probs(probs)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """Log-odds if `is_binary`, and otherwise logarithms."""
    p = clamp_probs(probs) if CLAMPS_PROBS else probs
    return xp.log(p) - xp.log1p(-p) if is_binary else xp.log(p)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """The sigmoid if `is_binary`, and otherwise the softmax of the last axis."""
    return xp.sigmoid(logits) if is_binary else xp.softmax(logits, -1)


class lazy_property(Generic[_Value]):
    """An attribute that is computed on first use. It has its gradient even if that use is under `no_grad`."""

    def __init__(self, wrapped: Callable[[Any], _Value]) -> None:
        self.wrapped, self.__doc__ = wrapped, wrapped.__doc__

    def __get__(self, instance: Any, owner: Any = None) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        with enable_grad():
            value = self.wrapped(instance)
        setattr(instance, self.wrapped.__name__, value)
        return value

    if TYPE_CHECKING:

        def __set__(self, instance: Any, value: _Value) -> None: ...
