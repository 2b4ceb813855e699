"""Reading files that may be compressed, damaged or far larger than they look."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from minigrad._base.atomic_files import Path

MAX_BYTES = 2**30
CHUNK = 2**20
_MAX_LAYERS = 3


def require_within(path: object, size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise ValueError(f"{path} unpacks to more than the limit of {max_bytes:,} bytes; max_bytes raises it")


class _Limited(io.RawIOBase):
    def __init__(self, source: Any, path: Path, max_bytes: int) -> None:
        self.source, self.path, self.max_bytes, self.count = source, path, max_bytes, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self.source.readinto(buffer)
        self.count += count
        require_within(self.path, self.count, self.max_bytes)
        return count


@contextmanager
def unpacked(path: Path, max_bytes: int) -> Iterator[Any]:
    """The contents of a file, gzipped or not whatever its name says, which raise beyond `max_bytes`."""
    import gzip
    import zlib

    with open(path, "rb") as file:
        try:
            stream = io.BufferedReader(_Limited(file, path, max_bytes))
            for _ in range(_MAX_LAYERS):  # some servers gzip the gzip
                if stream.peek(2).startswith(b"\x1f\x8b"):
                    stream = io.BufferedReader(_Limited(gzip.GzipFile(fileobj=stream), path, max_bytes))
            yield stream
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ValueError(f"{path} is a damaged gzip file ({error}); download it again") from None


def read_up_to(stream: Any, size: int) -> bytearray:
    """Memory grows with what is really there, not with what a header claims."""
    data = bytearray()
    while chunk := stream.read(min(CHUNK, size - len(data))):
        data += chunk
    return data
