"""Making one batch of many samples."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from minigrad import _ops
from minigrad._base.devices import is_array
from minigrad._core.operands import SCALARS
from minigrad._core.tensor import Tensor


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples along a new first axis, field by field through dicts, lists and tuples."""
    return collate(batch, _stack, lambda _, fields: fields)


def _stack(batch: Sequence[Any]) -> Tensor | None:
    if not (isinstance(batch[0], (Tensor, *SCALARS)) or is_array(batch[0])):
        return None
    kinds = set(map(type, batch))
    if all(issubclass(kind, SCALARS) for kind in kinds):
        return _ops.tensor(np.array(batch))
    _require_same("shape", [getattr(sample, "shape", ()) for sample in batch])
    if kinds == {np.ndarray}:  # no need for a tensor of each
        return _ops.asarray(np.stack(batch))
    return _ops.stack(list(batch))


def collate(batch: Sequence[Any], stack: Callable[[Any], Any], mapping: Callable[[Any, Any], Any]) -> Any:
    """`stack` gives None for what is not a leaf. `mapping` gets a sample's mapping and the batch's dict."""
    if not len(batch):
        raise ValueError("default_collate: got no samples")
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if (stacked := stack(batch)) is not None:
        return stacked
    if isinstance(first, Mapping):
        _require_same("keys", [set(sample) for sample in batch])
        return mapping(first, {key: collate([each[key] for each in batch], stack, mapping) for key in first})
    if isinstance(first, Sequence):
        _require_same("length", [len(sample) for sample in batch])
        fields = [collate(field, stack, mapping) for field in zip(*batch, strict=True)]
        kind: Any = type(first)
        return kind(*fields) if hasattr(first, "_fields") else fields
    raise TypeError(
        "default_collate: expected tensors, arrays, numbers or strings, alone or in dicts, lists and tuples; "
        f"got {type(first).__module__}.{type(first).__name__}. Give the DataLoader a collate_fn."
    )


def _require_same(what: str, found: list[Any]) -> None:
    for number, value in enumerate(found):
        if value != found[0]:
            raise RuntimeError(
                f"default_collate: sample 0 has {what} {found[0]}, but sample {number} has {value}. "
                "Give the DataLoader a collate_fn that evens them out."
            )
