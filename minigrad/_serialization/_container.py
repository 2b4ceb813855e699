"""The safetensors container: named arrays behind a JSON header.

The library checks and reads files. Writing is done here, one array at a time into an open file, because the
library needs every array on the host at once.
"""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from minigrad._base.devices import to_host
from minigrad._base.dtypes import Array, bfloat16
from minigrad._base.interrupts import uninterrupted

MAX_HEADER = 100_000_000  # bytes, as in the safetensors specification
METADATA = "__metadata__"
CODES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "complex64": "C64",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"{kind[0].upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}

_LOOKALIKES = {
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a pickle that torch.save did not write",
    (b"version https://git-lfs",): "a Git LFS pointer; fetch the real file with `git lfs pull`",
    (b"<!", b"<html", b"<HTML", b"<?xml", b"<head"): "an HTML or XML page; the download probably failed",
    (b"\x93NUMPY",): "a .npy file; read it with numpy.load",
    (b"\x89HDF",): "an HDF5 file",
    (b"\x1f\x8b",): "gzipped; unpack it first",
}


def lay_out(arrays: dict[str, Array], metadata: dict[str, str]) -> tuple[bytes, list[Array]]:
    """A file's header, and the arrays in the order that it promises."""
    entries: dict[str, Any] = {METADATA: metadata}
    names, end = sorted(arrays, key=lambda name: -arrays[name].dtype.itemsize), 0  # which aligns them all
    for name in names:
        array = arrays[name]
        start, end = end, end + array.nbytes
        entries[name] = {"dtype": CODES[array.dtype.name], "shape": array.shape, "data_offsets": [start, end]}
    header = json.dumps(entries, separators=(",", ":"), ensure_ascii=False).encode()
    header += b" " * (-len(header) % 8)
    if len(header) > MAX_HEADER:
        raise ValueError(
            f"save: the names and plain data take {len(header):,} bytes, and the limit is {MAX_HEADER:,}; "
            "store long lists as arrays"
        )
    return header, [arrays[name] for name in names]


def write(file: BinaryIO, header: bytes, arrays: list[Array]) -> None:
    file.write(len(header).to_bytes(8, "little") + header)
    for array in arrays:
        file.write(_stored(array))


def _stored(array: Array) -> Any:
    """The bytes that a file holds for `array`."""
    values = np.ascontiguousarray(to_host(array)).reshape(-1)
    if values.dtype.str.startswith(">"):
        values = values.byteswap()
    return values.view(np.uint8).data


def checksum(text: str, arrays: dict[str, Array]) -> str:
    """A sum of CRC-32s, so that the order in which a writer lays the arrays out does not matter."""
    total = zlib.crc32(text.encode())
    for name, array in arrays.items():
        label = " ".join([name, CODES[array.dtype.name], *map(str, array.shape)])
        total += zlib.crc32(_stored(array), zlib.crc32(label.encode()))
    return f"{total % 2**32:08x}"


def _check_start(path: str) -> None:
    """Raise, saying what the file is instead, unless it starts as a safetensors file does."""
    with open(path, "rb") as file:
        start, size = file.read(256), os.fstat(file.fileno()).st_size
    length = int.from_bytes(start[:8], "little")
    # A header's length can spell the first bytes of a pickle, so the lookalikes come second.
    if start[8:].lstrip()[:1] == b"{" and length <= MAX_HEADER:
        if 8 + length > size:
            raise ValueError(
                f"the file is truncated: it has {size:,} bytes, and its header alone takes {length:,}"
            )
        return
    for signatures, description in _LOOKALIKES.items():
        if start.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(signatures):
            raise ValueError(f"this is not a safetensors file. It is {description}")
    if size < 10:
        raise ValueError(f"the file is {'truncated' if size else 'empty'}: it has {size} bytes")
    problem = (
        f"claims {length:,} bytes, and the limit is {MAX_HEADER:,}" if length > MAX_HEADER else "is not JSON"
    )
    raise ValueError(f"the file is damaged or not safetensors: its header {problem}")


@contextmanager
def opened(path: str) -> Iterator[Any]:
    """The library's reader, with every complaint about the contents as a ValueError."""
    with uninterrupted():
        import safetensors

    _check_start(path)
    try:
        # A mapped file would sit in memory beside the arrays that are copied from it.
        with safetensors.safe_open(path, "np", backend="pread") as file:
            yield file
    except safetensors.SafetensorError as error:
        raise ValueError(f"the file is damaged or truncated ({str(error)[:300]})") from None


def read(file: Any) -> dict[str, Array]:
    names = file.offset_keys()
    for name in names:
        if (code := file.get_slice(name).get_dtype()) not in CODES.values():
            raise ValueError(f"{name!r} has dtype {code}, which minigrad lacks")
        if code == "BF16":
            bfloat16()  # the library asks NumPy for it by name
    return {name: file.get_tensor(name) for name in names}
