"""The files that `torch.save` writes: a pickle whose tensors are views of storages, which lie beside it.

Since 1.6 that is a zip archive. Before, it was five pickles, and then each storage after its length.
"""

from __future__ import annotations

import copy
import io
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from minigrad._base.devices import CPU, Device, move
from minigrad._base.dtypes import Array, DType, Shape, bfloat16
from minigrad._core.tensor import wrap
from minigrad._serialization import _pickles

MAX_PICKLE = 100_000_000  # bytes
# Views and compression let a small file describe large tensors. Their limit is a multiple of its size.
MAX_GROWTH, SPARE_BYTES = 16, 1 << 28

_OLD_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_STORAGES = {
    "Bool": "bool", "Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32", "Long": "int64",
    "Half": "float16", "BFloat16": "bfloat16", "Float": "float32", "Double": "float64",
    "ComplexFloat": "complex64", "ComplexDouble": "complex128",
}  # fmt: skip
DTYPES = (*_STORAGES.values(), "uint16", "uint32", "uint64")
# What a pickle or an archive that makes no sense leads to.
_DAMAGE = (
    TypeError,
    LookupError,
    AttributeError,
    OverflowError,
    EOFError,
    RuntimeError,
    BadZipFile,
    zlib.error,
)


def recognizes(start: bytes) -> bool:
    """Whether a file with these first 32 bytes may be PyTorch's. A safetensors header starts at the ninth."""
    return (start.startswith(b"PK\x03\x04") and start[8:9] != b"{") or (
        start[:1] == b"\x80" and _OLD_MAGIC in start
    )


def _dtype(name: Any) -> DType:
    if str(name).removeprefix("torch.") not in DTYPES:
        raise TypeError("not a dtype")
    name = str(name).removeprefix("torch.")
    return np.dtype(bfloat16() if name == "bfloat16" else name)


@dataclass
class _Storage:
    key: str
    dtype: DType
    size: int  # in bytes
    location: str


