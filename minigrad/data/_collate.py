"""Making one batch of many samples."""

from __future__ import annotations

import copy
import dataclasses
from collections import UserDict, deque
from collections.abc import Mapping, MutableSequence, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from minigrad import _ops
from minigrad._base.devices import is_array
from minigrad._core.operands import SCALARS
from minigrad._core.tensor import Tensor, wrap

_IMMUTABLE = frozenset(
    {bool, int, float, complex, str, bytes, type(None), *np.sctypeDict.values()} - {np.void}
)
_BUFFERS = (np.ndarray, Tensor, np.void)


def snapshot(x: Any, in_record: bool = False) -> Any:
    """A sample as it is now, since its source may use the same arrays and containers for the next one."""
    kind = type(x)
    if kind in _IMMUTABLE or (kind is np.memmap and not x.flags.writeable):  # a copy would read all of it
        return x
    if kind is tuple or (isinstance(x, tuple) and hasattr(x, "_fields")):
        return tuple.__new__(kind, [snapshot(item, in_record) for item in x])
    if kind is Tensor and type(x._array) is np.ndarray and not x.requires_grad:  # no need to pay for an op
        return wrap(x._array.copy("K"))
    if isinstance(x, _BUFFERS) or is_array(x):
        return x.copy("K")
    if isinstance(x, MutableSequence) and _IMMUTABLE.issuperset(map(type, x)):
        return copy.copy(x)
    if isinstance(x, list | deque | dict | UserDict):
        twin: Any = copy.copy(x)
        for key, item in enumerate(x) if isinstance(x, Sequence) else x.items():
            twin[key] = snapshot(item, in_record)
        return twin
    # Records inside records are left, since they can form cycles, as the nodes of a tree do.
    if not in_record and (dataclasses.is_dataclass(kind) or isinstance(x, SimpleNamespace)):
        twin = copy.copy(x)
        for name in vars(x) if hasattr(x, "__dict__") else [field.name for field in dataclasses.fields(x)]:
            object.__setattr__(twin, name, snapshot(getattr(x, name), True))
        return twin
    return x


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples along a new first axis, field by field through dicts, lists and tuples."""
    if not len(batch):
        raise ValueError("default_collate: got no samples")
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, (Tensor, *SCALARS)) or is_array(first):
        if all(isinstance(sample, SCALARS) for sample in batch):
            return _ops.tensor(np.array(batch))
        _require_same("shape", [getattr(sample, "shape", ()) for sample in batch])
        return _ops.stack(list(batch))
    if isinstance(first, Mapping):
        _require_same("keys", [set(sample) for sample in batch])
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    if isinstance(first, Sequence):
        _require_same("length", [len(sample) for sample in batch])
        fields = [default_collate(field) for field in zip(*batch, strict=True)]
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
