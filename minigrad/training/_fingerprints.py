"""Telling whether a run is being resumed on the data that it began with."""

from __future__ import annotations

import math
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from minigrad import random
from minigrad._base.devices import is_array, to_host
from minigrad._core.modes import GradMode
from minigrad._core.tensor import Tensor, raw
from minigrad.data import DataLoader, Subset, TensorDataset
from minigrad.data._datasets import is_stream
from minigrad.data._prefetch import wait_for_readers
from minigrad.data._random_state import seed_globals
from minigrad.data._vision import _Images

# More data than this is sampled at even steps: the items of a list, and the elements of an array.
_MOST_ITEMS, _MOST_ELEMENTS = 4096, 2**26
_CHUNK = 2**14
# Of a dataset that makes its samples, at least so many are read, and more for so long.
_FEWEST_SAMPLES, _SECONDS = 16, 0.2

Fingerprint = tuple[int, float]


def fingerprint(tree: Any) -> Fingerprint:
    """A CRC-32 of the shapes, integers and text; and a projection of the floats, which survives rounding."""
    crc, projection = 0, 0.0
    for number, leaf in enumerate(_leaves(tree), 1):
        if isinstance(leaf, Tensor):
            leaf = raw(leaf) if leaf.stype == "dense" else leaf._array.values
        elif isinstance(leaf, float | np.generic):
            leaf = np.asarray(leaf)
        if isinstance(leaf, int | str | bytes):
            crc = zlib.crc32(ascii(leaf).encode(), crc)
        elif is_array(leaf) and leaf.dtype.kind != "O":
            sample = leaf[:: math.ceil(leaf.size / _MOST_ELEMENTS)] if leaf.size > _MOST_ELEMENTS else leaf
            values = np.ascontiguousarray(to_host(sample)).reshape(-1)
            crc = zlib.crc32(str(leaf.shape).encode(), crc)
            if values.dtype.kind in "fc":
                projection += (2 + math.cos(number)) * _project(values.view(values.real.dtype))
            else:
                crc = zlib.crc32(values.view(np.uint8).data, crc)
    return crc, projection


def _leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, list | tuple | Mapping):
        for part in tree.values() if isinstance(tree, Mapping) else tree:
            yield from _leaves(part)
    else:
        yield tree


def _project(values: Any) -> float:
    """The direction of `values` along fixed irregular weights, plus the logarithm of their length."""
    weights, along, squares = np.cos(np.arange(min(len(values), _CHUNK), dtype=float) ** 2), 0.0, 0.0
    with np.errstate(all="ignore"):
        for start in range(0, len(values), _CHUNK):
            chunk = values[start : start + _CHUNK].astype(float)
            chunk[~(abs(chunk) < 1e100)] = 0
            along += (2 + math.cos(start)) * float(np.einsum("i,i", chunk, weights[: len(chunk)]))
            squares += float(np.einsum("i,i", chunk, chunk))
    return along / math.sqrt(squares) + math.log(squares) if squares else 0.0


def agree(a: Fingerprint, b: Fingerprint) -> bool:
    return a[0] == b[0] and abs(a[1] - b[1]) < 1e-5


def fields(batch: Any) -> list[Fingerprint]:
    batch = list(batch.values()) if isinstance(batch, Mapping) else batch
    return [fingerprint(field) for field in (batch if isinstance(batch, list | tuple) else [batch])]


def facts(loader: Any, validation: Any) -> dict[str, Any]:
    """What can be learnt about the data without loading a batch. This moves the random generators."""
    found: dict[str, Any] = {"the number of batches": _length(loader)}
    if isinstance(loader, DataLoader):
        found = {"batch_size": loader.batch_size, **found}
    for name, batches in {"training": loader, "validation": validation}.items():
        dataset = getattr(batches, "dataset", None)
        found[f"the number of {name} samples"] = _length(dataset)
        held = list(_held(batches if dataset is None else dataset))
        found[f"the {name} data"] = fingerprint(held) if held else None
        while isinstance(dataset, Subset):
            dataset = dataset.dataset
        if dataset is not None and not is_stream(dataset) and not list(_held(dataset)):
            found[f"the {name} dataset's data"] = _deterministic_samples(batches.dataset)
    return found


def check_facts(saved: dict[str, Any], own: dict[str, Any]) -> None:
    for name, now in own.items():
        if now is None or (before := saved.get(name)) is None:
            continue
        if not isinstance(now, int) and not (agree if isinstance(now, tuple) else _all_agree)(before, now):
            raise ValueError(f"{name} is not the same as in its run (is a random split seeded?)")
        if isinstance(now, int) and before != now:
            raise ValueError(f"{name} was {before} in its run, and is {now} in this one")


def _deterministic_samples(dataset: Any) -> Any:
    """Rows of (index, field, *fingerprint), without the fields that have random numbers of their own."""
    wait_for_readers(dataset, 0)
    size, deadline = _length(dataset) or 0, time.monotonic() + _SECONDS
    # With steps of the golden ratio, the samples are evenly spread wherever the time runs out.
    step = next(n for n in range(round(0.618 * size), size + 2) if math.gcd(n, size) == 1)
    order = (n * step % size for n in range(min(size, _MOST_ITEMS)))
    first = _read(
        dataset, (i for n, i in enumerate(order) if n < _FEWEST_SAMPLES or time.monotonic() < deadline)
    )
    indices, varying = list(first), set()
    for _ in range(max(2, 2 * _FEWEST_SAMPLES // (len(first) or 1))):
        for before, now in zip(first.values(), _read(dataset, indices).values(), strict=True):
            varying |= {n for n, x in enumerate(before) if len(now) != len(before) or not agree(x, now[n])}
    rows = [(i, n, *x) for i, sample in first.items() for n, x in enumerate(sample) if n not in varying]
    return np.array(rows, float).reshape(-1, 4)


def _read(dataset: Any, indices: Iterable[int]) -> dict[int, list[Fingerprint]]:
    random.manual_seed(0)
    seed_globals(np.zeros(1, np.int64))
    found: dict[int, list[Fingerprint]] = {}
    with GradMode(False):
        for index in indices:
            found[index] = []
            with suppress(Exception):  # the loader's sampler may never ask for this one
                found[index] = fields(dataset[index])
    return found


def _all_agree(*tables: Any) -> bool:
    a, b = ({(i, n): (crc, projection) for i, n, crc, projection in rows.tolist()} for rows in tables)
    return all(agree(a[key], b[key]) for key in a.keys() & b.keys())


def _length(source: Any) -> int | None:
    with suppress(TypeError, NotImplementedError):
        return len(source)
    return None


def _held(source: Any) -> Iterator[Any]:
    """The data that `source` is known to keep in memory. None of the user's code runs."""
    if isinstance(source, Subset):
        yield np.asarray(source.indices)
        yield from _held(source.dataset)
    elif isinstance(source, TensorDataset):
        yield source.tensors
    elif isinstance(source, _Images):
        yield source.data, source.targets
    elif isinstance(source, list | tuple):
        yield source[:: len(source) // _MOST_ITEMS + 1]
    elif isinstance(source, Tensor) or is_array(source):
        yield source
