"""Sharding a dataset among the ranks."""

from __future__ import annotations

from collections.abc import Sized

from minigrad import data
from minigrad.torch._missing import module_getattr

__all__ = ["DistributedSampler"]
__getattr__ = module_getattr(__name__)


class DistributedSampler(data.DistributedSampler, data.Sampler[int]):
    """This rank's share of a dataset's indices. Call `set_epoch` before each epoch for a new order."""

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        super().__init__(dataset, num_replicas, rank, shuffle, seed, drop_last)
        self.num_samples = data.DistributedSampler.__len__(self)
        self.total_size = self.num_samples * self.num_replicas
