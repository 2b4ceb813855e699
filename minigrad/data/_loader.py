"""DataLoader."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, Generic

from minigrad._base.arguments import as_count
from minigrad._base.devices import DeviceLike, as_device
from minigrad._base.interrupts import import_module, setting
from minigrad.data._collate import default_collate
from minigrad.data._datasets import IterableDataset, Sample, is_stream, sliced, source_of
from minigrad.data._epoch import Epoch
from minigrad.data._fetching import Fetcher, Task
from minigrad.data._prefetch import NeedsThread, Prefetcher, Switching, wait_for_readers
from minigrad.data._samplers import count_groups
from minigrad.data._worker_info import Sharded
from minigrad.random._streams import Stream, _route


class DataLoader(Generic[Sample]):
    """Batches of a dataset. Data that is in memory is sliced a batch at a time.

    One worker is a thread, and several are processes, unless the data needs this process; the batches are
    the same either way. Workers keep `prefetch_factor` batches ahead each. A batch goes to `device`, and
    then `transform` is applied to it, or to its first field if it is a list or tuple. Uploads always go
    through pinned memory, on the stream that is current when the epoch starts. So `pin_memory`, like
    `persistent_workers` and `in_order`, is a hint that changes nothing.
    """

    _default_collate = staticmethod(default_collate)
    # Whether to guard against what PyTorch leaves to the user: reused buffers, and workers that repeat
    # each other's stream or random numbers.
    _guards = True
    _needs_thread = False  # as an earlier epoch found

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
            "timeout, prefetch_factor and multiprocessing_context need num_workers above 0": not num_workers
            and (timeout or prefetch_factor is not None or multiprocessing_context is not None),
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
        self.multiprocessing_context = _as_context(multiprocessing_context)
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
        seed = self._source().integers(2**63, size=2)
        fetcher = Fetcher(self, seed)
        if not self.num_workers:
            return Epoch(fetcher.finished(self._made(fetcher)), fetcher.random.route, None)
        if (context := self._process_context()) is None:
            return self._on_thread(fetcher)
        if not (self._streams and self._guards):
            return self._in_processes(seed, context)
        # Every process would read all of a stream, so it gets them only if it asks which worker it is in.
        fetcher.worker.on_trial = True
        try:
            return Switching(self._on_thread(fetcher), Sharded, lambda: self._in_processes(seed, context))
        except Sharded:  # `worker_init_fn` asked
            return self._in_processes(seed, context)

    def _made(self, fetcher: Fetcher, tasks: Iterable[Task] | None = None) -> Iterator[Any]:
        return fetcher.streamed() if self._streams else fetcher.fetched(tasks or fetcher.tasks())

    def _on_thread(self, fetcher: Fetcher, tasks: Iterable[Task] | None = None) -> Iterator[Any]:
        epoch = Epoch(fetcher.finished(self._made(fetcher, tasks)), fetcher.random.route, fetcher.worker)
        start = None if self.worker_init_fn is None else fetcher.start
        return Prefetcher(self.dataset, epoch, start, self.num_workers * self.prefetch_factor, self.timeout)

    def _in_processes(self, seed: Any, context: Any) -> Iterator[Any]:
        pool = import_module("minigrad.data._processes").Pool(self, seed, context)
        fetcher = Fetcher(self, seed)
        tasks = fetcher.tasks()
        batches = pool.streamed() if self._streams else pool.fetched(tasks, fetcher.random)
        # A thread still receives, uploads and transforms the batches.
        epoch = Epoch(fetcher.finished(batches, received=True), fetcher.random.route, None)
        receiver = Prefetcher(self.dataset, epoch, None, self.prefetch_factor, self.timeout, pool.stop)

        def fall_back() -> Iterator[Any]:
            self._needs_thread = True
            return self._on_thread(fetcher, itertools.chain(pool.unfinished, tasks))

        return Switching(receiver, NeedsThread, fall_back)

    def _process_context(self) -> Any:
        """What starts this epoch's worker processes, or None if its worker is a thread."""
        context = self._chosen_context()
        # Only Linux forks safely, and other ways to start need a dataset and a script written for them.
        if context is None and (sys.platform != "linux" or (self.num_workers == 1 and self._guards)):
            return None
        used_once = isinstance(self.dataset, Iterator) and not isinstance(self.dataset, IterableDataset)
        if self._needs_thread or (self._streams and used_once) or self._is_in_memory():
            return None
        multiprocessing = import_module("multiprocessing")
        return None if multiprocessing.current_process().daemon else context or _as_context("fork")

    def _chosen_context(self) -> Any:
        return self.multiprocessing_context

    def _is_in_memory(self) -> bool:
        """Whether making a batch is only copying, which is quicker than receiving it."""
        if self._streams or self.collate_fn not in (None, self._default_collate):
            return False
        # A transform may draw, and an error is for the batch that has it to raise.
        with suppress(Exception), setting(_route, lambda _, draw: draw(Stream(0).rng)):
            return type(self.dataset) in (list, tuple) or self._sliced([0]) is not None
        return True

    def _watches_generators(self) -> bool:
        return self._guards and not self._streams

    def _init_worker(self, number: int) -> None:
        if self.worker_init_fn is not None:
            self.worker_init_fn(number)

    def _sliced(self, indices: list[Any]) -> Any:
        return sliced(self.dataset, indices)


def _as_context(context: Any) -> Any:
    if context is None or hasattr(context, "Process"):
        return context
    multiprocessing = import_module("multiprocessing")
    if context not in (methods := multiprocessing.get_all_start_methods()):
        raise ValueError(
            f"DataLoader: multiprocessing_context must be a context or one of {methods}, got {context!r}"
        )
    return multiprocessing.get_context(context)