class Reader:
    """One file. A subclass may make other tensors, and give other values for `names`."""

    set_state: Any = None

    def __init__(self, file: IO[bytes], device: Device = CPU) -> None:
        self.file, self.device, self.start = file, device, file.tell()
        self.limit = self.left = MAX_GROWTH * file.seek(0, io.SEEK_END) + SPARE_BYTES
        self.storages: dict[str, _Storage] = {}
        self.contents: dict[str, Array] = {}
        self.views: dict[tuple[Any, ...], Any] = {}
        self.unclaimed: set[str] = set()
        self.fetch: Callable[[_Storage], IO[bytes]] | None = None
        self.big_endian = False
        self.names: dict[str, Any] = {
            **_pickles.PLAIN,
            **{f"torch{cuda}.{k}Storage": x for k, x in _STORAGES.items() for cuda in ("", ".cuda")},
            **{f"torch.{name}": name for name in DTYPES},
            "torch.storage.UntypedStorage": "uint8",
            "torch.Size": lambda sizes: tuple(map(int.__index__, sizes)),
            "torch.device": lambda kind, index=None: (
                str.strip(kind) + ("" if index is None else f":{index:d}")
            ),
            "torch._utils._rebuild_tensor": self._view,
            "torch._utils._rebuild_tensor_v2": self._view,
            "torch._utils._rebuild_tensor_v3": lambda *args: self._view(*args[:6], *args[7:], dtype=args[6]),
            "torch._utils._rebuild_parameter": lambda x, tracked, _: self.parameter(x, tracked),
            "torch._utils._rebuild_parameter_with_state": lambda x, tracked, *_: self.parameter(x, tracked),
        }

    def tensor(self, values: Array, requires_grad: bool) -> Any:
        return wrap(move(values, self.device))

    def parameter(self, tensor: Any, requires_grad: bool) -> Any:
        return tensor

    def read(self) -> Any:
        """The saved object. Every complaint about the contents is a ValueError."""
        self.file.seek(self.start)
        try:
            zipped = self.file.read(2) == b"PK"
            state = self._read_archive() if zipped else self._read_old()
        except _DAMAGE as error:
            raise ValueError(f"the file is damaged or truncated ({str(error)[:200]})") from None
        _pickles.check_nesting(state, (_pickles.Global, _Storage))
        return state

    def _read_archive(self) -> Any:
        with ZipFile(self.file) as archive:
            entries = {entry.filename: entry for entry in archive.infolist()}
            roots = [
                name.removesuffix("data.pkl") for name in entries if name.rpartition("/")[2] == "data.pkl"
            ]
            if len(roots) != 1:
                raise ValueError("this is a zip archive, such as a .npz, but not one that torch.save wrote")
            (root,) = roots
            if f"{root}constants.pkl" in entries:
                raise ValueError("this is a TorchScript program; save its state_dict() with torch.save")
            if (size := entries[f"{root}data.pkl"].file_size) > MAX_PICKLE:
                raise ValueError(f"its pickle takes {size:,} bytes, and the limit is {MAX_PICKLE:,}")
            if f"{root}byteorder" in entries:
                self.big_endian = archive.open(f"{root}byteorder").read(3) == b"big"
            self.fetch = lambda storage: archive.open(f"{root}data/{storage.key}")
            return _pickles.read(
                io.BytesIO(archive.open(f"{root}data.pkl").read(size)),
                self.names,
                self._storage,
                self.set_state,
            )

    def _read_old(self) -> Any:
        """The storages' places are known only after the pickle, so it is read once without them."""
        self.file.seek(self.start)
        head, places = io.BytesIO(self.file.read(MAX_PICKLE)), {}
        for _ in range(3):  # the magic number, the version and the machine
            _pickles.read(head, _pickles.PLAIN, self._storage)
        begin = head.tell()
        blind = copy.copy(self.names)
        blind.update({name: lambda *_: None for name in self.names if "._rebuild" in name})
        _pickles.read(head, blind, self._storage, self.set_state and (lambda *_: None))
        keys = _pickles.read(head, _pickles.PLAIN, self._storage)
        end = self.start + head.tell()
        for key in keys:
            places[str.strip(key)], end = end + 8, end + 8 + self.storages[key].size

        def fetch(storage: _Storage) -> IO[bytes]:
            self.file.seek(places[storage.key])
            return self.file

        self.fetch = fetch
        head.seek(begin)
        state = _pickles.read(head, self.names, self._storage, self.set_state)
        self.file.seek(end)
        return state

    def _spend(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise ValueError(
                f"its tensors would take more than the limit of {self.limit:,} bytes for its size"
            )

    def _storage(self, description: Any) -> _Storage:
        match description:
            case ("storage", str(dtype), str(key), str(where), int(count), *rest) if count >= 0 and not any(
                rest
            ):
                storage = _Storage(key, _dtype(dtype), count * _dtype(dtype).itemsize, where)
                return _Storage(key, storage.dtype, self.storages.setdefault(key, storage).size, where)
        raise ValueError("it stores something other than tensors, such as a whole module")

    def _bytes(self, storage: _Storage) -> Array:
        if storage.key not in self.contents:
            assert self.fetch is not None
            self._spend(storage.size)
            source, content = self.fetch(storage), np.empty(storage.size, np.uint8)
            for start in range(0, storage.size, 1 << 24):  # in pieces, so that no second copy is held
                piece = content[start : start + (1 << 24)]
                if len(found := source.read(len(piece))) < len(piece):
                    raise EOFError("a storage ends early")
                piece[:] = np.frombuffer(found, np.uint8)
            self.contents[storage.key] = content
            self.unclaimed.add(storage.key)
        return self.contents[storage.key]

    def _view(
        self, storage: _Storage, offset: int, shape: Shape, steps: Shape, tracked: bool = False,
        hooks: Any = None, flags: Any = None, *, dtype: Any = None,
    ) -> Any:  # fmt: skip
        """Equal views are one tensor, so weights stay tied. Any other sharing is undone by a copy."""
        dtype = storage.dtype if dtype is None else _dtype(dtype)
        conjugated, negated = (bool((flags or {}).get(name)) for name in ("conj", "neg"))
        numbers = tuple(map(int.__index__, (offset, *shape, *steps)))
        if min(numbers) < 0 or len(shape) != len(steps):
            raise TypeError("a tensor has a bad shape")
        key = storage.key, dtype, numbers, conjugated, negated
        if (size := math.prod(shape) * dtype.itemsize) and key in self.views:
            return self.views[key]
        if not size:
            return self.tensor(np.empty(shape, dtype), bool(tracked))
        if (
            offset + sum((n - 1) * step for n, step in zip(shape, steps, strict=True)) + 1
        ) * dtype.itemsize > storage.size:
            raise TypeError("a tensor reaches past its storage")
        strides = [step * dtype.itemsize * (n > 1) for n, step in zip(shape, steps, strict=True)]
        values: Array = np.ndarray(shape, dtype, self._bytes(storage), offset * dtype.itemsize, strides)
        dense = values.transpose(np.argsort(strides)[::-1]).flags.c_contiguous and size == storage.size
        if dense and storage.key in self.unclaimed:
            self.unclaimed.remove(storage.key)
        else:
            self._spend(size)
            values = values.copy(order="K")
        values = values.byteswap() if self.big_endian else values
        values = np.asarray(values.view(np.uint8) != 0) if dtype.kind == "b" else values
        values = np.asarray(np.conjugate(values)) if conjugated else values
        self.views[key] = self.tensor(np.asarray(-values) if negated else values, bool(tracked))
        return self.views[key]
