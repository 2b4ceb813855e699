"""Nested state as JSON that refers to arrays by name.

Files outlive releases: what a node means must never change, and a new kind of node needs a new version.
"""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from minigrad._base.devices import Device, is_array, move
from minigrad._base.dtypes import Array
from minigrad._core.operands import is_masked
from minigrad._core.tensor import Tensor, raw, wrap
from minigrad._ops._conversion import from_torch
from minigrad._serialization import _wide
from minigrad._serialization._container import CODES, METADATA

MAX_DEPTH = 64
_TOO_DEEP = f"containers are nested deeper than the limit of {MAX_DEPTH}"

_PARTS = ("values", "indices", "indptr")

Keys = tuple[str | int, ...]


def encode(state: Any) -> tuple[str, dict[str, Array]]:
    """`state` as JSON text and the arrays that it names."""
    encoder = _Encoder()
    tree = encoder.node(state, ())
    return json.dumps(tree, separators=(",", ":"), allow_nan=False), encoder.arrays


def _place(keys: Keys) -> str:
    return "state" + "".join(f"[{key!r}]" for key in keys)


class _Encoder:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        # Each array's name, by identity. Holding the array keeps its id from being reused.
        self.seen: dict[int, tuple[str, Array]] = {}
        # PyTorch's state dicts hold a tied weight as two tensors over the same memory.
        self.foreign: dict[tuple[Any, ...], tuple[Array, Any]] = {}

    def node(self, value: Any, keys: Keys) -> Any:
        if isinstance(value, Tensor) and value.stype != "dense":
            parts = zip(_PARTS, (value._array.values, *value._array.structure), strict=False)
            nodes = [self.reference("array", part, (*keys, name)) for name, part in parts]
            return {value.stype: nodes, "shape": list(value.shape)}
        if isinstance(value, Tensor):
            return self.reference("tensor", raw(value), keys)
        if isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
            return self.reference("tensor", self.torch_array(value, keys), keys)
        if value is None or isinstance(value, bool | str):
            return value
        if isinstance(value, np.generic):
            return self.reference("scalar", np.asarray(value), keys)
        if is_array(value) and not is_masked(value):
            return self.reference("array", value, keys)
        if isinstance(value, int):
            return int(value) if abs(value) < 2**53 else {"int": hex(value)}
        if isinstance(value, float):
            return value if math.isfinite(value) else {"float": str(value)}
        if isinstance(value, complex):
            return {"complex": [repr(value.real), repr(value.imag)]}
        if not isinstance(value, Mapping | list | tuple):
            advice = "save its state_dict()" if hasattr(value, "state_dict") else "convert it to plain data"
            raise TypeError(
                f"save: {_place(keys)} is a {type(value).__name__}, and nothing is pickled; {advice}"
            )
        if len(keys) >= MAX_DEPTH:
            raise ValueError(f"save: {_TOO_DEEP}, from {_place(keys[:4])} on; does one contain itself?")
        if isinstance(value, Mapping):
            return {"dict": [self.entry(key, item, keys) for key, item in value.items()]}
        items = [self.node(item, (*keys, index)) for index, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}

    def torch_array(self, tensor: Any, keys: Keys) -> Array:
        try:
            view = tensor.shape, tensor.stride(), tensor.dtype, tensor.is_conj(), tensor.is_neg()
            if (place := (tensor.device, tensor.data_ptr(), *view)) not in self.foreign:
                self.foreign[place] = from_torch(tensor.cpu().resolve_conj().resolve_neg()), tensor
        except (RuntimeError, TypeError) as error:
            raise TypeError(
                f"save: {_place(keys)} is a PyTorch tensor that NumPy cannot hold ({error}); "
                "make it dense, and of an ordinary dtype"
            ) from None
        return self.foreign[place][0]

    def entry(self, key: Any, value: Any, keys: Keys) -> list[Any]:
        key = int(key) if isinstance(key, np.integer) else key
        if not isinstance(key, str | int):
            raise TypeError(f"save: keys must be strings or integers, but {_place(keys)} has {key!r}")
        return [self.node(key, keys), self.node(value, (*keys, key))]

    def reference(self, kind: str, array: Array, keys: Keys) -> dict[str, str]:
        wide = _wide.NAMES.get(array.dtype.char)
        if wide is None and array.dtype.name not in CODES:
            raise TypeError(f"save: {_place(keys)} must hold booleans or numbers, got dtype {array.dtype}")
        if id(array) not in self.seen:
            name = ".".join(map(str, keys)).encode(errors="replace").decode() if keys else kind
            while name in self.arrays or name == METADATA:
                name += "~"
            self.seen[id(array)] = name, array
            self.arrays[name] = _wide.split(array) if wide else array
        return {kind: self.seen[id(array)][0], **({"dtype": wide} if wide else {})}


