"""DataLoader."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic

import numpy as np

from minigrad import _ops, random
from minigrad._base.arguments import as_count
from minigrad._base.devices import DeviceLike, as_device, is_array
from minigrad._base.trees import map_tree
from minigrad._core.tensor import Tensor
from minigrad.data._buffers import Reader, Snapshot
from minigrad.data._collate import default_collate
from minigrad.data._datasets import Sample, is_stream, sliced, source_of
from minigrad.data._epoch import Epoch
from minigrad.data._prefetch import Prefetcher, wait_for_readers
from minigrad.data._random_state import EpochRandomState
from minigrad.data._samplers import count_groups, grouped, listed
from minigrad.data._transforms import takes_batches


class DataLoader(Generic[Sample]):
    """Batches of a dataset. Data that is in memory is sliced a batch at a time.

    With `num_workers`, one thread works `num_workers * prefetch_factor` batches ahead; the batches are the
    same either way. Each goes to `device`, and then `transform` is applied to it, or to its first field if
    it is a list or tuple. Uploads always go through pinned memory, on the stream that is current when the
    epoch starts. So `pin_memory`, like `persistent_workers` and `in_order`, is a hint that changes nothing.
    """

    _default_collate = staticmethod(default_collate)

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
        multiprocessing_context: None = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        device: DeviceLike = None,
        transform: Callable[[Any], Any] | None = None,
    ) -> None:
        self._streams = is_stream(dataset)
        if self._streams and not isinstance(dataset, Iterable):
            raise TypeError(
                f"DataLoader: a dataset needs __getitem__ or __iter__, got {type(dataset).__name__}"
            )
        ordered = shuffle or sampler is not None
        conflicts = {
            "a stream of samples takes no shuffle, sampler or batch_sampler": self._streams
            and (ordered or batch_sampler is not None),
            "give shuffle=True or a sampler, not both": shuffle and sampler is not None,
            "a batch_sampler replaces batch_size, shuffle, sampler and drop_last": batch_sampler is not None
            and (ordered or batch_size != 1 or drop_last),
            "drop_last needs a batch_size": batch_size is None and drop_last,
            f"timeout must be at least 0, got {timeout}": not timeout >= 0,
            "timeout and prefetch_factor need num_workers above 0": not num_workers
            and (timeout or prefetch_factor is not None),
            "there are no worker processes, so there is no multiprocessing_context": multiprocessing_context
            is not None,
        }
        for message, found in conflicts.items():
            if found:
                raise ValueError(f"DataLoader: {message}")
        for name, function in {
            "collate_fn": collate_fn,
            "transform": transform,
            "worker_init_fn": worker_init_fn,
        }.items():
            if function is not None and not callable(function):
                raise TypeError(f"DataLoader: {name} must be callable, got {type(function).__name__}")
        self.generator = generator
        if generator is not None:
            self._source()
        unbatched = batch_size is None or batch_sampler is not None
        self.batch_size = None if unbatched else as_count("DataLoader", "batch_size", batch_size, 1)
        self.num_workers = as_count("DataLoader", "num_workers", num_workers)
        self.prefetch_factor = as_count(
            "DataLoader", "prefetch_factor", 2 if prefetch_factor is None else prefetch_factor, 1
        )
        self.dataset, self.sampler, self.batch_sampler = dataset, sampler, batch_sampler
        self.shuffle, self.drop_last = bool(shuffle), drop_last
        self.collate_fn, self.transform, self.worker_init_fn = collate_fn, transform, worker_init_fn
        self.pin_memory, self.timeout = pin_memory, timeout
        self.device = None if device is None else as_device(device)

    def __len__(self) -> int:
        if self.batch_sampler is not None:
            return len(self.batch_sampler)  # type: ignore[arg-type]
        source: Any = self.dataset if self.sampler is None else self.sampler
        return count_groups(source, self.batch_size or 1, self.drop_last)

    def _source(self) -> Any:
        return source_of("DataLoader", self.generator)

    def __iter__(self) -> Iterator[Any]:
        wait_for_readers(self.dataset, self.timeout)
        # The one draw of an epoch that anything else can see, made on the caller's thread.
        random_state = EpochRandomState(self._source().integers(2**63, size=2), self._streams)
        epoch = Epoch(self._batches(random_state), random_state.route)
        if not self.num_workers:
            return epoch
        start = self.worker_init_fn and functools.partial(random_state.start, self.worker_init_fn)
        return Prefetcher(self.dataset, epoch, start, self.num_workers * self.prefetch_factor, self.timeout)

    def _batches(self, random_state: EpochRandomState) -> Iterator[Any]:
        read = Reader(self.dataset)
        make: Callable[[Any], Any] = functools.partial(self._fetch, read)
        parts: Iterable[Any]
        if self.batch_sampler is not None:
            parts = map(listed, self.batch_sampler)
        elif self._streams:
            parts = map(Snapshot().of, self.dataset)
            make = self.collate_fn or (default_collate if self.batch_size else _as_tensors)
        else:
            parts, make = self._order(), make if self.batch_size else functools.partial(self._fetch_one, read)
        # The user's functions may fill one buffer again while its last contents wait in the queue.
        copies = self.num_workers and not (
            self.collate_fn in (None, default_collate) and takes_batches(self.transform)
        )
        if self.batch_size is not None and self.batch_sampler is None:
            parts = grouped(parts, self.batch_size, self.drop_last)
        for part in random_state.reading(parts):
            batch = random_state.for_samples(lambda part: self._finished(make(part)), part)
            yield Snapshot().of(batch) if copies else batch

    def _order(self) -> Iterable[Any]:
        if self.sampler is not None:
            return listed(self.sampler) if isinstance(self.sampler, Tensor) else self.sampler
        count = len(self.dataset)
        return listed(random._generator().permutation(count)) if self.shuffle else range(count)

    def _fetch_one(self, read: Reader, index: Any) -> Any:
        return (self.collate_fn or _as_tensors)(read([index])[0])

    def _fetch(self, read: Reader, indices: list[Any]) -> Any:
        collate = self.collate_fn or default_collate
        if hasattr(self.dataset, "__getitems__"):
            return collate(self.dataset.__getitems__(indices))
        if collate is self._default_collate and (batch := self._sliced(indices)) is not None:
            return batch
        return collate(read(indices))

    def _sliced(self, indices: list[Any]) -> Any:
        return sliced(self.dataset, indices)

    def _finished(self, batch: Any) -> Any:
        if self.device is not None:
            batch = _as_tensors(batch, self.device)
        if self.transform is None:
            return batch
        if not isinstance(batch, list | tuple):
            return self.transform(batch)
        kind: Any = type(batch)
        fields = [self.transform(batch[0]), *batch[1:]]
        return kind(*fields) if hasattr(batch, "_fields") else kind(fields)


def _as_tensors(tree: Any, device: DeviceLike = None) -> Any:
    def convert(x: Any) -> Any:
        numeric = (is_array(x) or isinstance(x, np.generic)) and x.dtype.kind in "biufc"
        return _ops.asarray(x, device=device) if numeric or isinstance(x, Tensor) else x

    return map_tree(convert, tree)
