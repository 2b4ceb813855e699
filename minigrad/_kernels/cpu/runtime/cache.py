"""The disk cache of compiled kernels: Numba's, with a checksum, so that a damaged file is compiled again."""

from __future__ import annotations

import contextlib
import hashlib
import pickle
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize

_DIGEST_BYTES = hashlib.sha256().digest_size


class _CheckedFiles:
    """In place of Numba's index and data files, one file for each key: a digest, and then the pickle.

    A torn write fails the check too, so processes need no lock.
    """

    def __init__(self, folder: str, name: str, source_stamp: object) -> None:
        self.folder, self.name, self.source_stamp = folder, name, source_stamp

    def _path(self, key: object) -> Path:
        return Path(self.folder, f"{self.name}.{hashlib.sha256(repr(key).encode()).hexdigest()[:8]}.nbc")

    def _digest(self, key: object, payload: bytes) -> bytes:
        """It also covers what the code was made from, so a stale or misplaced file counts as damaged."""
        origin = (numba.__version__, self.name, self.source_stamp, key)
        return hashlib.sha256(repr(origin).encode() + payload).digest()

    def load(self, key: object) -> Any:
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        digest, payload = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        return pickle.loads(payload) if digest == self._digest(key, payload) else None

    def save(self, key: object, code: Any) -> None:
        path, payload = self._path(key), serialize.dumps(code)
        path.unlink(missing_ok=True)  # it may be unreadable, or another user's
        path.write_bytes(self._digest(key, payload) + payload)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs only a later run's time
            super().save_overload(sig, data)


def enable(dispatcher: Any) -> None:
    """Cache what `dispatcher` compiles, if the install or the user's cache folder is writable."""
    with contextlib.suppress(RuntimeError, OSError):
        dispatcher._cache = _Cache(dispatcher.py_func)
