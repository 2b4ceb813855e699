"""Datasets. Those that never touch a tensor are the native ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigrad import data
from minigrad._base.dtypes import Array
from minigrad.data import ChainDataset, ConcatDataset, Dataset, IterableDataset, Subset
from minigrad.torch._generators import Generator, default_generator, source
from minigrad.torch._missing import module_getattr
from minigrad.torch._tensor import Tensor, wrap

__all__ = [
    "ChainDataset",
    "ConcatDataset",
    "Dataset",
    "IterableDataset",
    "StackDataset",
    "Subset",
    "TensorDataset",
    "random_split",
]
__getattr__ = module_getattr(__name__)


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample `i` is row `i` of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        if others := [type(x).__name__ for x in tensors if not isinstance(x, Tensor)]:
            raise TypeError(f"TensorDataset: expected Tensors, got {others[0]}; use torch.as_tensor")
        if len(sizes := {x.size(0) for x in tensors}) > 1:
            raise AssertionError(f"Size mismatch between tensors: their first axes are {sorted(sizes)}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(x[index] for x in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])

    def _slice(self, indices: Array) -> Any:
        return [wrap(x.native[indices]) for x in self.tensors]


class StackDataset(Dataset[Any]):
    """Sample `i` of each dataset, in a tuple, or in a dict if they are given by name."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if bool(args) == bool(kwargs):
            raise ValueError("StackDataset: give datasets either by position or by name")
        if len(sizes := set(map(len, args or kwargs.values()))) > 1:
            raise ValueError(f"StackDataset: the datasets must be equally long, got {sorted(sizes)}")
        self.datasets, self._length = args or kwargs, sizes.pop()

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {name: dataset[index] for name, dataset in self.datasets.items()}
        return tuple(dataset[index] for dataset in self.datasets)

    def __len__(self) -> int:
        return self._length


def native_generator(generator: Generator | None) -> Any:
    """A `generator=` as `mg.data` takes it."""
    return None if generator is None or generator is default_generator else source(generator)


def random_split(
    dataset: Any, lengths: Sequence[float], generator: Generator | None = default_generator
) -> list[Subset[Any]]:
    """Split `dataset` at random into subsets whose `lengths` are counts, or fractions that sum to 1."""
    return data.random_split(dataset, lengths, native_generator(generator))
