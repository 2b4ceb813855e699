"""Numbers and text for TensorBoard, which need not be installed to write them."""

from __future__ import annotations

import os
import struct
import time
from pathlib import Path
from typing import Any, Self

from minigrad.torch._missing import COVERAGE, module_getattr

__all__ = ["SummaryWriter"]
__getattr__ = module_getattr(__name__)


def _varint(n: int) -> bytes:
    n %= 1 << 64
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + _varint(n >> 7)


def _field(number: int, value: int | bytes) -> bytes:
    """One field of a protocol buffer."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _with_checksum(data: bytes) -> bytes:
    """`data`, and its CRC-32C as a TFRecord masks it."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


class SummaryWriter:
    """Appends events to a file in `log_dir`, each at once, so the options about flushing change nothing."""

    def __init__(
        self,
        log_dir: Any = None,
        comment: str = "",
        *,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        self.log_dir = str(log_dir or Path("runs", time.strftime("%b%d_%H-%M-%S") + comment))
        Path(self.log_dir).mkdir(parents=True, exist_ok=True)
        name = f"events.out.tfevents.{int(time.time())}.{os.getpid()}.{id(self)}{filename_suffix}"
        self._path = Path(self.log_dir, name)
        self._write(_field(3, b"brain.Event:2"))

    def _write(self, what: bytes, step: Any = None, walltime: float | None = None) -> None:
        event = struct.pack("<Bd", 1 << 3 | 1, walltime or time.time()) + _field(2, int(step or 0)) + what
        with self._path.open("ab") as file:
            file.write(_with_checksum(struct.pack("<Q", len(event))) + _with_checksum(event))

    def _summarize(self, tag: str, value: bytes, step: Any, walltime: float | None) -> None:
        self._write(_field(5, _field(1, _field(1, tag.encode()) + value)), step, walltime)

    def add_scalar(
        self, tag: str, scalar_value: Any, global_step: Any = None, walltime: float | None = None
    ) -> None:
        number = float(scalar_value.item() if hasattr(scalar_value, "item") else scalar_value)
        number = number * float("inf") if abs(number) > 3.4e38 else number  # it is kept as a float32
        self._summarize(tag, struct.pack("<Bf", 2 << 3 | 5, number), global_step, walltime)

    def add_text(
        self, tag: str, text_string: str, global_step: Any = None, walltime: float | None = None
    ) -> None:
        tensor = (
            _field(1, 7) + _field(2, _field(2, _field(1, 1))) + _field(8, text_string.encode())
        )  # one string
        plugin = _field(9, _field(1, _field(1, b"text")))
        self._summarize(f"{tag}/text_summary", _field(8, tensor) + plugin, global_step, walltime)

    def flush(self) -> None:
        """Nothing is waiting."""

    close = flush

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"minigrad.torch's SummaryWriter has no {name!r}, only add_scalar and add_text. {COVERAGE}"
        )
