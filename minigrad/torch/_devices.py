"""Where a tensor is and how it is laid out, under PyTorch's names."""

from __future__ import annotations

import enum
import re
from contextvars import ContextVar
from typing import Any, Self

from minigrad._base.devices import CPU, Device, as_device
from minigrad.torch._missing import unsupported

# Programs name the others in order to compare against them.
_TYPES = ("cpu", "cuda", "mps", "xpu", "meta", "xla", "hpu", "mtia")


class device:
    """The CPU or a GPU. In a `with` block it is where new tensors are made."""

    __slots__ = ("index", "type")
    type: str
    index: int | None

    def __init__(self, type: Any, index: int | None = None) -> None:
        name = f"cuda:{type}" if isinstance(type, int) else str(type)
        match = re.fullmatch(r"([a-z]+)(?::(\d+))?", name if index is None else f"{name}:{index}")
        if match is None or match[1] not in _TYPES:
            raise RuntimeError(f'device: expected "cpu", "cuda" or "cuda:N", got {type!r}')
        self.type, self.index = match[1], match[2] and int(match[2])  # type: ignore[assignment]

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}{'' if self.index is None else f', index={self.index}'})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and (self.type, self.index) == (other.type, other.index)

    def __hash__(self) -> int:
        return hash((self.type, self.index))

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (str(self),)

    def __enter__(self) -> Self:
        _blocks.set((*_blocks.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _blocks.set(_blocks.get()[:-1])


_HOST = _default = device("cpu")
_blocks: ContextVar[tuple[device, ...]] = ContextVar("minigrad.torch.devices", default=())


def get_default_device() -> device:
    """Where new tensors are made."""
    return blocks[-1] if (blocks := _blocks.get()) else _default


def set_default_device(where: Any, /) -> None:
    """Choose where new tensors are made. None is the CPU."""
    global _default
    _default = _HOST if where is None else as_torch_device(native_device(where))


def as_torch_device(native: Device) -> device:
    return _HOST if native is CPU else device(native.type, native.index)


def native_device(where: Any) -> Device:
    """The native device that a `device=` argument means. None is the default one."""
    if isinstance(where, Device):
        return where
    where = get_default_device() if where is None else where if isinstance(where, device) else device(where)
    if where.type == "cpu":
        return CPU
    if where.type != "cuda":
        raise unsupported("device", f"the device {where.type!r}", 'use "cpu" or "cuda"')
    return as_device(str(where))


class _Named(enum.Enum):
    def __repr__(self) -> str:
        return f"torch.{self.name}"

    __str__ = __repr__


class layout(_Named):
    """How elements are stored. Programs compare against the last two, which no tensor here has."""

    strided, sparse_coo, sparse_csr, sparse_csc = range(4)


class memory_format(_Named):
    """The order of the axes in memory."""

    contiguous_format, preserve_format, channels_last, channels_last_3d = range(4)
