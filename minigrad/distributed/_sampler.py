"""Sharding a dataset among the ranks."""

from __future__ import annotations

from collections.abc import Iterator, Sized

import numpy as np

from minigrad._base.arguments import as_count
from minigrad.distributed._job import group


class DistributedSampler:
    """This rank's share of a dataset's indices: every `num_replicas`-th of one order that all ranks share.

    Shares are equally long, so that all ranks take the same number of steps: the first indices come round
    again, or with `drop_last` the last are left out. Call `set_epoch` before each epoch for a new order.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        caller = "DistributedSampler"
        if not isinstance(dataset, Sized):
            raise TypeError(f"{caller}: the dataset needs a length, got {type(dataset).__name__}")
        num_replicas = group().size if num_replicas is None else num_replicas
        self.num_replicas = as_count(caller, "num_replicas", num_replicas, 1)
        self.rank = as_count(caller, "rank", group().rank if rank is None else rank)
        if self.rank >= self.num_replicas:
            raise ValueError(f"{caller}: rank must be below num_replicas, {num_replicas}, got {self.rank}")
        self.dataset, self.shuffle, self.drop_last = dataset, shuffle, drop_last
        self.seed, self.epoch = as_count(caller, "seed", seed), 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = as_count("DistributedSampler.set_epoch", "epoch", epoch)

    def __len__(self) -> int:
        whole, rest = divmod(len(self.dataset), self.num_replicas)
        return whole + (rest > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[int]:
        order = np.arange(len(self.dataset))
        if self.shuffle:
            np.random.default_rng([self.seed, self.epoch]).shuffle(order)
        dealt = np.resize(order, len(self) * self.num_replicas)
        share: list[int] = dealt[self.rank :: self.num_replicas].tolist()
        return iter(share)
