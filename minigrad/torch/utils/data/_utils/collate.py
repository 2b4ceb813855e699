"""Making one batch of many samples, with PyTorch's tensors."""

from __future__ import annotations

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import torch
from minigrad.data._collate import collate
from minigrad.torch._missing import module_getattr
from minigrad.torch._tensor import Tensor, wrap

__all__ = ["default_collate", "default_convert"]
__getattr__ = module_getattr(__name__)


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples along a new first axis, field by field through dicts, lists and tuples."""
    return collate(batch, _stack, _like)


def _stack(batch: Sequence[Any]) -> Any:
    first = batch[0]
    if isinstance(first, Tensor):
        return torch.stack(list(batch))
    if isinstance(first, np.ndarray | np.number | np.bool_ | int | float):
        return wrap(mg.data.default_collate(batch))
    return None


def _like(mapping: Mapping[Any, Any], items: dict[Any, Any]) -> Any:
    """`items` in the same kind of mapping, if one can be made."""
    with suppress(TypeError):
        if not isinstance(mapping, MutableMapping):
            return type(mapping)(items)  # type: ignore[call-arg]
        clone = copy.copy(mapping)
        clone.update(items)
        return clone
    return items


def default_convert(data: Any) -> Any:
    """`data` with tensors for its NumPy arrays and scalars, and lists for its plain tuples."""
    if isinstance(data, np.ndarray | np.generic):
        return wrap(mg.asarray(data)) if data.dtype.kind in "biufc" else data
    if isinstance(data, Mapping):
        return _like(data, {key: default_convert(data[key]) for key in data})
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        kind: Any = type(data)
        items = [default_convert(item) for item in data]
        return kind(*items) if hasattr(data, "_fields") else items
    return data