def decode(text: str, arrays: dict[str, Array], device: Device) -> Any:
    """The inverse of `encode`, with tensors on `device`. Raises ValueError if the two do not fit."""
    decoder = _Decoder(arrays, device)
    try:
        state = decoder.value(json.loads(text), 0)
    except RecursionError:
        raise ValueError(f"the file is damaged: {_TOO_DEEP}") from None
    except ValueError as error:
        raise ValueError(f"the file is damaged: {error}") from None
    if unused := sorted(arrays.keys() - decoder.used):
        raise ValueError(f"the file is damaged: its tree has no place for {unused[:8]}")
    return state


class _Decoder:
    def __init__(self, arrays: dict[str, Array], device: Device) -> None:
        self.arrays, self.device = arrays, device
        self.made: dict[tuple[str, str, str | None], Any] = {}
        self.used: set[str] = set()

    def value(self, node: Any, depth: int) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case list() | {"tuple": _} | {"dict": _} if depth >= MAX_DEPTH:
                raise ValueError(_TOO_DEEP)
            case list():
                return [self.value(item, depth + 1) for item in node]
            case {"tuple": list(items)}:
                return tuple(self.value(items, depth))
            case {"dict": list(entries)}:
                return dict(self.entry(entry, depth + 1) for entry in entries)
            case {"int": str(digits)}:
                return int(digits, 16)
            case {"float": "inf" | "-inf" | "nan" as word}:
                return float(word)
            case {"complex": [str(real), str(imag)]}:
                return complex(float(real), float(imag))
            case {"csr": [_, _, _] as parts, "shape": list(shape)}:
                return self.sparse("csr_tensor", parts, shape)
            case {"row_sparse": [_, _] as parts, "shape": list(shape)}:
                return self.sparse("row_sparse_tensor", parts, shape)
        for kind in ("tensor", "array", "scalar"):
            if isinstance(node.get(kind), str) and node.get("dtype") in (None, *_wide.AXES):
                key = kind, node[kind], node.get("dtype")
                if key not in self.made:
                    self.made[key] = self.referent(*key)
                return self.made[key]
        raise ValueError(f"its tree has an unknown node with the keys {list(node)[:4]}")

    def sparse(self, constructor: str, parts: list[Any], shape: list[Any]) -> Any:
        from minigrad import sparse

        arrays = [self.value(part, MAX_DEPTH) for part in parts]
        try:
            return getattr(sparse, constructor)(*arrays, shape).to(self.device)
        except (TypeError, IndexError, OverflowError) as error:
            raise ValueError(error) from None

    def entry(self, entry: Any, depth: int) -> tuple[Any, Any]:
        if isinstance(entry, list) and len(entry) == 2:
            key, value = (self.value(node, depth) for node in entry)
            if isinstance(key, str | int):
                return key, value
        raise ValueError("its tree has a dict entry that is not a key and a value")

    def referent(self, kind: str, name: str, wide: str | None) -> Any:
        if name not in self.arrays:
            raise ValueError(f"its tree refers to {name[:100]!r}, which it lacks")
        # A tensor must own its memory, so an array that was saved beside it gets a copy.
        array = self.arrays[name].copy() if name in self.used else self.arrays[name]
        self.used.add(name)
        array = _wide.join(array, wide) if wide else array
        if kind == "tensor":
            return wrap(move(array, self.device))
        return array[()] if kind == "scalar" else array
