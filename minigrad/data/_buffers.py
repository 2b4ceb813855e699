"""Keeping samples and batches safe from a source that fills the same buffers again."""

from __future__ import annotations

import copy
import dataclasses
from collections import OrderedDict, UserDict, defaultdict, deque
from collections.abc import MutableSequence
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from minigrad._base.devices import is_array
from minigrad._core.tensor import Tensor, wrap
from minigrad.data._datasets import Dataset

_IMMUTABLE = frozenset(
    {bool, int, float, complex, str, bytes, type(None), *np.sctypeDict.values()} - {np.void}
)
_LARGE_BYTES = 2**13  # below this, a copy costs less than finding out whether one is needed
_LONG, _PROBED, _DEEPEST = 16, 1024, 2


class Snapshot:
    """Gives a value as it is now. With a list for `large`, such arrays are put there and not copied."""

    def __init__(self, large: list[Any] | None = None) -> None:
        self._large, self._arrays, self._depth = large, 0, 0

    def of(self, x: Any) -> Any:
        kind = type(x)
        if kind is tuple:
            return tuple([item if type(item) in _IMMUTABLE else self.of(item) for item in x])
        if kind is np.ndarray or (kind is Tensor and type(x._array) is np.ndarray and not x.requires_grad):
            self._arrays += 1
            array = x if kind is np.ndarray else x._array
            if self._large is not None and array.nbytes >= _LARGE_BYTES:
                self._large.append(x)
                return x
            return array.copy("K") if array is x else wrap(array.copy("K"))
        if kind is dict:
            return {key: self.of(item) for key, item in x.items()}
        if kind is list:  # a long one is taken to hold one kind of thing
            return x.copy() if len(x) > _LONG and _frozen(x[0]) and _frozen(x[-1]) else list(map(self.of, x))
        if kind in _IMMUTABLE or (kind is np.memmap and not x.flags.writeable):  # a copy would read all of it
            return x
        if isinstance(x, np.ndarray | Tensor | np.void) or (not isinstance(x, dict) and is_array(x)):
            self._arrays += 1
            return x.copy("K")
        if isinstance(x, tuple):
            return tuple.__new__(kind, self.of(tuple(x))) if hasattr(kind, "_fields") else x
        if kind is deque:
            return deque(map(self.of, x), x.maxlen)
        if isinstance(x, MutableSequence) and not isinstance(x, list) and all(map(_frozen, x)):
            return copy.copy(x)
        return self._object(x)

    def _object(self, x: Any) -> Any:
        """None of its class's code runs, which may forbid changes."""
        kind = type(x)
        base: Any = next(
            (b for b in (OrderedDict, dict, list, deque, SimpleNamespace) if isinstance(x, b)), None
        )
        record = base or dataclasses.is_dataclass(kind) or isinstance(x, UserDict)
        if not record and (callable(x) or isinstance(x, Dataset | ModuleType) or hasattr(kind, "__del__")):
            return x
        state: Any = object.__getstate__(x)
        attributes = {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else state or {}
        if attributes and self._depth == _DEEPEST:  # objects can form cycles, as the nodes of a tree do
            return x
        before, self._depth = self._arrays, self._depth + 1
        attributes = self.of(dict(attributes))
        self._depth -= 1
        if not record and self._arrays == before:
            return x
        try:
            clone = (base or object).__new__(kind)
        except TypeError:  # it is written in C
            return x
        if isinstance(x, dict):
            for key, item in base.items(x):
                base.__setitem__(clone, key, self.of(item))
            if isinstance(x, defaultdict):
                attributes["default_factory"] = x.default_factory
            if attributes and getattr(x, "__dict__", None) is x:
                attributes = {"__dict__": clone}
        elif isinstance(x, list | deque):
            base.extend(clone, map(self.of, x))
        for name, value in attributes.items():
            object.__setattr__(clone, name, value)
        return clone


def _frozen(x: Any) -> bool:
    return type(x) in _IMMUTABLE or (type(x) is tuple and all(map(_frozen, x)))


class Reader:
    """Reads an epoch's samples, and copies their large arrays only once the dataset has overwritten one.

    It watches those of each batch's first sample. If they change, the batch is read again.
    """

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._overwrites, self._begun = dataset, False, False

    def __call__(self, indices: list[Any]) -> list[Any]:
        if type(self._dataset) in (list, tuple):
            return [self._dataset[index] for index in indices]
        if len(indices) > 1 and not self._overwrites and (samples := self._uncopied(indices)):
            return samples
        snapshot = Snapshot().of
        return [snapshot(self._dataset[index]) for index in indices]

    def _uncopied(self, indices: list[Any]) -> list[Any] | None:
        large: list[Any] = []
        dataset, snapshot = self._dataset, Snapshot(large).of
        samples, watched = [snapshot(dataset[indices[0]])], large.copy()
        if not watched:  # so the later ones have to be copied
            snapshot = Snapshot().of
            return samples + [snapshot(dataset[index]) for index in indices[1:]]
        probes, whole = _contents(watched, _PROBED), None if self._begun else _contents(watched)
        self._begun, last = True, len(indices) - 1
        for number, index in enumerate(indices[1:], 1):
            large.clear()
            samples.append(snapshot(dataset[index]))
            suspect = number == last or any(
                map(np.may_share_memory, map(_array, large), map(_array, watched))
            )
            if (suspect and _contents(watched, _PROBED) != probes) or (
                whole and number in (1, last) and _contents(watched) != whole
            ):
                self._overwrites = True
                return None
        return samples


def _array(x: Any) -> Any:
    return x._array if type(x) is Tensor else x


def _contents(arrays: list[Any], most: int | None = None) -> list[bytes]:
    """The bytes of each array, or of about `most` evenly spaced elements."""
    return [(x.flat[:: x.size // most | 1] if most else x).tobytes() for x in map(_array, arrays)]
