"""The native loader, with PyTorch's tensors and attributes."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from minigrad import data
from minigrad.data import get_worker_info
from minigrad.data._datasets import Sample
from minigrad.torch._generators import default_generator
from minigrad.torch._missing import module_getattr
from minigrad.torch._wrapping import wrap_tree
from minigrad.torch.utils.data._utils.collate import default_collate, default_convert
from minigrad.torch.utils.data.dataset import Dataset, IterableDataset
from minigrad.torch.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    TorchGenerator,
)

__all__ = [
    "DataLoader",
    "Dataset",
    "IterableDataset",
    "Sampler",
    "default_collate",
    "default_convert",
    "get_worker_info",
]
__getattr__ = module_getattr(__name__)


class DataLoader(TorchGenerator, data.DataLoader[Sample]):
    """Batches of a dataset. `pin_memory`, `persistent_workers` and `in_order` are hints."""

    _default_collate = staticmethod(default_collate)
    _guards = False

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        if collate_fn is None:
            collate_fn = default_convert if batch_size is None and batch_sampler is None else default_collate
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            num_workers,
            collate_fn,
            pin_memory,
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
        )
        self.persistent_workers, self.pin_memory_device, self.in_order = (
            persistent_workers,
            pin_memory_device,
            in_order,
        )
        if not num_workers:
            self.prefetch_factor = None  # type: ignore[assignment]
        if self._streams:
            return
        if sampler is None:
            self.sampler = (
                RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
            )
        if self.batch_size is not None:
            self.batch_sampler = BatchSampler(self.sampler, self.batch_size, bool(drop_last))  # type: ignore[arg-type]

    def _chosen_context(self) -> Any:
        # After `install`, a process that is not forked would import another `torch`.
        installed = sys.modules.get("torch") is sys.modules["minigrad.torch"]
        return None if installed else self.multiprocessing_context

    def _watches_generators(self) -> bool:
        # PyTorch's persistent workers would go on from where the last epoch left a dataset's generator.
        return self.persistent_workers and not self._streams

    def _init_worker(self, number: int) -> None:
        """Programs seed other libraries from `torch.initial_seed()`, which is each worker's own."""
        outer, default_generator._seed = default_generator._seed, get_worker_info().seed  # type: ignore[union-attr]
        try:
            super()._init_worker(number)
        finally:
            if threading.current_thread() is not threading.main_thread():  # this is no process of its own
                default_generator._seed = outer

    def _sliced(self, indices: list[Any]) -> Any:
        return wrap_tree(super()._sliced(indices))

    def __iter__(self) -> _BaseDataLoaderIter:
        return _BaseDataLoaderIter(self, super().__iter__())


class _BaseDataLoaderIter:
    def __init__(self, loader: DataLoader[Any], batches: Iterator[Any]) -> None:
        self._loader, self._batches = loader, batches

    def __iter__(self) -> _BaseDataLoaderIter:
        return self

    def __next__(self) -> Any:
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._loader)
