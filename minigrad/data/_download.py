"""Downloads that are checked before they are kept, and kept for next time."""

from __future__ import annotations

import pathlib
from collections.abc import Sequence
from typing import Any

from minigrad._base.atomic_files import replacing
from minigrad.data._streams import CHUNK

MAX_DOWNLOAD = 2**28
TIMEOUT = 30  # seconds of silence


def fetch(path: pathlib.Path, mirrors: Sequence[str], checksum: str) -> pathlib.Path:
    """`path`, downloaded from the first of `mirrors` that has it unless it matches "algorithm:digest" now."""
    import hashlib
    import http.client

    algorithm, expected = checksum.split(":")

    def new_hash() -> Any:
        return hashlib.new(algorithm, usedforsecurity=False)

    if path.is_file():
        with path.open("rb") as file:
            if hashlib.file_digest(file, new_hash).hexdigest() == expected:
                return path
    path.parent.mkdir(parents=True, exist_ok=True)
    failures = []
    for mirror in mirrors:
        try:
            _download(mirror + path.name, path, new_hash(), expected)
            return path
        except (OSError, ValueError, http.client.HTTPException) as error:
            failures.append(f"\n  {mirror}{path.name}: {error}")
    raise RuntimeError(f"could not download {path.name}; put a copy in {path.parent}{''.join(failures)}")


def _download(url: str, path: pathlib.Path, digest: Any, expected: str) -> None:
    import urllib.error
    import urllib.request

    from tqdm import tqdm

    try:
        response = urllib.request.urlopen(url, timeout=TIMEOUT)
    except urllib.error.HTTPError as error:
        error.close()
        raise
    bar = tqdm(desc=path.name, total=response.length, unit="B", unit_scale=True, disable=None)
    with response, bar, replacing(path) as file:
        size = 0
        while chunk := response.read(CHUNK):
            if (size := size + len(chunk)) > MAX_DOWNLOAD:
                raise ValueError(f"it is larger than the limit of {MAX_DOWNLOAD:,} bytes")
            digest.update(chunk)
            file.write(chunk)
            bar.update(len(chunk))
        if digest.hexdigest() != expected:
            raise ValueError(f"its {size:,} bytes have checksum {digest.hexdigest()}, not {expected}")
