"""Indexing as CuPy does it: index arrays wrap around, masks wait for the GPU, repeated writes race."""

import numpy as np

from tests.emulator.standin.array import ndarray, operand, view_of, wrap
from tests.emulator.standin.device import counts, require_current, synchronize

_BASIC = frozenset({int, slice, type(None), type(...)})


def getitem(self, index):
    entries, advanced = _resolve(self, index)
    if not advanced:
        return view_of(self, self._host[entries])
    counts["launch"] += 1
    return wrap(np.asarray(operand(self)[entries], order="C"))


def setitem(self, index, value):
    entries, advanced = _resolve(self, index)
    if not advanced and not isinstance(value, ndarray):
        view_of(self, self._host[entries]).fill(value)
        return
    host, value = operand(self), _scattered(value, self.dtype)
    counts["launch"] += 1
    with np.errstate(all="ignore"):
        if not advanced:
            host[entries] = value
            return
        # Which of several writes to one element lands is undefined. NumPy keeps the last, so keep the first.
        targets = np.arange(host.size).reshape(host.shape)[entries]
        values = np.empty(np.shape(targets), host.dtype)
        values[...] = value
        host.flat[targets.ravel()[::-1]] = values.ravel()[::-1]


def scatter(ufunc, target, index, value):
    """`ufunc.at`."""
    entries, advanced = _resolve(target, index)
    host = operand(target)
    counts["launch"] += 1
    with np.errstate(all="ignore"):
        if not advanced:
            ufunc(host[entries], operand(value), out=host[entries])
        else:
            ufunc.at(host, entries, _scattered(value, host.dtype).astype(host.dtype))


def wrapped(indices, length):
    """Out-of-range entries of an index array raise nothing on a GPU."""
    if indices.dtype.kind not in "iu" or length == 0:
        return indices
    return np.asarray(indices.astype(np.int64) % length)


def _scattered(value, dtype):
    if isinstance(value, ndarray):
        return operand(value)
    counts["upload"] += 1
    return np.asarray(value, dtype)


def _resolve(array, index):
    """The NumPy index that does what CuPy would, and whether it holds any array."""
    entries = index if isinstance(index, tuple) else (index,)
    advanced = False
    if not _BASIC.issuperset(map(type, entries)):
        entries = tuple(map(_host_entry, entries))
        advanced = any(isinstance(entry, np.ndarray) for entry in entries)
    if advanced:
        require_current(array._device)
        entries = tuple(_wrap_entries(entries, array.shape))
    # A trailing ellipsis makes `a[i, j]` a 0-d view and not a scalar.
    return (entries if any(entry is ... for entry in entries) else (*entries, ...)), advanced


def _host_entry(entry):
    if isinstance(entry, ndarray):
        entry = operand(entry)
    elif isinstance(entry, list | tuple | range | np.ndarray | bool | np.bool_):
        entry = np.asarray(entry)
        if entry.ndim == 0 and entry.dtype.kind in "iu":
            return int(entry)
        counts["upload"] += 1
        if entry.size == 0 and entry.dtype.kind == "f":
            entry = entry.astype(np.int64)
    elif type(entry) in _BASIC or isinstance(entry, np.integer):
        return entry
    else:
        raise IndexError(f"arrays used as indices must be of integer or boolean type (actual: {type(entry)})")
    if entry.dtype == bool:
        synchronize()  # the result's size depends on the data
    return entry


def _wrap_entries(entries, shape):
    widths = [_axes_taken(entry) for entry in entries]
    axis = 0
    for entry, width in zip(entries, widths, strict=True):
        yield wrapped(entry, shape[axis]) if isinstance(entry, np.ndarray) and axis < len(shape) else entry
        axis += max(len(shape) - sum(widths), 0) if entry is ... else width


def _axes_taken(entry):
    if entry is None or entry is ...:
        return 0
    return entry.ndim if isinstance(entry, np.ndarray) and entry.dtype == bool else 1
