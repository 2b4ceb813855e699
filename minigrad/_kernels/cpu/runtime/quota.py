"""A container's CPU quota. Threads beyond it only get the whole process throttled."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterator


def _read(*path: str) -> str:
    with open(os.path.join(*path), "rb") as file:  # pathlib is slow to import
        return os.fsdecode(file.read())


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)


def _groups(process: str) -> Iterator[tuple[str, str]]:
    """The file system and folder of this process's cgroup, and of each above it that is mounted."""
    paths = {}
    for line in _read(process, "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = path
    for line in _read(process, "mountinfo").splitlines():
        mount, _, source = (part.split(" ") for part in line.partition(" - "))
        system, options = source[0], source[-1].split(",")
        if system in paths and (system == "cgroup2" or "cpu" in options):
            # A container may have only its own part of the tree mounted.
            top, own = (path.rstrip("/").split("/") for path in (_unescape(mount[3]), paths[system]))
            if own[: len(top)] == top and ".." not in own[len(top) :]:
                for depth in range(len(top), len(own) + 1):
                    yield system, os.path.join(_unescape(mount[4]), *own[len(top) : depth])


def _limit(system: str, folder: str) -> int | None:
    files = ["cpu.max"] if system == "cgroup2" else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
    try:
        quota, period = (int(word) for name in files for word in _read(folder, name).split())
    except (OSError, ValueError):  # the controller is off here, or the quota is "max"
        return None
    return -(-quota // period) if quota > 0 and period > 0 else None


@functools.cache
def cpus(process: str = "/proc/self") -> int | None:
    """The tightest quota of the cgroups that hold this process, rounded up to whole CPUs, if there is one."""
    with contextlib.suppress(OSError, ValueError):  # not Linux
        return min(filter(None, (_limit(*group) for group in _groups(process))), default=None)
    return None
