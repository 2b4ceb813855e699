"""The native samplers, drawing from PyTorch's kind of generator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import minigrad as mg
from minigrad import data
from minigrad.data import BatchSampler, Sampler, SequentialSampler
from minigrad.data._datasets import source_of
from minigrad.torch._missing import module_getattr
from minigrad.torch._tensor import wrap
from minigrad.torch.utils.data.dataset import native_generator

__all__ = [
    "BatchSampler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "SubsetRandomSampler",
    "WeightedRandomSampler",
]
__getattr__ = module_getattr(__name__)


class TorchGenerator:
    """For a native class with a `generator`. It is looked up at each draw, as seeding replaces its stream."""

    generator: Any

    def _source(self) -> Any:
        return source_of(type(self).__name__, native_generator(self.generator))


class RandomSampler(TorchGenerator, data.RandomSampler):
    """Indices in a new order each epoch."""


class SubsetRandomSampler(TorchGenerator, data.SubsetRandomSampler):
    """`indices` in a new order each epoch."""


class WeightedRandomSampler(TorchGenerator, data.WeightedRandomSampler):
    """`num_samples` indices, each drawn with a chance in proportion to its weight."""

    def __init__(
        self, weights: Sequence[float], num_samples: int, replacement: bool = True, generator: Any = None
    ) -> None:
        super().__init__(weights, num_samples, replacement, generator)
        self.weights = wrap(mg.asarray(self.weights))
