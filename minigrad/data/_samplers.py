"""Orders in which to read a dataset."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import numpy as np

from minigrad._base.arguments import as_count
from minigrad.data._datasets import source_of

Index = TypeVar("Index", covariant=True)


class Sampler(Generic[Index]):
    """The indices of an epoch. Write `__iter__`, and `__len__` if the loader is to have one."""

    def __init__(self, data_source: Any = None) -> None:
        """Subclasses often pass their dataset up. It is not used."""

    def __iter__(self) -> Iterator[Index]:
        raise NotImplementedError(f"{type(self).__name__} needs an __iter__ method")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.data_source)))

    def __len__(self) -> int:
        return len(self.data_source)


class _Random(Sampler[int]):
    """Uses its generator only as an epoch begins, so how far a loader reads ahead does not move that."""

    def __init__(self, generator: Any) -> None:
        self.generator = generator
        if generator is not None:
            self._source()

    def _source(self) -> Any:
        return source_of(type(self).__name__, self.generator)


class RandomSampler(_Random):
    """Indices in a new order each epoch. Without `replacement`, none repeats until all have come."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Any = None,
    ) -> None:
        super().__init__(generator)
        self.data_source, self._num_samples = data_source, num_samples
        self.replacement = _as_flag("RandomSampler", "replacement", replacement)
        as_count("RandomSampler", "num_samples", self.num_samples, 1)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        size, wanted = len(self.data_source), self.num_samples
        if not size:
            raise ValueError("RandomSampler: the dataset is empty")
        # Programs ask for billions of samples to get an endless epoch, so only the seed is drawn now.
        rng = np.random.default_rng(self._source().integers(2**63, size=2))
        rounds = (
            rng.integers(size, size=4096) if self.replacement else rng.permutation(size)
            for _ in itertools.count()
        )
        indices = itertools.chain.from_iterable(each.tolist() for each in rounds)
        return itertools.islice(indices, min(wanted, sys.maxsize))

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(_Random):
    """`indices` in a new order each epoch."""

    def __init__(self, indices: Sequence[int], generator: Any = None) -> None:
        super().__init__(generator)
        self.indices = indices

    def __iter__(self) -> Iterator[int]:
        indices = listed(self.indices)
        return iter([indices[i] for i in self._source().permutation(len(indices)).tolist()])

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(_Random):
    """`num_samples` indices, each drawn with a chance in proportion to its weight."""

    def __init__(
        self, weights: Sequence[float], num_samples: int, replacement: bool = True, generator: Any = None
    ) -> None:
        super().__init__(generator)
        self.weights: Any = np.array(listed(weights), np.float64)
        self.num_samples = as_count("WeightedRandomSampler", "num_samples", num_samples, 1)
        self.replacement = _as_flag("WeightedRandomSampler", "replacement", replacement)
        self._chances()

    def _chances(self) -> Any:
        weights = np.asarray(self.weights, np.float64)
        if weights.ndim != 1:
            raise ValueError(f"WeightedRandomSampler: weights must be 1-d, got shape {weights.shape}")
        if (bad := weights[~np.isfinite(weights) | (weights < 0)]).size:
            raise ValueError(f"WeightedRandomSampler: weights must be finite and at least 0, got {bad[0]}")
        needed, found = 1 if self.replacement else self.num_samples, np.count_nonzero(weights)
        if found < needed:
            raise ValueError(f"WeightedRandomSampler: needs {needed} or more weights above 0, got {found}")
        weights = weights / weights.max()  # so that the sum cannot overflow
        return weights / weights.sum()

    def __iter__(self) -> Iterator[int]:
        chances = self._chances()
        return iter(listed(self._source().choice(len(chances), self.num_samples, self.replacement, chances)))

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """The indices of `sampler`, in lists of `batch_size`."""

    def __init__(self, sampler: Iterable[int], batch_size: int, drop_last: bool) -> None:
        self.sampler: Any = sampler
        self.batch_size = as_count("BatchSampler", "batch_size", batch_size, 1)
        self.drop_last = _as_flag("BatchSampler", "drop_last", drop_last)

    def __iter__(self) -> Iterator[list[int]]:
        return grouped(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return count_groups(self.sampler, self.batch_size, self.drop_last)


def grouped(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    # `chain` starts `items` once and drops it at its end. Asked again, a stream may rewind.
    remaining = itertools.chain(items)
    while group := list(itertools.islice(remaining, size)):
        if len(group) == size or not drop_last:
            yield group


def count_groups(items: Sized, size: int, drop_last: bool) -> int:
    whole, rest = divmod(len(items), size)
    return whole + (rest > 0 and not drop_last)


def listed(indices: Any) -> list[Any]:
    return list(indices.tolist() if hasattr(indices, "tolist") else indices)


def _as_flag(caller: str, name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{caller}: {name} must be True or False, got {value!r}")
    return bool(value)
