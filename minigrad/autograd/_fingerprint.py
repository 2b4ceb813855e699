"""Enough of a run to notice that a second one went differently."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad._base.casting import widen
from minigrad._base.devices import BAD_REPLAY, activate, device_of, flag_fault, is_array, is_gpu_array
from minigrad._base.dtypes import COMPLEXES, Array
from minigrad._core.operands import SCALARS, tensors_in
from minigrad._core.tape import Node


def _checksum(array: Array) -> Any:
    if array.dtype in COMPLEXES:
        return _checksum(array.real), _checksum(array.imag)
    array = array.astype(float) if array.itemsize > 8 else array
    return int(array.view(f"u{array.itemsize}").sum(dtype=np.uint64))


def _totals(array: Array) -> tuple[Array, Array]:
    with activate(device_of(array)):
        values = np.nan_to_num(widen(array) * 1.0, posinf=0, neginf=0)
        return values.sum(), abs(values).sum()


class Fingerprint:
    """The ops that ran, and a summary of each value that they saved and of each result.

    The CPU repeats bit for bit. A GPU's atomics may round differently and looking would mean waiting, so
    its totals are compared within a tolerance, on the device.
    """

    def __init__(self, result: Any, saving: list[Node]) -> None:
        saved = [node.saved for node in saving if isinstance(node.saved, dict)]
        values = [*(y._array for y in tensors_in(result)), *(d[k] for d in saved for k in sorted(d, key=str))]
        self.exact: list[Any] = [(node.op.name, node.shape) for node in saving]
        self.exact += [repr(x) for x in values if isinstance(x, SCALARS)]
        self.exact += [x.shape if is_gpu_array(x) else _checksum(x) for x in values if is_array(x)]
        self.totals = [_totals(x) for x in values if is_gpu_array(x)]

    def matches(self, other: Fingerprint) -> bool:
        """A difference on a GPU is not part of the answer: it raises at the next read."""
        if self.exact != other.exact:
            return False
        for (total, size), (other_total, _) in zip(self.totals, other.totals, strict=True):
            with activate(device_of(total)):
                flag_fault(abs(total - other_total) > 1e-4 * size, BAD_REPLAY)
        return True
