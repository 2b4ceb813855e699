"""Machine code on disk: a file for each module, with a checksum, so that a damaged one is compiled again.

A torn write fails the check too, so processes need no lock.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path

import platformdirs

MOST_FILES = 4096
_DIGEST_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    return Path(os.environ.get("MINIGRAD_CACHE_DIR") or platformdirs.user_cache_dir("minigrad"), "kernels")


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def load(key: str) -> bytes | None:
    try:
        content = (folder() / f"{key}.mgo").read_bytes()
    except OSError:
        return None
    digest, code = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    return code if digest == _digest(key, code) else None


def save(key: str, code: bytes) -> None:
    with contextlib.suppress(OSError):  # a full or read-only disk costs only a later run's time
        path = folder() / f"{key}.mgo"
        _make_room(path.parent)
        path.unlink(missing_ok=True)  # it may be unreadable, or another user's
        path.write_bytes(_digest(key, code) + code)


def _make_room(place: Path) -> None:
    """Every shape of every compiled program is a file, so the older half goes when there are too many."""
    place.mkdir(parents=True, exist_ok=True)
    # The folder may be the user's choice, so only files named like ours are touched.
    if len(paths := list(place.glob("*.mgo"))) >= MOST_FILES:
        for path in sorted(paths, key=os.path.getmtime)[: MOST_FILES // 2]:
            path.unlink(missing_ok=True)
