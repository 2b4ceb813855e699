"""Collections of samples."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from minigrad import _ops, random
from minigrad._base.devices import is_array
from minigrad._base.dtypes import Array
from minigrad._core.operands import as_tensor
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.data._worker_info import own_share

Sample = TypeVar("Sample", covariant=True)


class Dataset(Generic[Sample]):
    """Samples by number. Write `__getitem__` and `__len__`."""

    def __getitem__(self, index: Any) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} needs a __getitem__ method")

    def __add__(self, other: Any) -> Dataset[Sample]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[Sample]):
    """A stream of samples. Write `__iter__`."""

    def __iter__(self) -> Iterator[Sample]:
        raise NotImplementedError(f"{type(self).__name__} needs an __iter__ method")

    def __add__(self, other: Any) -> Dataset[Sample]:
        return ChainDataset([self, other])


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample `i` is row `i` of each tensor or array. Nothing is copied."""

    def __init__(self, *tensors: ArrayLike) -> None:
        self.tensors = tuple(as_tensor(values, "TensorDataset") for values in tensors)
        shapes = [tensor.shape for tensor in self.tensors]
        if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
            raise ValueError(f"TensorDataset: expected tensors with the same first axis, got shapes {shapes}")

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])

    def _slice(self, indices: Array) -> Any:
        return [tensor[indices] for tensor in self.tensors]


class Subset(Dataset[Sample]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[Sample], indices: Sequence[int]) -> None:
        self.dataset = dataset
        is_tensor = hasattr(indices, "requires_grad")
        self.indices: Any = indices.tolist() if is_tensor else indices  # type: ignore[attr-defined]

    def __getitem__(self, index: Any) -> Sample:
        return self.dataset[
            [self.indices[i] for i in index] if isinstance(index, list) else self.indices[index]
        ]

    def __len__(self) -> int:
        return len(self.indices)

    def _slice(self, indices: Array) -> Any:
        return sliced(self.dataset, [self.indices[i] for i in indices.tolist()])


class ConcatDataset(Dataset[Sample]):
    """The samples of each of `datasets` in turn. `a + b` makes one."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets:
            raise ValueError("ConcatDataset: got no datasets")
        if any(map(is_stream, self.datasets)):
            raise TypeError("ConcatDataset: a stream has no indices; join streams with ChainDataset")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: Any) -> Sample:
        ends = self.cumulative_sizes
        if not -ends[-1] <= index < ends[-1]:
            raise IndexError(f"ConcatDataset: index {index} is out of range for {ends[-1]} samples")
        index = index % ends[-1]
        which = bisect.bisect_right(ends, index)
        sample: Sample = self.datasets[which][index - (ends[which - 1] if which else 0)]
        return sample

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[Sample]):
    """The samples of each of the streams `datasets` in turn. `a + b` makes one."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = datasets

    def __iter__(self) -> Iterator[Sample]:
        for dataset in self.datasets:
            if not is_stream(dataset):
                raise TypeError(
                    f"ChainDataset: expected streams, got {type(dataset).__name__}; "
                    "join datasets that have indices with ConcatDataset"
                )
            yield from own_share(dataset)

    def __len__(self) -> int:
        if isinstance(self.datasets, Iterator):  # `list` asks, and counting would use it up
            raise TypeError("ChainDataset: has no length, since its datasets come from an iterator")
        return sum(map(len, self.datasets))


def is_stream(dataset: Any) -> bool:
    return isinstance(dataset, IterableDataset) or not hasattr(dataset, "__getitem__")


def sliced(dataset: Any, indices: Any) -> Any:
    """The collated samples at `indices`, copied out in one go; or None if they must be fetched one by one."""
    whole = isinstance(dataset, Tensor) or (is_array(dataset) and dataset.dtype.kind in "biufc")
    # A subclass with its own __getitem__ has samples that an inherited _slice knows nothing about.
    owner = next((cls for cls in type(dataset).__mro__ if "__getitem__" in vars(cls)), object)
    if not whole and ("_slice" not in vars(owner) or not owner.__module__.startswith("minigrad.")):
        return None
    positions = np.asarray(indices)
    if positions.dtype.kind not in "iu" or positions.ndim != 1:
        return None
    if positions.min() < -len(dataset) or positions.max() >= len(dataset):  # a GPU would report it late
        bad = positions.max() if positions.max() >= len(dataset) else positions.min()
        raise IndexError(f"DataLoader: index {bad} is out of range for a dataset of {len(dataset)} samples")
    return _ops.asarray(dataset)[positions] if whole else dataset._slice(positions)


def source_of(caller: str, generator: Any) -> Any:
    """What to draw host arrays from: `generator`, or the stream behind `manual_seed`."""
    if generator is None:
        return random._generator()
    if isinstance(generator, random.Generator):
        return generator._stream
    if isinstance(generator, np.random.Generator):
        return generator
    raise TypeError(f"{caller}: generator must come from mg.random.default_rng(seed), got {generator!r}")


def random_split(dataset: Any, lengths: Sequence[float], generator: Any = None) -> list[Subset[Any]]:
    """Split `dataset` at random into subsets whose `lengths` are counts, or fractions that sum to 1."""
    total, counts = len(dataset), list(lengths)
    if math.isclose(sum(counts), 1) and min(counts) >= 0:
        counts = [math.floor(total * fraction) for fraction in lengths]
        for extra in range(total - int(sum(counts))):
            counts[extra % len(counts)] += 1
    if sum(counts) != total or any(count < 0 or count != int(count) for count in counts):
        raise ValueError(
            f"random_split: lengths must sum to {total}, or be fractions that sum to 1, got {lengths}"
        )
    order = source_of("random_split", generator).permutation(total).tolist()
    edges = itertools.accumulate(map(int, counts), initial=0)
    return [Subset(dataset, order[start:end]) for start, end in itertools.pairwise(edges)]
