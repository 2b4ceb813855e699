"""Model folders as Hugging Face lays them out: one file of weights, or shards and their index."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any

_USUAL = ("model.safetensors", "model.safetensors.index.json")
_PYTORCHS = ("pytorch_model.bin", "pytorch_model.bin.index.json")
_SHARD = re.compile(r".*-\d+-of-\d+\b.*safetensors")


def weights_in(folder: Path) -> Path:
    """The file of weights, or the index, that stands for `folder`."""
    names = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    found = (
        [name for name in names if name in _USUAL]
        or [name for name in names if name.endswith(".safetensors.index.json")]
        or [name for name in names if name.endswith(".safetensors")]
        or [name for name in names if name in _PYTORCHS]
    )
    if not found:
        raise FileNotFoundError(
            f"load: the folder {folder} has no safetensors file, nor a {_PYTORCHS[0]}; name the file to load"
        )
    if all(_SHARD.fullmatch(name) for name in found):
        raise FileNotFoundError(f"load: the folder {folder} has shards, but no {_USUAL[1]} to list them")
    if len(found) > 1:
        raise ValueError(f"load: {folder}: the weights could be any of {found[:8]}; name the file to load")
    return folder / found[0]


def is_index(path: Path) -> bool:
    """`save` accepts any name, so the name alone does not tell."""
    if path.suffix != ".json":
        return False
    with path.open("rb") as file:
        return b"\0" not in file.read(8)  # the length of a safetensors header has some


def read_shards(index: Path, read: Callable[[Path], Any]) -> dict[str, Any]:
    """One dict of what `read` finds in each shard."""
    try:
        places = _weight_map(index)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"load: {index}: this is not an index of shards: {error}") from None
    names = sorted(set(places.values()))
    for name in names:
        # Judged by name, and with either slash: the Hub's cache holds links to files in another folder.
        if (path := PureWindowsPath(name)).anchor or ".." in path.parts or not path.parts:
            raise ValueError(f"load: {index}: the shard {name!r} is not inside the index's folder")
    if missing := [name for name in names if not (index.parent / name).is_file()]:
        raise FileNotFoundError(
            f"load: {index}: {len(missing)} of its {len(names)} shards are missing: {missing[:8]}; "
            "download them to the same folder"
        )
    state: dict[str, Any] = {}
    homes: dict[str, str] = {}
    for name in names:
        if not isinstance(shard := read(index.parent / name), dict):
            raise ValueError(f"load: {index}: the shard {name} is not a dict of weights")
        for key in shard:
            if homes.setdefault(key, name) != name:
                raise ValueError(f"load: {index}: {key!r} is in both {homes[key]} and {name}")
        state |= shard
    for key, name in places.items():
        if homes.get(key) != name:
            raise ValueError(f"load: {index}: {name} lacks {key!r}; is it a shard of another model?")
    return state


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object. Parsers would let the last of two equal keys win."""
    if len(entries := dict(pairs)) < len(pairs):
        raise ValueError(f"it lists {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} twice")
    return entries


def _weight_map(index: Path) -> dict[str, str]:
    match json.loads(index.read_bytes(), object_pairs_hook=_unique):
        case {"weight_map": dict(places)} if places and all(isinstance(x, str) for x in places.values()):
            return places
    raise ValueError('it has no "weight_map" from weights to file names')
