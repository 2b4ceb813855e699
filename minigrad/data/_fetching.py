"""Making an epoch's batches, in the steps that a worker process and its parent divide between them."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from minigrad import _ops, random
from minigrad._base.devices import DeviceLike, is_array
from minigrad._base.trees import map_tree
from minigrad._core.tensor import Tensor
from minigrad.data._buffers import Reader, Snapshot
from minigrad.data._collate import default_collate
from minigrad.data._random_state import EpochRandomState
from minigrad.data._samplers import grouped, listed
from minigrad.data._transforms import takes_batches
from minigrad.data._worker_info import Worker, WorkerInfo


class Task(NamedTuple):
    """A batch to fetch. Without batching, `indices` is one index."""

    number: int
    indices: Any


class Fetcher:
    """One epoch of `loader`, as worker `id` of `count` makes it."""

    def __init__(self, loader: Any, seed: Any, id: int = 0, count: int = 1) -> None:
        self._loader, self.random = loader, EpochRandomState(seed, loader._streams, id)
        self._id, self._count = id, count
        dataset = loader.dataset
        self._read = Reader(dataset) if loader._guards else lambda indices: [dataset[i] for i in indices]
        self._batched = loader.batch_size is not None or loader.batch_sampler is not None
        self._collate = loader.collate_fn or (default_collate if self._batched else as_tensors)

    @functools.cached_property
    def worker(self) -> Worker:
        seed = int(self.random.worker_seed[0]) >> 1
        return Worker(WorkerInfo(self._id, self._count, seed, self._loader.dataset))

    def start(self) -> bool:
        """Call `worker_init_fn`, and say whether a thread may work ahead."""
        return self.random.start(self._loader._init_worker)

    def tasks(self) -> Iterator[Task]:
        loader = self._loader
        parts = (
            self._in_batches(self._order())
            if loader.batch_sampler is None
            else map(listed, loader.batch_sampler)
        )
        for number, indices in enumerate(parts):
            if not number:
                self.random.separate_order()
            yield Task(number, indices)

    def _order(self) -> Iterable[Any]:
        loader = self._loader
        if loader.sampler is not None:
            return listed(loader.sampler) if isinstance(loader.sampler, Tensor) else loader.sampler
        count = len(loader.dataset)
        return listed(random._generator().permutation(count)) if loader.shuffle else range(count)

    def _in_batches(self, items: Iterable[Any]) -> Iterable[Any]:
        size = self._loader.batch_size
        return items if size is None else grouped(items, size, self._loader.drop_last)

    def fetch(self, task: Task) -> Any:
        return self.random.for_batch(task.number, self._fetch, task.indices)

    def _fetch(self, indices: Any) -> Any:
        loader, collate = self._loader, self._collate
        if not self._batched:
            return collate(self._read([indices])[0])
        if getattr(loader.dataset, "__getitems__", None):
            return collate(loader.dataset.__getitems__(indices))
        if collate is loader._default_collate and (batch := loader._sliced(indices)) is not None:
            return batch
        return collate(self._read(indices))

    def fetched(self, tasks: Iterable[Task]) -> Iterator[Any]:
        # Not `map`, which would take a dataset's StopIteration for the end of the epoch.
        return (self.fetch(task) for task in tasks)

    def streamed(self) -> Iterator[Any]:
        loader = self._loader
        samples = map(Snapshot().of, loader.dataset) if loader._guards else loader.dataset
        for part in self.random.reading(self._in_batches(samples)):
            if loader.num_workers:
                self.worker.on_trial = False
            yield self.random.for_samples(self._collate, part)

    def finished(self, batches: Iterable[Any], received: bool = False) -> Iterator[Any]:
        """`batches` on their device and transformed. Those `received` from a process share no memory."""
        loader = self._loader
        # The user's functions may fill one buffer again while its last contents wait in the queue.
        fresh = received or loader.collate_fn in (None, loader._default_collate)
        copies = loader.num_workers and not (fresh and takes_batches(loader.transform))
        for batch in batches:
            if loader.device is not None:
                batch = as_tensors(batch, loader.device)
            if loader.transform is not None:
                batch = self.random.for_samples(self._transform, batch)
            yield Snapshot().of(batch) if copies else batch

    def _transform(self, batch: Any) -> Any:
        transform = self._loader.transform
        if not isinstance(batch, list | tuple):
            return transform(batch)
        kind: Any = type(batch)
        fields = [transform(batch[0]), *batch[1:]]
        return kind(*fields) if hasattr(batch, "_fields") else kind(fields)


def as_tensors(tree: Any, device: DeviceLike = None) -> Any:
    def convert(x: Any) -> Any:
        numeric = (is_array(x) or isinstance(x, np.generic)) and x.dtype.kind in "biufc"
        return _ops.asarray(x, device=device) if numeric or isinstance(x, Tensor) else x

    return map_tree(convert, tree)
