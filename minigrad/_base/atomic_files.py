"""Replacing a file so that a crash leaves either the old one or the new."""

from __future__ import annotations

import errno
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, TypeAlias

if sys.platform != "win32":
    import fcntl

Path: TypeAlias = str | os.PathLike[str]

_DRAFT = re.compile(r"\.minigrad-[0-9a-f]{16}\.tmp")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A draft that takes the place of `path` if the block succeeds. Links and permissions stay."""
    old = None
    with suppress(FileNotFoundError):
        old = os.stat(path)
    if old is not None and not stat.S_ISREG(old.st_mode):
        with open(path, "wb") as stream:  # a device or a pipe must not be renamed over
            yield stream
        return
    if old is not None and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "the file is read-only", os.fspath(path))
    if os.fspath(path).endswith(os.sep):
        raise IsADirectoryError(errno.EISDIR, "expected the name of a file", os.fspath(path))
    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    _sweep(folder)
    draft, file = _new_draft(folder, 0o666 if old is None else 0o600)
    try:
        with file:
            if old is not None:
                _inherit(draft, old)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":
                file.close()  # an open file cannot be renamed there
            os.replace(draft, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise
    _sync_folder(folder)


def _new_draft(folder: str, mode: int) -> tuple[str, BinaryIO]:
    """A fresh file, locked for as long as its writer lives."""
    while True:
        draft = os.path.join(folder, f".minigrad-{os.urandom(8).hex()}.tmp")
        try:
            file = open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode))  # noqa: SIM115
        except OSError as error:
            raise OSError(error.errno, f"cannot write in this folder ({error.strerror})", folder) from None
        if sys.platform != "win32":
            with suppress(OSError):  # where there are no locks, nothing is swept either
                fcntl.flock(file, fcntl.LOCK_EX)
        if os.path.exists(draft):  # another writer may have swept it before the lock
            return draft, file
        file.close()


def _sweep(folder: str) -> None:
    """Remove the drafts of writers that were killed."""
    with suppress(OSError):
        for name in filter(_DRAFT.fullmatch, os.listdir(folder)):
            draft = os.path.join(folder, name)
            with suppress(OSError):
                if sys.platform == "win32":
                    os.unlink(draft)  # fails while it is open
                else:
                    with open(draft, "r+b") as file:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        os.unlink(draft)


def _inherit(draft: str, old: os.stat_result) -> None:
    """As much of the old file's ownership and mode as this user and file system allow."""
    if sys.platform != "win32":
        for owners in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):
                os.chown(draft, *owners)
    with suppress(OSError):
        os.chmod(draft, stat.S_IMODE(old.st_mode))


def _sync_folder(folder: str) -> None:
    """Make a rename survive a power cut, on the systems that can."""
    try:
        handle = os.open(folder, os.O_RDONLY)
    except PermissionError:
        return
    try:
        os.fsync(handle)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(handle)
