"""Downloading weights, into the folder in which PyTorch keeps them."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from minigrad.torch._missing import module_getattr
from minigrad.torch.serialization import load as _load

__all__ = ["download_url_to_file", "get_dir", "load_state_dict_from_url", "set_dir"]
__getattr__ = module_getattr(__name__)

HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")
_folder: str | None = None


def _get_torch_home() -> str:
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    return str(Path(os.environ.get("TORCH_HOME") or Path(cache, "torch")).expanduser())


def get_dir() -> str:
    return _folder or str(Path(_get_torch_home(), "hub"))


def set_dir(d: Any) -> None:
    global _folder
    _folder = str(Path(d).expanduser())


def download_url_to_file(url: str, dst: Any, hash_prefix: str | None = None, progress: bool = True) -> None:
    """`dst` appears only once it is whole, and its SHA-256 starts with `hash_prefix`."""
    from urllib.request import urlopen

    target = Path(dst).expanduser()
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        with urlopen(url) as source, (partial := Path(folder, target.name)).open("w+b") as file:
            shutil.copyfileobj(source, file)
            if getattr(source, "length", 0):
                raise RuntimeError(f"download_url_to_file: {url} ended {source.length:,} bytes early")
            file.seek(0)
            if hash_prefix and not (digest := hashlib.file_digest(file, "sha256").hexdigest()).startswith(
                hash_prefix
            ):
                raise RuntimeError(f"download_url_to_file: {url} has the hash {digest}, not {hash_prefix}")
        partial.replace(target)


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = False,
) -> Any:
    path = Path(model_dir or Path(get_dir(), "checkpoints"), file_name or Path(urlparse(url).path).name)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        named = HASH_REGEX.search(path.name) if check_hash else None
        download_url_to_file(url, path, named[1] if named else None)
    return _load(path, map_location, weights_only=weights_only)
