"""Builds shared libraries with g++, into a cache that is keyed by content and so serves every checkout."""

import functools
import hashlib
import os
import subprocess
import tempfile
from pathlib import Path


class CompileException(Exception):
    pass


def cache():
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "minigrad/emulator"


def shared_library(code, arguments, folder=None):
    """The path of what g++ builds in `folder`, whose C++ files it may read, with `code` as its input."""
    key = hashlib.sha256(repr((code, arguments, _toolchain(folder))).encode()).hexdigest()[:24]
    library = cache() / f"{key}.so"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        # Built aside and then renamed, so that parallel test runs never load half a file.
        with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
            command = ["g++", "-shared", "-fPIC", *arguments, "-o", f"{scratch}/built.so"]
            result = subprocess.run(
                command, input=code, cwd=folder, capture_output=True, text=True, check=False
            )
            if result.returncode:
                raise CompileException(result.stderr)
            os.replace(f"{scratch}/built.so", library)
    return str(library)


@functools.cache
def _toolchain(folder):
    """Everything besides its own source that a library depends on."""
    version = subprocess.run(["g++", "-v"], capture_output=True, check=True).stderr
    files = sorted([*folder.rglob("*.h"), *folder.rglob("*.cpp")]) if folder else []
    return hashlib.sha256(version + b"".join(file.read_bytes() for file in files)).hexdigest()
