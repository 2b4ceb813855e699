"""Saving weights and training state as safetensors files. docs/saving.md specifies the format."""

from __future__ import annotations

import os
import pathlib
from typing import Any

from minigrad._base.atomic_files import Path, replacing
from minigrad._base.devices import Device, DeviceLike, as_device
from minigrad._core.tensor import wrap
from minigrad._serialization import _container, _folders, _torch_files, _tree

__all__ = ["load", "save"]

VERSION = 2
_VERSION_KEY, _TREE_KEY, _CHECKSUM_KEY = "minigrad.version", "minigrad.tree", "minigrad.checksum"


def _name(call: str, path: Path) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"{call}: path must be the name of a file, got {type(path).__name__}")
    return os.fsdecode(path)


def save(state: Any, path: Path) -> None:
    """Write tensors, arrays and plain data, in nested dicts, lists and tuples, to a safetensors file.

    Whatever happens, `path` holds either all of its old contents or all of the new.
    """
    name = _name("save(state, path)", path)
    tree, arrays = _tree.encode(state)
    metadata = {_VERSION_KEY: str(VERSION), _TREE_KEY: tree, _CHECKSUM_KEY: _container.checksum(tree, arrays)}
    header, ordered = _container.lay_out(arrays, metadata)
    with replacing(name) as file:
        _container.write(file, header, ordered)
        # A file that cannot be opened must not replace one that can.
        if _container.checksum(tree, arrays) != metadata[_CHECKSUM_KEY]:
            raise RuntimeError("save: a tensor changed while it was being written; save a copy of it")


def load(path: Path, device: DeviceLike = None) -> Any:
    """What `save` or `torch.save` wrote, or any safetensors file as a dict. It goes to `device`, or the CPU.

    `path` may also be a Hugging Face model's folder, or the index of its shards. A file cannot run code: of
    PyTorch's pickles, only tensors and plain containers are read.
    """
    name, destination = _name("load(path)", path), as_device(device)
    source = _folders.weights_in(pathlib.Path(name)) if os.path.isdir(name) else pathlib.Path(name)
    if _folders.is_index(source):
        return _folders.read_shards(source, lambda shard: _load_file(shard, destination))
    return _load_file(source, destination)


def _load_file(name: pathlib.Path, destination: Device) -> Any:
    try:
        with name.open("rb") as source:
            if _torch_files.recognizes(source.peek(32)[:32]):
                return _torch_files.Reader(source, destination).read()
        with _container.opened(str(name)) as file:
            metadata = file.metadata() or {}
            ours = _VERSION_KEY in metadata or _TREE_KEY in metadata
            if ours:
                _check_version(metadata.get(_VERSION_KEY, ""))
            arrays = _container.read(file)
        if ours:
            tree, expected = metadata.get(_TREE_KEY, ""), metadata.get(_CHECKSUM_KEY)
            checked = expected is not None or metadata[_VERSION_KEY] != "1"
            if checked and _container.checksum(tree, arrays) != expected:
                raise ValueError("the file is damaged: its checksum does not match; use another copy of it")
            return _tree.decode(tree, arrays, destination)
        return {key: wrap(array).to(destination) for key, array in arrays.items()}
    except ValueError as error:
        raise ValueError(f"load: {name}: {error}") from None


def _check_version(version: str) -> None:
    if not (version.isdecimal() and len(version) < 10 and int(version) > 0):
        raise ValueError(f"the file is damaged: its format version is {version[:20]!r}")
    if int(version) > VERSION:
        raise ValueError(
            f"it has format version {version}, and this minigrad reads up to {VERSION}; upgrade minigrad"
        )
